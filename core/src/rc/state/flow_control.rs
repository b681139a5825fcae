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

/// The size of a window and its thresholds.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    size: u16,
    soft: u16,
    hard: u16,
}

impl Policy {
    pub fn new(config: &Config) -> Self {
        let size = config.fc_window.min(config.rx_queue_len);
        let part = |percent| (u32::from(size) * u32::from(percent) / 100).max(1) as u16;
        Self { size, soft: part(config.fc_soft_percent), hard: part(config.fc_hard_percent) }
    }
}

/// One endpoint's flow control, in both directions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    limited: bool,
    /// The messages left in the window. Without a limit it wraps, and means nothing.
    credits: u16,
    /// The peer made a soft request, which our next message answers.
    pub grant_pending: bool,
}

impl Window {
    /// For an endpoint that has sent nothing.
    pub const fn new(policy: Policy, limited: bool) -> Self {
        Self { limited, credits: policy.size, grant_pending: false }
    }

    pub const fn granted(&mut self, policy: Policy) {
        self.credits = policy.size;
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
    pub const fn next_bits(&self, policy: Policy) -> u8 {
        let request = match self.credits {
            _ if !self.limited => 0,
            credits if credits == policy.hard => HARD_REQUEST,
            credits if credits == policy.soft => SOFT_REQUEST,
            _ => 0,
        };
        request | if self.grant_pending { GRANT } else { 0 }
    }

    /// How many messages in a row can go with no bits.
    #[inline]
    pub const fn plain_messages(&self, policy: Policy) -> u16 {
        match self.credits {
            _ if self.grant_pending => 0,
            _ if !self.limited => u16::MAX,
            credits if credits >= policy.soft => credits - policy.soft,
            credits if credits >= policy.hard => credits - policy.hard,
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
                assert_eq!((window.next_bits(policy), window.is_closed()), (bits, false));
                window.take_credit();
            }
            assert!(window.is_closed());
            window.granted(policy);
        }
    }

    #[test]
    fn a_plain_run_ends_exactly_at_the_next_request_and_every_window_asks_hard() {
        for policy in (1..40).map(policy) {
            let with = |credits| Window { credits, ..Window::new(policy, true) };
            let windows: Vec<_> = (1..=policy.size).rev().map(with).collect();
            for (sent, window) in windows.iter().enumerate() {
                let run = windows[sent..].iter().take_while(|next| next.next_bits(policy) == 0);
                assert_eq!(usize::from(window.plain_messages(policy)), run.count());
            }
            assert!(windows.iter().any(|window| window.next_bits(policy) == HARD_REQUEST));
        }
    }
}
