//! The messages of peers that have been removed, which can still be received.
//!
//! They use the windows of the places that no peer has, and borrow the rest from `memory_budget`.
//! They are dropped, oldest first, only when a newcomer's window or a live peer needs that room.

use core::time::Duration;

use crate::worker::budget::{Credits, Loan};
use crate::worker::label::Filter;
use crate::worker::matching::{PeerMessages, Place, UnexpectedQueue};
use crate::worker::state::State;
use crate::worker::storage::{MessageId, PeerId};
use crate::{Instant, LogLevel};

/// A program that has received no stored message for this long is not working through a backlog.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Departed {
    pub messages: PeerMessages,
    /// For each kind of [`Loan`], what they take, and how much of that is borrowed.
    held: [u32; 2],
    borrowed: [u32; 2],
    /// How many have been dropped.
    pub dropped: u64,
    /// The sum over every peer that has gone.
    pub traffic: super::Traffic,
    /// Whether any stored message has gone since the last look, and when a look last saw so.
    pub has_freed: bool,
    freed_at: Instant,
}

impl Departed {
    /// The first of them in the unexpected queue that `filter` accepts.
    pub fn first(&self, unexpected: &UnexpectedQueue, filter: &Filter) -> Option<MessageId> {
        self.messages.list.iter(&unexpected.messages).find(|&id| {
            let message = &unexpected.messages[id];
            message.place == Place::Unexpected
                && filter.accepts(message.envelope.tag, message.envelope.source)
        })
    }

    /// Whether they have borrowed any of what a live peer has been refused.
    pub fn is_in_the_way(&self, is_refused: [bool; 2]) -> bool {
        is_refused.into_iter().zip(self.borrowed).any(|(is_refused, lent)| is_refused && lent > 0)
    }
}

impl State {
    /// Frees a peer's place, and takes over its messages with their debt.
    pub(super) fn depart(&mut self, id: PeerId) {
        let (peer, departed) = (&mut self.peers[id], &mut self.departed);
        while let Some(message) = peer.messages.list.pop_front(&mut self.unexpected.messages) {
            departed.messages.list.push_back(&mut self.unexpected.messages, message);
        }
        for (loan, (held, borrowed)) in peer.accounts.debts().into_iter().enumerate() {
            departed.held[loan] += held;
            departed.borrowed[loan] += borrowed;
        }
        departed.traffic += peer.traffic;
        self.peers.remove(id);
        self.fit_departed();
    }

    /// Accounts for one of them that has been freed.
    pub fn refund_departed(&mut self, cost: Credits) {
        self.departed.held[Loan::Messages as usize] -= cost.messages;
        self.departed.held[Loan::Cells as usize] -= cost.cells;
        self.borrow_for_departed();
    }

    /// Borrows just what the vacant windows do not cover, and returns whether the budget had that.
    fn borrow_for_departed(&mut self) -> bool {
        let vacant = (self.peers.capacity() - self.peers.len()) as u32;
        let Credits { messages, cells } = self.limits.window;
        let mut fits = true;
        for (loan, window) in [(Loan::Messages, messages), (Loan::Cells, cells)] {
            let wanted = self.departed.held[loan as usize].saturating_sub(vacant * window);
            let borrowed = &mut self.departed.borrowed[loan as usize];
            self.budget.repay(loan, *borrowed);
            *borrowed = wanted.min(self.budget.available(loan, self.requests.len()));
            self.budget.lend(loan, *borrowed);
            fits &= *borrowed == wanted;
        }
        fits
    }

    /// Drops what no longer fits, now that the number of peers has changed.
    pub fn fit_departed(&mut self) {
        self.drop_departed_while(|state| !state.borrow_for_departed());
    }

    /// Drops what has borrowed the room that a live peer wants, unless the program is still
    /// receiving. Returns whether that remains to be done.
    pub(super) fn yield_departed(&mut self) -> bool {
        if core::mem::take(&mut self.departed.has_freed) {
            self.departed.freed_at = self.now;
        } else if self.now >= self.departed.freed_at + PATIENCE {
            self.drop_departed_while(|state| state.departed.is_in_the_way(state.is_refused));
        }
        self.departed.is_in_the_way(self.is_refused)
    }

    fn drop_departed_while(&mut self, mut must_drop: impl FnMut(&mut Self) -> bool) {
        let before = self.departed.dropped;
        while must_drop(self)
            && let Some(message) = self.departed.messages.list.front()
        {
            self.free_message(message);
            self.departed.dropped += 1;
        }
        if self.departed.dropped > before {
            let count = self.departed.dropped - before;
            log!(
                LogLevel::Warn,
                "memory_budget is full: dropped {} messages of closed peers",
                count
            );
        }
    }
}
