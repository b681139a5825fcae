//! Credits, which bound what a peer may send that no receive has asked for.
//!
//! ```text
//! sender                              receiver
//!   | a message -------------------------> |    costs a credit, and a cell for each 128 bytes past 16
//!   | <---------- CREDIT (messages, cells) |    for what has been received, or has borrowed
//! ```
//!
//! Each peer has a window of storage to itself. Once its messages hold a quarter of that, further
//! ones borrow from `memory_budget`, and their credits go back as they arrive. So whatever arrives
//! can be stored, and a peer waits only when its window and the budget are both full.
//!
//! A CREDIT that wants an answer gets another at once, so it also serves as a probe.

use core::time::Duration;

use zerocopy::little_endian::U32;

use super::Op;
use super::rndv::RndvReceive;
use crate::ops::{AmId, IfaceOps};
use crate::worker::budget::{Credits, Loan};
use crate::worker::label::Peer;
use crate::worker::matching::{Body, Place};
use crate::worker::peer::{Connection, PeerState, Probe, SendQueue, Status};
use crate::worker::request::{Active, Stage};
use crate::worker::send_queue::Sender;
use crate::worker::state::State;
use crate::worker::storage::{PeerId, RequestId};
use crate::worker::wire::{VIOLATION, headers};
use crate::{Error, LogLevel, Resource};

pub const CREDIT: AmId = AmId::of::<24>();

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

headers! {
    Credit = 9 {
        messages: U32,
        cells: U32,
        flags: u8,
    }
}

/// No cells will come back until some message is received, so longer ones should not wait.
const OUT_OF_CELLS: u8 = 1 << 0;
const WANTS_ANSWER: u8 = 1 << 1;

/// The receiver's account of one kind of credit. The sender has what is not held or owed.
#[derive(Clone, Copy, Debug, Default)]
struct Account {
    /// What is free again, and the sender has not been told of.
    owed: u32,
    /// The amount owed at which to tell it.
    due_at: u32,
    window: u32,
    /// The most that the sender may be waiting for.
    awaited: u32,
    /// What its messages take, and how much of that is borrowed.
    held: u32,
    borrowed: u32,
}

impl Account {
    const fn new(window: u32) -> Self {
        Self { owed: 0, due_at: window / 4 + 1, window, awaited: 1, held: 0, borrowed: 0 }
    }

    /// What the sender has, once it is owed nothing.
    const fn available(&self) -> u32 {
        self.window + self.borrowed - self.held
    }

    /// What it would have to borrow in all, to leave the sender three quarters of the window.
    const fn wanted(&self) -> u32 {
        self.held.saturating_sub(self.window / 4)
    }

    const fn is_short(&self) -> bool {
        self.borrowed < self.wanted()
    }

    /// It wraps, since a peer that ignores its credits could make it overflow.
    #[inline]
    const fn owe(&mut self, amount: u32) {
        self.owed = self.owed.wrapping_add(amount);
    }

    #[inline]
    const fn is_due(&self) -> bool {
        self.owed >= self.due_at
    }

    /// Credits are withheld only while the sender has what it may be waiting for.
    #[inline]
    fn set_due_at(&mut self) {
        self.due_at = self.available().saturating_sub(self.awaited).min(self.window / 4) + 1;
    }
}

/// The receiver's accounts of one peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accounts {
    messages: Account,
    cells: Account,
    /// What the last CREDIT said.
    has_said_out_of_cells: bool,
    is_answer_due: bool,
}

impl Accounts {
    pub const fn new(window: Credits) -> Self {
        let (messages, cells) = (Account::new(window.messages), Account::new(window.cells));
        Self { messages, cells, has_said_out_of_cells: false, is_answer_due: false }
    }

    /// The peer has no rendezvous to fall back on, so it waits for the cells of any eager message.
    pub const fn expect_only_eager(&mut self) {
        self.cells.awaited = self.cells.window / 2;
    }

    /// For each kind of [`Loan`], what the peer's messages take, and how much of that is borrowed.
    pub fn debts(&self) -> [(u32, u32); 2] {
        [self.messages, self.cells].map(|account| (account.held, account.borrowed))
    }

    /// The peer's messages that have a record.
    pub const fn messages_held(&self) -> usize {
        self.messages.held as usize
    }

    /// Whether the peer can send nothing until one of its messages is received.
    pub const fn is_full(&self) -> bool {
        self.messages.available() == 0
    }

    const fn is_due(&self) -> bool {
        self.messages.is_due()
            || self.cells.is_due()
            || self.cells.is_short() != self.has_said_out_of_cells
    }

    #[inline]
    fn each(&mut self, amounts: Credits) -> [(Loan, &mut Account, u32); 2] {
        [
            (Loan::Messages, &mut self.messages, amounts.messages),
            (Loan::Cells, &mut self.cells, amounts.cells),
        ]
    }
}

impl PeerState {
    /// Notes that a send cannot start until the peer returns credits.
    #[inline]
    pub fn await_credits(&mut self) {
        if !core::mem::replace(&mut self.awaits_credits, true) {
            self.traffic.count_credit_wait();
        }
    }

