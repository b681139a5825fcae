//! Keeping a NIC within the window of a peer whose port holds only a few frames.
//!
//! A NIC sends all that is posted at line rate. So work goes to such a peer in bursts that fit its
//! window, every work request is signalled, and a burst begins when the last has completed.

use core::num::NonZeroU16;

use crate::Mtu;

/// The default is that of a peer with no window.
#[derive(Clone, Copy, Debug, Default)]
pub struct Burst {
    window: Option<(NonZeroU16, Mtu)>,
    /// The packets that the current burst may still take.
    room: u16,
}

impl Burst {
    pub fn new(window: Option<NonZeroU16>, mtu: Mtu) -> Self {
        Self { window: window.map(|packets| (packets, mtu)), room: 0 }
    }

    /// A microcontroller has no NIC, and so none of this code.
    #[inline]
    fn window(self) -> Option<(NonZeroU16, Mtu)> {
        self.window.filter(|_| !crate::IS_MICROCONTROLLER)
    }

    #[inline]
    pub fn is_limited(self) -> bool {
        self.window().is_some()
    }

    /// `limit`, lowered to the bytes of one burst less a `header`.
    pub fn within(self, limit: usize, header: usize) -> usize {
        let bytes = |(packets, mtu): (NonZeroU16, Mtu)| usize::from(packets.get()) * mtu.bytes();
        self.window().map_or(limit, |window| limit.min(bytes(window) - header))
    }

    /// Takes the room for `wrs` work requests, of which one sends `len` bytes and the others a
    /// packet each. Returns `false` if they must wait. On an idle QP they begin a new burst, even if
    /// they are too long for it.
    pub fn take(&mut self, wrs: u16, len: usize, is_idle: bool) -> bool {
        let Some((window, mtu)) = self.window() else { return true };
        let packets = len.saturating_sub(1) / mtu.bytes() + usize::from(wrs);
        let fits = is_idle || packets <= self.room.into();
        if fits {
            let room = if is_idle { window.get() } else { self.room };
            self.room = usize::from(room).saturating_sub(packets) as u16;
        }
        fits
    }
}
