//! UCX's raw addresses and keys, for a peer that runs UCT's `rc_verbs` transport.
//!
//! The messages of an [`RcIface`](crate::rc::RcIface) are already UCX's. What differs is the set-up:
//! UCX's addresses carry no version and no limits, so the program states the peer's settings in a
//! [`PeerConfig`], and its keys carry no bounds, so the program states those too. A
//! [`Worker`](crate::Worker) cannot talk to UCP.
//!
//! ```
//! use rclink::device::DeviceOps;
//! use rclink::transport::{Endpoint, RcIface};
//! use rclink::{prelude::*, ucx};
//!
//! /// `swap` sends some bytes to the UCX program, and returns their counterpart from it.
//! fn join(
//!     iface: &mut RcIface<impl DeviceOps>,
//!     mut swap: impl FnMut(&[u8]) -> Vec<u8>,
//! ) -> Result<Endpoint, Box<dyn std::error::Error>> {
//!     let endpoint = iface.create_endpoint()?;
//!     let own = ucx::Addresses::of(&iface.address(endpoint)?)?;
//!     let (device, ep) = (swap(own.device()), swap(own.endpoint()));
//!     let peer = ucx::Addresses::from_bytes(&device, &[], &ep)?;
//!     iface.connect_ucx(endpoint, &peer, &ucx::PeerConfig::new())?;
//!     Ok(endpoint)
//! }
//! ```

mod addresses;
mod key;
mod peer;
#[cfg(test)]
mod tests;

pub use addresses::Addresses;
pub use key::Key;
pub use peer::PeerConfig;

use crate::device::Psn;

/// Where UCX starts in both directions, and so where a device must start when its peer is of the
/// kind [`LinkKind::UCX`](crate::device::LinkKind::UCX).
pub const FIRST_PSN: Psn = Psn::new(0);