    /// Whether the CREDIT that is due only tops the peer up: it has half its window without it.
    pub(super) fn are_credits_spare(&self) -> bool {
        let Accounts { messages, cells, is_answer_due, has_said_out_of_cells } = self.accounts;
        let has_half = |it: Account| it.available().saturating_sub(it.owed) >= it.window / 2;
        let is_urgent = is_answer_due || has_said_out_of_cells || self.probe == Probe::Due;
        self.status == Status::Open && !is_urgent && has_half(messages) && has_half(cells)
    }

    /// Whether the peer has no credits, and no receive that is under way here will return any.
    pub const fn is_held_up(&self) -> bool {
        let is_busy = self.running > 0 || self.is_stalled || !self.acknowledgements.is_empty();
        self.accounts.is_full() && !is_busy && self.ending().is_none()
    }
}

impl State {
    /// Counts messages that went straight into receives, and frees their credits.
    #[inline(always)]
    pub(super) fn pass_credits(&mut self, id: PeerId, cost: Credits, bytes: usize) {
        self.peers[id].traffic.count_received(cost.messages, bytes);
        let Accounts { messages, cells, .. } = &mut self.peers[id].accounts;
        messages.owe(cost.messages);
        cells.owe(cost.cells);
        if messages.is_due() || cells.is_due() {
            self.schedule(id);
        }
    }

    /// Charges for a message that gets a record, if its sender had the credits.
    #[inline]
    pub(super) fn charge_credits(&mut self, id: PeerId, cost: Credits) -> Result<(), Error> {
        let accounts = self.peers[id].accounts.each(cost);
        if accounts
            .iter()
            .any(|(_, account, cost)| *cost > account.available().saturating_sub(account.owed))
        {
            return Err(VIOLATION);
        }
        accounts.into_iter().for_each(|(_, account, cost)| account.held += cost);
        self.borrow_credits(id);
        let accounts = &self.peers[id].accounts;
        if (accounts.is_full() || (accounts.cells.is_short() && self.config.memory_budget > 0))
            && self.now >= self.next_warning
        {
            self.next_warning = self.now + WARNING_INTERVAL;
            log!(
                LogLevel::Warn,
                "peer {} must wait until some of its messages are received (unexpected_messages, unexpected_bytes and memory_budget)",
                id.index(),
            );
        }
        Ok(())
    }

    /// Borrows what a peer's accounts want, as far as the budget goes.
    fn borrow_credits(&mut self, id: PeerId) {
        let requests = self.requests.len();
        for (loan, account, _) in self.peers[id].accounts.each(Credits::default()) {
            if account.is_short() {
                let lent = (account.wanted() - account.borrowed)
                    .min(self.budget.available(loan, requests));
                self.budget.lend(loan, lent);
                account.borrowed += lent;
                account.owe(lent);
                self.is_refused[loan as usize] |= account.is_short();
            }
            account.set_due_at();
        }
        if self.peers[id].accounts.is_due() {
            self.schedule(id);
        }
    }

    /// Lets the peers that the budget has refused borrow again, if some of it has come free.
    #[inline]
    pub fn retry_borrowing(&mut self) {
        if self.is_refused != [false; 2] {
            self.lend_to_refused();
        }
    }

    #[cold]
    fn lend_to_refused(&mut self) {
        let mut can_lend = |loan| {
            self.is_refused[loan as usize] && self.budget.available(loan, self.requests.len()) > 0
        };
        if can_lend(Loan::Messages) || can_lend(Loan::Cells) {
            self.is_refused = [false; 2];
            let mut next = self.peers.next_used(None);
            while let Some(id) = next {
                self.borrow_credits(id);
                next = self.peers.next_used(next);
            }
        }
        if self.departed.is_in_the_way(self.is_refused) {
            self.watch_soon();
        }
    }

    /// Borrows cells, which are available, for a payload that its sender has not paid for.
    pub(super) fn set_cells_aside(&mut self, id: PeerId, cells: u32) {
        self.budget.lend(Loan::Cells, cells);
        let account = &mut self.peers[id].accounts.cells;
        account.held += cells;
        account.borrowed += cells;
    }

    /// Frees the credits of a message whose record has gone. The budget is repaid first.
    #[inline]
    pub(super) fn refund_credits(&mut self, id: PeerId, cost: Credits) {
        for (loan, account, cost) in self.peers[id].accounts.each(cost) {
            if cost == 0 {
                continue;
            }
            account.held -= cost;
            let repaid = cost.min(account.borrowed.saturating_sub(account.wanted()));
            self.budget.repay(loan, repaid);
            account.borrowed -= repaid;
            account.owe(cost - repaid);
            account.set_due_at();
        }
        if self.peers[id].accounts.is_due() {
            self.schedule(id);
        }
    }

