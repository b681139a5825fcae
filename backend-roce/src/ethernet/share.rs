//! A network stack's use of the port.

use core::cell::RefMut;
use core::fmt;

use super::{Backlog, Port};

/// A port, lent by [`Ethernet::share`](crate::Ethernet::share) between calls of `progress`.
///
/// Frames go straight out. Those that come in are the ones that `progress` has set aside in the
/// [backlog](crate::Interface::backlog): ARP, and all else that is not RoCE. With the `smoltcp`
/// feature, the share of a `Smoltcp` or an `Embassy` port is a `smoltcp::phy::Device`.
pub struct Share<'a, P>(pub(super) RefMut<'a, (P, Backlog)>);

impl<P: Port> Share<'_, P> {
    /// Takes the next frame of the backlog.
    pub fn next_frame(&mut self) -> Option<&mut [u8]> {
        self.0.1.pop()
    }

    /// The port, to send on or to adjust. A frame that is received from it is lost to RoCE.
    pub fn port(&mut self) -> &mut P {
        &mut self.0.0
    }
}

impl<P> fmt::Debug for Share<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Share(..)")
    }
}
