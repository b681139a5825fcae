//! Looking endpoints up, and connecting one to UCX.

use super::RcIface;
use crate::collections::Slot;
use crate::device::DeviceOps;
use crate::ops::{Endpoint, EndpointOps};
use crate::{Error, Invalid, SetupError, SetupErrorKind, ucx};

pub(super) const CONNECTING: &str = "connecting an endpoint";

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

    /// Connects to an endpoint of UCX's `rc_verbs`, which must connect to our
    /// [`ucx::Addresses`]. Otherwise it is like [`connect`](EndpointOps::connect).
    ///
    /// # Errors
    /// Also names a setting of ours that does not suit `config`, such as a smaller segment size.
    pub fn connect_ucx(
        &mut self,
        endpoint: Endpoint,
        peer: &ucx::Addresses,
        config: &ucx::PeerConfig,
    ) -> Result<(), SetupError> {
        let own =
            self.address(endpoint).map_err(|error| SetupError::for_endpoint(CONNECTING, error))?;
        if ucx::Addresses::of(&own).is_err() {
            let remedy = "UCX is reached only over InfiniBand or RoCE; open the verbs backend";
            return Err(SetupError::new(SetupErrorKind::Unreachable, CONNECTING, remedy));
        }
        self.connect(endpoint, &config.address(peer, &own, !self.settings.flushes_by_write)?)
    }

    /// One of our limits on an active message, lowered to what the peer can receive.
    pub(super) fn am_limit(&self, slot: Slot, limit: usize) -> usize {
        limit.min(self.connections[slot].segment_size as usize - 1)
    }
}
