//! Looking endpoints up.

use super::RcIface;
use crate::collections::Slot;
use crate::device::{DeviceAddress, DeviceOps, Resolution};
use crate::ops::{Address, Endpoint};
use crate::{Error, Invalid, SetupError, SetupErrorKind};

pub(crate) const CONNECTING: &str = "connecting an endpoint";

impl<D: DeviceOps> RcIface<D> {
    /// The slot of an endpoint that has not been destroyed.
    #[inline]
    pub(super) fn existing(&self, endpoint: Endpoint) -> Result<Slot, Error> {
        self.connections.get(endpoint.0).ok_or(Invalid::StaleHandle)?;
        Ok(endpoint.0.slot())
    }

    /// The slot of an endpoint that can send.
    #[inline]
    pub(super) fn connected(&self, endpoint: Endpoint) -> Result<Slot, Error> {
        self.connections.get(endpoint.0).ok_or(Invalid::StaleHandle)?.status()?;
        Ok(endpoint.0.slot())
    }

    /// The slot of an endpoint that has not ended.
    pub(super) fn unended(&self, endpoint: Endpoint) -> Result<Slot, Error> {
        let slot = self.existing(endpoint)?;
        self.connections[slot].error.map_or(Ok(slot), Err)
    }

    /// The address of an endpoint, even if that has ended.
    pub(crate) fn address_of(&self, endpoint: Endpoint) -> Result<Address, Error> {
        Ok(Address {
            qp: self.connections[self.existing(endpoint)?].qp,
            device: self.device.address(),
            segment_size: self.settings.segment_size,
            mtu: self.settings.mtu,
            read_depth: self.settings.read_depth,
            served_reads: self.settings.read_depth,
            grants: true,
            receive_depth: self.settings.qp_receive_depth,
        })
    }

    pub(super) fn no_endpoint_left(&self) -> SetupError {
        let mut closing = self.closing.iter(&self.connections);
        let (kind, remedy) = if closing.any(|slot| self.connections.token(slot).is_none()) {
            (SetupErrorKind::TryAgain, "a destroyed one is being cleaned up; progress and retry")
        } else {
            (SetupErrorKind::Exhausted, "all are in use; destroy one, or raise max_endpoints")
        };
        let limit = self.connections.capacity() as u64;
        SetupError::new(kind, "creating an endpoint", remedy).with_value(limit, "endpoints")
    }

    /// Has `poll_flush_all` pass an endpoint over.
    pub(crate) fn make_auxiliary(&mut self, endpoint: Endpoint) {
        self.connections.get_mut(endpoint.0).into_iter().for_each(|it| it.is_auxiliary = true);
    }

    /// Spares an endpoint keepalive for as long as its peer may not have connected, or ends that.
    pub(crate) fn set_dormant(&mut self, endpoint: Endpoint, is_dormant: bool) {
        self.connections.get_mut(endpoint.0).into_iter().for_each(|it| it.is_dormant = is_dormant);
    }

    /// Whether it has any endpoint, or one to clean up.
    pub(crate) fn has_endpoints(&self) -> bool {
        self.connections.in_use() > 0
    }

    pub(crate) fn resolve(&mut self, peer: &DeviceAddress) -> Resolution {
        if self.device.reaches(peer) { self.device.resolve(peer) } else { Resolution::Failed }
    }

    /// Whether flushes take one of the peer's receive buffers.
    pub(crate) const fn flushes_by_grant(&self) -> bool {
        !self.settings.flushes_by_write
    }

    /// One of our limits on an active message, lowered to what the peer can receive.
    pub(super) fn am_limit(&self, slot: Slot, limit: usize) -> usize {
        limit.min(self.connections[slot].segment_size as usize - 1)
    }
}
