//! Saving system calls for a program that sleeps on the descriptor's edges.
//!
//! Each wake-up that a peer writes makes an edge, whether or not earlier ones have been read. So while
//! messages pass, the sockets are read only now and then. A hang-up whose edge is taken for that of
//! a message is then found by the periodic check, as it is by a program that polls.

use rclink::device::QpSlot;

/// The wake-ups that may be left unread. A socket has room for about 270, and a full one makes no edge.
const MAX_UNREAD: usize = 32;

#[derive(Debug, Default)]
pub struct Edges {
    /// The doorbell bits that have been answered since the sockets were read. Each may have come
    /// with a wake-up.
    answered: usize,
    /// The doorbell has been answered since the last `arm`, which explains why the program was awake.
    has_traffic: bool,
    /// An `arm` has left the sockets unread.
    pub is_behind: bool,
    /// The QPs whose peers are to be rung when the doorbell is no longer held.
    pub held: Vec<QpSlot>,
    pub is_holding: bool,
}

impl Edges {
    pub const fn on_answered(&mut self, bits: usize) {
        self.answered += bits;
        self.has_traffic = true;
    }

    pub const fn on_links_read(&mut self) {
        self.answered = 0;
        self.is_behind = false;
    }

    /// Whether this `arm` may leave the sockets unread.
    pub fn may_skip_links(&mut self) -> bool {
        let may_skip = std::mem::take(&mut self.has_traffic) && self.answered < MAX_UNREAD;
        self.is_behind |= may_skip;
        may_skip
    }
}