    pub(super) fn on_credit(&mut self, source: Peer, credit: Credit) -> Result<(), Error> {
        let peer = &mut self.peers[source.0.id];
        let window = peer.connection.as_ref().ok_or(VIOLATION)?.limits.window;
        let add = |had: u32, more: U32, most| {
            had.checked_add(more.get()).filter(|&sum| sum <= most).ok_or(VIOLATION)
        };
        let messages = add(peer.credits.messages, credit.messages, window.messages)?;
        peer.credits =
            Credits { messages, cells: add(peer.credits.cells, credit.cells, window.cells)? };
        peer.is_out_of_cells = credit.flags & OUT_OF_CELLS != 0;
        peer.accounts.is_answer_due |= credit.flags & WANTS_ANSWER != 0;
        peer.watch.credits = (peer.watch.credits + credit.messages.get()).min(window.messages);
        peer.probe = Probe::None;
        peer.awaits_credits = false;
        if !peer.is_clear() || peer.accounts.is_answer_due {
            self.schedule(source.0.id);
        }
        Ok(())
    }

    /// Fails for a receive that a blocking call could wait for only in vain: it names a peer that can
    /// send nothing until the program receives another message.
    #[inline]
    pub fn check_not_deadlocked(&self, id: RequestId) -> Result<(), Error> {
        match self.requests[id].posted().and_then(|posted| posted.filter.source) {
            Some(_) if self.departed.is_in_the_way(self.is_refused) => Ok(()),
            Some(source) if self.peers[source.0.id].is_held_up() => Err(self.timeout_of(id)),
            _ => Ok(()),
        }
    }

    /// The error of a request whose time is up, which names the limit if one is holding it.
    pub fn timeout_of(&self, id: RequestId) -> Error {
        // A sender that is out of cells may be waiting for a message that would have been eager.
        let has_announced = |peer: &PeerState| {
            let last = peer.messages.list.back().map(|last| &self.unexpected.messages[last]);
            self.config.memory_budget > 0
                && peer.accounts.cells.is_short()
                && last.is_some_and(|last| {
                    let is_eager_size = last.envelope.len <= self.limits.eager_limit() as usize;
                    is_eager_size
                        && last.place == Place::Unexpected
                        && matches!(last.body, Body::Remote(_))
                })
        };
        // With no rendezvous, such a sender can only wait for cells.
        let lacks_cells = |peer: &PeerState| {
            let Account { window, .. } = peer.accounts.cells;
            peer.accounts.cells.available() < window / 2
                && peer.connection.as_ref().is_some_and(Connection::is_only_eager)
        };
        let is_held_up = |id: PeerId| {
            let peer = &self.peers[id];
            peer.is_held_up() || has_announced(peer) || lacks_cells(peer)
        };
        let limit = match &self.requests[id].stage {
            Stage::Posted(posted, _) => match posted.filter.source {
                Some(source) => is_held_up(source.0.id),
                None => self.is_refused != [false; 2] && self.peers.ids().any(is_held_up),
            }
            .then_some(Resource::UnexpectedMessages),
            // With no room for the payload, each receive that is stopped has started from its first byte.
            Stage::Active(Active {
                op:
                    Op::RndvReceive(
                        binding,
                        RndvReceive::Streaming { received: 1.., ats_follows: true },
                    ),
                ..
            }) => (self.unexpected.messages[binding.message].attempt > 1)
                .then_some(Resource::MemoryBudget),
            Stage::Active(active) => self.peers.get(active.peer.0).and_then(|peer| {
                let limits = peer.connection?.limits;
                let awaits_credit = active.queue == Some(SendQueue::Ordered)
                    && (peer.credits.messages == 0
                        || (peer.awaits_credits && peer.is_out_of_cells));
                let would_be_eager = matches!(active.op, Op::RndvSend(_))
                    && peer.is_out_of_cells
                    && self.requests[id].data.len() <= limits.eager_limit() as usize;
                (awaits_credit || would_be_eager).then_some(Resource::PeerCredits)
            }),
            Stage::Idle => None,
        };
        limit.map_or(Error::TimedOut, Error::LimitReached)
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Sends CREDIT if it is due, and returns whether it did.
    #[inline]
    pub fn send_credits(&mut self) -> Result<bool, Error> {
        let peer = self.peer();
        let is_probe = peer.probe == Probe::Due;
        if !(peer.accounts.is_due() || peer.accounts.is_answer_due || is_probe) {
            return Ok(false);
        }
        let Accounts { messages, cells, .. } = peer.accounts;
        let flags = u8::from(cells.is_short()) * OUT_OF_CELLS + u8::from(is_probe) * WANTS_ANSWER;
        let credit = Credit { messages: messages.owed.into(), cells: cells.owed.into(), flags };
        self.send_header(CREDIT, &credit)?;
        let peer = self.peer();
        peer.accounts.messages.owed = 0;
        peer.accounts.cells.owed = 0;
        peer.accounts.has_said_out_of_cells = cells.is_short();
        peer.accounts.is_answer_due = false;
        if is_probe {
            peer.probe = Probe::Sent;
            peer.watch.credits = peer.credits.messages;
        }
        Ok(true)
    }
}
