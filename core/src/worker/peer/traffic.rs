//! The counts of what has gone to and come from a peer, for a service's metrics.

use core::ops::Add;

/// Running totals of one peer, or of a whole worker. They only grow, and wrap at 2^64.
///
/// A message counts with its whole payload as soon as it starts to go or to arrive, even if it is
/// then withdrawn or truncated. The frames of byte streams count as messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Traffic {
    /// Tagged and active messages that this side has sent.
    pub sent_messages: u64,
    /// Their payloads.
    pub sent_bytes: u64,
    /// Tagged and active messages that have arrived, whether or not a receive has taken them yet.
    pub received_messages: u64,
    /// Their payloads.
    pub received_bytes: u64,
    /// The bytes of the puts that this side has started.
    pub put_bytes: u64,
    /// The bytes of the gets that this side has started.
    pub get_bytes: u64,
    /// How often sending has had to stop until the peer returned credits. It grows when the peer
    /// receives more slowly than this side sends.
    pub credit_waits: u64,
}

impl Traffic {
    #[inline(always)]
    pub(crate) const fn count_sent(&mut self, bytes: usize) {
        self.sent_messages = self.sent_messages.wrapping_add(1);
        self.sent_bytes = self.sent_bytes.wrapping_add(bytes as u64);
    }

    #[inline(always)]
    pub(crate) const fn count_received(&mut self, messages: u32, bytes: usize) {
        self.received_messages = self.received_messages.wrapping_add(messages as u64);
        self.received_bytes = self.received_bytes.wrapping_add(bytes as u64);
    }
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            sent_messages: self.sent_messages.wrapping_add(other.sent_messages),
            sent_bytes: self.sent_bytes.wrapping_add(other.sent_bytes),
            received_messages: self.received_messages.wrapping_add(other.received_messages),
            received_bytes: self.received_bytes.wrapping_add(other.received_bytes),
            put_bytes: self.put_bytes.wrapping_add(other.put_bytes),
            get_bytes: self.get_bytes.wrapping_add(other.get_bytes),
            credit_waits: self.credit_waits.wrapping_add(other.credit_waits),
        }
    }
}
