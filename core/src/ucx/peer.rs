//! What UCX's addresses leave out, and whether our settings agree with it.

use super::{Addresses, FIRST_PSN};
use crate::device::{DeviceOps, QpIdentity};
use crate::ops::{Address, Endpoint, EndpointOps};
use crate::rc::{CONNECTING, RcIface};
use crate::{Mtu, SetupError, SetupErrorKind};

/// `MAX_RD_ATOMIC` defaults to this in UCX 1.12, and to the device's limit in later releases.
const LEAST_DEFAULT_READS: u8 = 4;

with_defaults! {
    /// The settings of a UCX peer that must agree with ours. UCX does not send them. The defaults
    /// are those of UCX, on a device like ours.
    pub struct PeerConfig {
        /// Its `UCX_RC_VERBS_SEG_SIZE`.
        pub segment_size: u32 = 8256,
        /// Its `UCX_RC_VERBS_FC_ENABLE`. UCX may abort if it is off there, and this says otherwise.
        pub fc_enable: bool = true,
        /// Its `UCX_RC_VERBS_MAX_RD_ATOMIC`, or its device's limit if that is `auto`. With `None`, this
        /// side serves as many gets as its own device can, and sends at most the 4 of UCX 1.12.
        pub max_rd_atomic: Option<u8> = None,
    }
}

impl<D: DeviceOps> RcIface<D> {
    /// Connects to an endpoint of UCX's `rc_verbs`, which must connect to our
    /// [`Addresses`]. Otherwise it is like [`connect`](EndpointOps::connect).
    ///
    /// # Errors
    /// Also names a setting of ours that does not suit `config`, such as a smaller segment size.
    pub fn connect_ucx(
        &mut self,
        endpoint: Endpoint,
        peer: &Addresses,
        config: &PeerConfig,
    ) -> Result<(), SetupError> {
        let own =
            self.address(endpoint).map_err(|error| SetupError::for_endpoint(CONNECTING, error))?;
        if Addresses::of(&own).is_err() {
            let remedy = "UCX is reached only over InfiniBand or RoCE; open the verbs backend";
            return Err(SetupError::new(SetupErrorKind::Unreachable, CONNECTING, remedy));
        }
        self.connect(endpoint, &config.address(peer, &own, self.flushes_by_grant())?)
    }
}

impl PeerConfig {
    /// The address to connect `own` to. UCX adapts to nothing, so a mismatch is refused here.
    pub(super) fn address(
        &self,
        peer: &Addresses,
        own: &Address,
        flushes_by_grant: bool,
    ) -> Result<Address, SetupError> {
        let refuse = |setting, value: u32, limit: u32, remedy| {
            let error = SetupError::invalid(setting, remedy);
            Err(error.with_value(value.into(), "").with_limit(limit.into()))
        };
        let read_depth = self.max_rd_atomic.unwrap_or(own.read_depth);
        if self.segment_size < 64 {
            let remedy = "it is too small; state the peer's UCX_RC_VERBS_SEG_SIZE";
            return refuse("the peer's segment size", self.segment_size, 64, remedy);
        }
        if own.segment_size < self.segment_size {
            let remedy = "UCX sends messages as long as its own SEG_SIZE; raise it to the limit";
            return refuse("segment_size", own.segment_size, self.segment_size, remedy);
        }
        if own.read_depth < read_depth {
            let remedy = "UCX has more gets on the wire; raise it, or lower UCX's MAX_RD_ATOMIC";
            return refuse("max_rd_atomic", own.read_depth.into(), read_depth.into(), remedy);
        }
        // UCX takes any MTU in our address over its own. An address leaves out only 4096.
        if peer.mtu < own.mtu && own.mtu != Mtu::Bytes4096 {
            let remedy = "UCX would use it although its own is smaller; lower it to the limit";
            return refuse("path_mtu", own.mtu.bytes() as u32, peer.mtu.bytes() as u32, remedy);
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
            served_reads: self.max_rd_atomic.unwrap_or(LEAST_DEFAULT_READS),
            grants: self.fc_enable,
            receive_depth: None,
        })
    }
}
