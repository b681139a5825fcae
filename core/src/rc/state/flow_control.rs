//! The window that keeps a sender from running far ahead of its receiver.
//!
//! Each active message takes one credit. With `soft` credits left, the sender asks for a grant on
//! the peer's next message; with `hard` left, it asks for one at once. A grant sets the window
//! back to its full size. The requests and grants are the top bits of a message's first byte.

use crate::Config;
use crate::ops::AmId;

pub const SOFT_REQUEST: u8 = 0x20;
pub const HARD_REQUEST: u8 = 0x40;
pub const GRANT: u8 = 0x80;
/// A message that is nothing but a grant.
pub const PURE_GRANT: u8 = SOFT_REQUEST | HARD_REQUEST | GRANT;

static_assertions::const_assert_eq!(SOFT_REQUEST as usize, AmId::COUNT);

/// A QP with its own receive buffers needs one for the message that is being handled, and one for a
/// pure grant.
const SPARE_RECEIVES: u16 = 2;

/// The size of a window, and its thresholds as percentages of that.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    size: u16,
    soft_percent: u8,
    hard_percent: u8,
}

impl Policy {
    pub fn new(config: &Config) -> Self {
        let size = config.fc_window.min(config.rx_queue_len);
        Self { size, soft_percent: config.fc_soft_percent, hard_percent: config.fc_hard_percent }
    }

    /// The policy towards a QP that has `depth` receive buffers of its own. A grant may cross what
    /// was sent after its request, so more than one window can be waiting there.
    pub fn within(self, depth: u16) -> Self {
        let room = u32::from(depth.saturating_sub(SPARE_RECEIVES));
        let size = room * 100 / (100 + u32::from(self.soft_percent));
        Self { size: self.size.min(size.max(1) as u16), ..self }
    }
}

/// One endpoint's flow control, in both directions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    limited: bool,
    /// The messages left in the window. Without a limit it wraps, and means nothing.
    credits: u16,
    size: u16,
    soft: u16,
    hard: u16,
    /// The peer made a soft request, which our next message answers.
    pub grant_pending: bool,
}

impl Window {
    /// For an endpoint that has sent nothing.
    pub fn new(Policy { size, soft_percent, hard_percent }: Policy, limited: bool) -> Self {
        let part = |percent| (u32::from(size) * u32::from(percent) / 100).max(1) as u16;
        let (soft, hard) = (part(soft_percent), part(hard_percent));
        Self { limited, credits: size, size, soft, hard, grant_pending: false }
    }

    pub const fn granted(&mut self) {
        self.credits = self.size;
    }

    pub const fn take_credit(&mut self) {
        self.credits = self.credits.wrapping_sub(1);
    }

    /// The messages that may be sent, or `None` for no limit.
    pub fn credits(&self) -> Option<u16> {
        self.limited.then_some(self.credits)
    }

    pub const fn is_closed(&self) -> bool {
        self.limited && self.credits == 0
    }

    /// The bits for the next message.
    #[inline]
    pub const fn next_bits(&self) -> u8 {
        let request = match self.credits {
            _ if !self.limited => 0,
            credits if credits == self.hard => HARD_REQUEST,
            credits if credits == self.soft => SOFT_REQUEST,
            _ => 0,
        };
        request | if self.grant_pending { GRANT } else { 0 }
    }

    /// How many messages in a row can go with no bits.
    #[inline]
    pub const fn plain_messages(&self) -> u16 {
        match self.credits {
            _ if self.grant_pending => 0,
            _ if !self.limited => u16::MAX,
            credits if credits >= self.soft => credits - self.soft,
            credits if credits >= self.hard => credits - self.hard,
            credits => credits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(fc_window: u16) -> Policy {
        Policy::new(&Config { fc_window, rx_queue_len: fc_window, ..Config::new() })
    }

    #[test]
    fn of_512_message_257_asks_softly_385_asks_hard_and_513_waits() {
        let policy = policy(512);
        let mut window = Window::new(policy, true);
        for _ in 0..2 {
            let mut expected = [0; 512];
            expected[256] = SOFT_REQUEST;
            expected[384] = HARD_REQUEST;
            for bits in expected {
                assert_eq!((window.next_bits(), window.is_closed()), (bits, false));
                window.take_credit();
            }
            assert!(window.is_closed());
            window.granted();
        }
    }

    #[test]
    fn a_plain_run_ends_exactly_at_the_next_request_and_every_window_asks_hard() {
        for policy in (1..40).map(policy) {
            let with = |credits| Window { credits, ..Window::new(policy, true) };
            let windows: Vec<_> = (1..=policy.size).rev().map(with).collect();
            for (sent, window) in windows.iter().enumerate() {
                let run = windows[sent..].iter().take_while(|next| next.next_bits() == 0);
                assert_eq!(usize::from(window.plain_messages()), run.count());
            }
            assert!(windows.iter().any(|window| window.next_bits() == HARD_REQUEST));
        }
    }
}
