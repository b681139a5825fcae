//! What UCX's addresses leave out, and whether our settings agree with it.

use super::{Addresses, FIRST_PSN};
use crate::device::QpIdentity;
use crate::ops::Address;
use crate::{Mtu, SetupError};

/// The settings of a UCX peer that must agree with ours. UCX does not send them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PeerConfig {
    /// Its `UCX_RC_VERBS_SEG_SIZE`.
    pub segment_size: u32,
    /// Its `UCX_RC_VERBS_FC_ENABLE`. UCX may abort if it is off there, and this says otherwise.
    pub fc_enable: bool,
    /// Its `UCX_RC_VERBS_MAX_RD_ATOMIC`, or its device's limit. `None` is the same as ours.
    pub max_rd_atomic: Option<u8>,
}

impl PeerConfig {
    /// UCX's defaults, on a device like ours.
    pub const fn new() -> Self {
        Self { segment_size: 8256, fc_enable: true, max_rd_atomic: None }
    }

    /// The address to connect `own` to. UCX adapts to nothing, so a misfit is refused here.
    pub(crate) fn address(
        &self,
        peer: &Addresses,
        own: &Address,
        flushes_by_grant: bool,
    ) -> Result<Address, SetupError> {
        let misfit = |setting, value: u64, limit: u64, remedy| {
            Err(SetupError::invalid(setting, remedy).with_value(value, "").with_limit(limit))
        };
        let read_depth = self.max_rd_atomic.unwrap_or(own.read_depth);
        if self.segment_size < 64 {
            let remedy = "it is too small; state the peer's UCX_RC_VERBS_SEG_SIZE";
            return misfit("the peer's segment size", self.segment_size.into(), 64, remedy);
        }
        if own.segment_size < self.segment_size {
            let remedy = "UCX sends messages as long as its own SEG_SIZE; raise it to the limit";
            return misfit(
                "segment_size",
                own.segment_size.into(),
                self.segment_size.into(),
                remedy,
            );
        }
        if own.read_depth < read_depth {
            let remedy = "UCX has more gets on the wire; raise it, or lower UCX's MAX_RD_ATOMIC";
            return misfit("max_rd_atomic", own.read_depth.into(), read_depth.into(), remedy);
        }
        // UCX takes any MTU in our address over its own. An address leaves out only 4096.
        if peer.mtu < own.mtu && own.mtu != Mtu::Bytes4096 {
            let remedy = "UCX would use it although its own is smaller; lower it to the limit";
            return misfit("path_mtu", own.mtu.bytes() as u64, peer.mtu.bytes() as u64, remedy);
        }
        if flushes_by_grant && !self.fc_enable {
            let remedy = "UCX without flow control takes no grants; flush by empty writes";
            return Err(SetupError::invalid("flush_mode", remedy));
        }
        Ok(Address {
            device: peer.device,
            qp: QpIdentity::new(peer.qp_number(), FIRST_PSN),
            segment_size: self.segment_size,
            mtu: peer.mtu,
            read_depth,
            grants: self.fc_enable,
        })
    }
}

impl Default for PeerConfig {
    fn default() -> Self {
        Self::new()
    }
}
