//! Who may send on a driver that RoCE and embassy-net share.
//!
//! While there is room, both send freely. Once one has been refused, the other may not send twice
//! in a row, so a driver that is always full takes their frames in turn.

use core::net::Ipv4Addr;
use core::task::Waker;

use crate::Interface;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Roce,
    Stack,
}

impl Sender {
    const fn other(self) -> Self {
        match self {
            Self::Roce => Self::Stack,
            Self::Stack => Self::Roce,
        }
    }
}

/// The stack's IPv4 configuration, as far as RoCE needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub address: Ipv4Addr,
    pub prefix_len: u8,
    pub gateway: Option<Ipv4Addr>,
}

#[derive(Clone, Copy, Debug)]
enum Addressing {
    /// The stack has no address. The last one may be another host's by now, so RoCE is silent.
    Unassigned,
    /// The link has yet to take this up.
    Offered(Assignment),
    Assigned,
}

#[derive(Debug)]
pub struct Arbiter {
    addressing: Addressing,
    last_sender: Sender,
    /// For each [`Sender`], whether its latest frame was refused.
    is_waiting: [bool; 2],
}

impl Arbiter {
    pub const fn new() -> Self {
        Self {
            addressing: Addressing::Unassigned,
            last_sender: Sender::Roce,
            is_waiting: [false; 2],
        }
    }

    pub fn may_send(&self, sender: Sender) -> bool {
        let must_yield = self.last_sender == sender && self.is_waiting[sender.other() as usize];
        !must_yield && !self.is_silenced(sender)
    }

    /// Notes what became of a frame. The driver knows nothing of a sender that waits only for its
    /// turn, so `runner` is woken here when that comes.
    pub fn record(&mut self, sender: Sender, is_sent: bool, runner: &Waker) {
        self.is_waiting[sender as usize] = !is_sent && !self.is_silenced(sender);
        if is_sent {
            self.last_sender = sender;
            if self.is_waiting[sender.other() as usize] {
                runner.wake_by_ref();
            }
        }
    }

    /// Forgets that RoCE waits, since its frame may be due no longer. If it is, the worker's next
    /// progress offers it again.
    pub const fn forget_roce(&mut self) {
        self.is_waiting[Sender::Roce as usize] = false;
    }

    pub fn assign(&mut self, assignment: Option<Assignment>) {
        self.addressing = assignment.map_or(Addressing::Unassigned, Addressing::Offered);
    }

    pub const fn has_offer(&self) -> bool {
        matches!(self.addressing, Addressing::Offered(_))
    }

    pub const fn update_address(&mut self, interface: &mut Interface) {
        if let Addressing::Offered(assignment) = self.addressing {
            interface.address = assignment.address;
            interface.prefix_len = assignment.prefix_len;
            interface.gateway = assignment.gateway;
            self.addressing = Addressing::Assigned;
        }
    }

    fn is_silenced(&self, sender: Sender) -> bool {
        sender == Sender::Roce && !matches!(self.addressing, Addressing::Assigned)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::Wake;

    use super::*;

    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    #[test]
    fn the_runner_is_woken_when_a_refused_sender_gets_its_turn() {
        for waiter in [Sender::Roce, Sender::Stack] {
            let is_woken = Arc::new(Flag(false.into()));
            let runner = Waker::from(is_woken.clone());
            let mut arbiter = Arbiter { addressing: Addressing::Assigned, ..Arbiter::new() };
            arbiter.record(waiter, true, &runner);
            arbiter.record(waiter.other(), false, &runner);
            assert!(!arbiter.may_send(waiter));
            arbiter.record(waiter, false, &runner);
            assert!(!is_woken.0.load(Ordering::Relaxed));

            arbiter.record(waiter.other(), true, &runner);
            assert!(is_woken.0.load(Ordering::Relaxed));
            assert!(arbiter.may_send(waiter) && !arbiter.may_send(waiter.other()));
        }
    }
}
