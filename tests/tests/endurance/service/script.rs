//! What an unruly client does next, and its side of the ledger.

use std::time::Duration;
use std::{io, thread};

use rclink::{Error, Tag};
use rclink_tests::dice::Dice;
use rclink_tests::os::is_readable;
use rclink_tests::process::PATIENCE;

use super::ledger::{Fate, Ledger};
use super::message::{Id, LONGEST, Message, SHORTEST, Stream};

/// So that one client's unmatched messages stay well within the service's `memory_budget`.
const MOST_NOISE: u32 = 10_000;

pub enum Act {
    /// Sends a call, and waits for its reply.
    Call,
    /// Has several sends running at once, and stops some.
    Burst,
    /// Sends this many messages as fast as it can.
    Flood(Stream, usize),
    Compute,
    Fork,
}

pub struct Script {
    pub dice: Dice,
    pub ledger: Ledger,
    client: u32,
    numbers: [u32; Stream::ALL.len()],
    longest_pause: Duration,
    has_sleeping_child: bool,
}

impl Script {
    pub fn new(client: u32, seed: u64, ledger: Ledger, longest_pause: Duration) -> Self {
        let (dice, numbers) = (Dice(seed), [0; _]);
        Self { dice, ledger, client, numbers, longest_pause, has_sleeping_child: false }
    }

    /// Gives `None` once the test has told it to leave.
    pub fn next_act(&mut self) -> Option<Act> {
        let has_room = self.numbers[Stream::Noise as usize] < MOST_NOISE;
        let act = match self.dice.below(100) {
            0..3 => Act::Flood(Stream::Calls, self.dice.below(2000)),
            3..6 if has_room => Act::Flood(Stream::Noise, self.dice.below(3000)),
            6..8 => Act::Compute,
            8..11 => Act::Fork,
            11..40 => Act::Burst,
            _ => Act::Call,
        };
        (!is_readable(io::stdin(), Duration::ZERO)).then_some(act)
    }

    /// The next message of `stream`, which asks for no reply.
    pub fn message(&mut self, stream: Stream, len: usize) -> Message {
        let number = &mut self.numbers[stream as usize];
        *number += 1;
        let id = Id { client: self.client, stream, number: *number };
        Message { id, len, reply_len: 0, reply_limit: None }
    }

    /// One that is short, all but always.
    pub fn flood_message(&mut self, stream: Stream) -> Message {
        let len = if self.dice.one_in(300) { self.len() } else { SHORTEST + self.dice.below(100) };
        self.message(stream, len)
    }

    /// A call, and how long to wait for its reply. The service gives up only on one that the client
    /// will not wait for.
    pub fn call(&mut self) -> (Message, Duration) {
        let (len, reply_len, wait) = (self.len(), self.len(), self.limit());
        let reply_limit = self.dice.pick(&[None, Some(1), Some(20), Some(500)]);
        let reply_limit = reply_limit.filter(|_| wait < PATIENCE).map(Duration::from_millis);
        (Message { reply_len, reply_limit, ..self.message(Stream::Calls, len) }, wait)
    }

    /// The call whose reply comes after all the others.
    pub fn last_call(&mut self) -> Message {
        Message { reply_len: SHORTEST, ..self.message(Stream::Calls, SHORTEST) }
    }

    pub fn len(&mut self) -> usize {
        let most = self.dice.pick(&[SHORTEST, 100, 100, 9000, 9000, 140_000, LONGEST]);
        SHORTEST + self.dice.below(most + 1 - SHORTEST)
    }

    pub fn limit(&mut self) -> Duration {
        if self.dice.one_in(2) { PATIENCE } else { self.short_limit() }
    }

    pub fn short_limit(&mut self) -> Duration {
        Duration::from_micros(self.dice.pick(&[0, 50, 500, 2000, 30_000]))
    }

    /// Leaves the worker alone, mostly for a short time.
    pub fn compute(&mut self) {
        thread::sleep(super::pause(&mut self.dice, self.longest_pause));
    }

    /// Records a send that was given `limit`. No connection may be lost.
    #[track_caller]
    pub fn sent(&self, id: Id, limit: Duration, status: Result<(), Error>) -> bool {
        let fate = Fate::of(status);
        assert!(
            fate == Fate::Sent || (fate == Fate::Stopped && limit < PATIENCE),
            "{id:?}: {status:?}"
        );
        self.ledger.record(id, fate);
        fate == Fate::Sent
    }

    /// Records the end of a wait of `limit` for the reply to `call`, and returns whether that came.
    #[track_caller]
    pub fn answered(
        &self,
        call: &Message,
        limit: Duration,
        reply: Result<(Tag, &[u8]), Error>,
    ) -> bool {
        match reply {
            Ok((tag, bytes)) => {
                let reply = self.ledger.receive(tag, bytes);
                assert_eq!((reply.id, reply.len), (call.id.reply(), call.reply_len));
            }
            Err(Error::TimedOut | Error::Withdrawn) if limit < PATIENCE => {}
            Err(error) => panic!("the reply to {call:?}: {error:?}"),
        }
        reply.is_ok()
    }

    /// Forks a child that touches nothing, and lives until the test has seen this client off.
    pub fn fork_sleeper(&mut self) {
        if !std::mem::replace(&mut self.has_sleeping_child, true) {
            // SAFETY: the child makes only system calls. With no events, `poll` waits for a hang-up.
            unsafe {
                if libc::fork() == 0 {
                    libc::poll(&mut libc::pollfd { fd: 0, events: 0, revents: 0 }, 1, -1);
                    libc::_exit(0);
                }
            }
        }
    }
}

/// Forks a child that drops its copy of `value`, as on returning from `main`, and waits for it.
pub fn drop_in_child<T>(value: &T) {
    // SAFETY: the child owns its copy of everything, and ends with no other use of it. The
    // process's other thread holds no lock, since it only waits for this one.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            drop(std::ptr::read(value));
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}
