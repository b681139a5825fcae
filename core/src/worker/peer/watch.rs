//! Looking over the peers now and then, while the worker waits for any that may have stopped.

use core::mem::take;
use core::time::Duration;

use super::Status;
use crate::worker::label::Peer;
use crate::worker::state::State;
use crate::worker::storage::{Handle, PeerId, kind};
use crate::{Error, Fault, Instant};

/// The time between two looks, and so the least silence after which a receive yields.
const PERIOD: Duration = Duration::from_millis(50);

/// A CREDIT that wants an answer, which shows that the peer's program makes progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Probe {
    #[default]
    None,
    Due,
    Sent,
}

/// What is known of a peer's progress.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    /// Since the last look, it has answered or its device has; or the transport has taken something.
    pub has_answered: bool,
    pub has_taken: bool,
    /// The credits for messages at the last probe, and those returned since. Fewer mean that it has
    /// more to take, which the answer to that probe does not vouch for.
    pub credits: u32,
    /// Its oldest request at the last look.
    oldest: Option<Handle<kind::Request>>,
    /// When a look first saw the present wait, and whether one has seen that overdue.
    wait: Option<(Instant, bool)>,
}

impl State {
    /// Makes sure that a look is coming.
    pub fn watch_soon(&mut self) {
        let period = self.stall_timeout.map_or(PERIOD, |timeout| PERIOD.min(timeout / 4));
        self.next_watch.get_or_insert(self.now + period);
    }

    /// Looks over the peers, after a poll that may have found that the worker `is_idle`.
    #[cold]
    pub fn watch(&mut self, is_idle: bool) {
        self.next_watch = None;
        self.yield_receives();
        self.watch_candidates();
        let mut is_needed = self.yield_departed();
        let mut next = self.peers.next_used(None);
        while let Some(id) = next {
            next = self.peers.next_used(next);
            is_needed |= self.watch_lanes(id);
            is_needed |= self.watch_peer(id, is_idle);
        }
        if is_needed {
            self.watch_soon();
        }
    }

    /// Returns whether the peer needs another look.
    fn watch_peer(&mut self, id: PeerId, is_idle: bool) -> bool {
        let has_answered = take(&mut self.peers[id].watch.has_answered);
        let peer = &self.peers[id];
        let is_live = matches!(peer.status, Status::Open | Status::Closing);
        let timeout = self.stall_timeout.filter(|_| is_live && peer.connection.is_some());
        if timeout.is_some_and(|timeout| self.has_stalled(id, has_answered, is_idle, timeout)) {
            self.cut_off(Peer(self.peers.handle(id)), Error::ConnectionLost(Fault::Stalled));
        }
        timeout.is_some()
    }

    /// Whether this side has waited for a peer for `timeout`, with no progress.
    fn has_stalled(
        &mut self,
        id: PeerId,
        has_answered: bool,
        is_idle: bool,
        timeout: Duration,
    ) -> bool {
        let peer = &self.peers[id];
        if peer.probe == Probe::None && peer.credits.messages != peer.watch.credits {
            self.peers[id].probe = Probe::Due;
            self.schedule(id);
        }
        let peer = &mut self.peers[id];
        let is_active = |&id: &_| self.requests[id].posted().is_none();
        let oldest = peer.requests.iter(&self.requests).find(is_active);
        // Other traffic does not bring a match or a credit any nearer.
        let needs_receive = oldest.is_some_and(|id| {
            self.requests[id].as_active().is_some_and(|active| active.op.awaits_receiver())
        });
        let oldest = oldest.map(|id| self.requests.handle(id));
        let watch = &mut peer.watch;
        let is_moving = (take(&mut watch.has_taken) || has_answered) && !needs_receive;
        if core::mem::replace(&mut watch.oldest, oldest) != oldest || is_moving {
            watch.wait = None;
        }
        if oldest.is_none() && peer.probe == Probe::None && !peer.remote.puts.is_flushing() {
            watch.wait = None;
            return false;
        }
        let (since, was_overdue) = watch.wait.get_or_insert((self.now, false));
        // After an absence of this side's own, the answer may lie behind other arrivals.
        self.now >= *since + timeout && (core::mem::replace(was_overdue, true) || is_idle)
    }
}
