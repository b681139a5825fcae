//! The counts of what has gone to and come from a peer, for a service's metrics.

use core::ops::AddAssign;

use crate::features::HAS_STATS;
use crate::proto::Operation;

/// Running totals of one peer, or of a whole worker. They only grow, and wrap at 2^64.
///
/// A message counts with its whole payload as soon as it starts to go or to arrive, even if it is
/// then withdrawn or truncated. The frames of byte streams count as messages. Without the feature
/// `stats` they all stay zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Traffic {
    /// Tagged and active messages that this side has sent.
    pub sent_messages: u64,
    /// Those that have arrived, whether or not a receive has taken them yet.
    pub received_messages: u64,
    /// The payloads of the messages that it has sent.
    pub sent_bytes: u64,
    /// The payloads of those that have arrived.
    pub received_bytes: u64,
    /// The bytes of the puts that this side has started.
    pub put_bytes: u64,
    /// The bytes of the gets that this side has started.
    pub get_bytes: u64,
    /// How often sending has had to stop until the peer returned credits. It grows when the peer
    /// receives more slowly than this side sends.
    pub credit_waits: u64,
}

#[inline(always)]
const fn count(total: &mut u64, amount: u64) {
    if HAS_STATS {
        *total = total.wrapping_add(amount);
    }
}

impl Traffic {
    #[inline(always)]
    pub(crate) const fn count_sent(&mut self, bytes: usize) {
        count(&mut self.sent_messages, 1);
        count(&mut self.sent_bytes, bytes as u64);
    }

    /// Undoes [`count_sent`](Self::count_sent) for a message that the transport has refused.
    #[inline]
    pub(crate) const fn take_back_sent(&mut self, bytes: usize) {
        count(&mut self.sent_messages, 1_u64.wrapping_neg());
        count(&mut self.sent_bytes, (bytes as u64).wrapping_neg());
    }

    #[inline(always)]
    pub(crate) const fn count_received(&mut self, messages: u32, bytes: usize) {
        count(&mut self.received_messages, messages as u64);
        count(&mut self.received_bytes, bytes as u64);
    }

    #[inline(always)]
    pub(crate) const fn count_rma(&mut self, operation: Operation, bytes: usize) {
        match operation {
            Operation::Put => count(&mut self.put_bytes, bytes as u64),
            _ => count(&mut self.get_bytes, bytes as u64),
        }
    }

    pub(crate) const fn count_credit_wait(&mut self) {
        count(&mut self.credit_waits, 1);
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        count(&mut self.sent_messages, other.sent_messages);
        count(&mut self.sent_bytes, other.sent_bytes);
        count(&mut self.received_messages, other.received_messages);
        count(&mut self.received_bytes, other.received_bytes);
        count(&mut self.put_bytes, other.put_bytes);
        count(&mut self.get_bytes, other.get_bytes);
        count(&mut self.credit_waits, other.credit_waits);
    }
}
