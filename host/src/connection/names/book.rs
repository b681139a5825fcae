//! A worker's named peers, and the connector that calls and answers for them.
//!
//! A request's private data is the token of the name that it calls, and then the caller's own name.
//! If two calls cross, that of the lesser name goes on. Its side rejects the other's, and the other
//! side cancels its own call and answers with the same peer, which has not been connected yet.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rclink::handshake::Connector;
use rclink::transport::IfaceOps;
use rclink::{Clock, Descriptor, Instant, Invalid, Peer, SetupError, Worker};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use super::Name;
use super::attempt::{Attempt, NEVER, Watcher, join_to_itself};
use crate::SystemClock;
use crate::connection::door::BUDGET;
use crate::connection::token::Token;
use crate::connection::{ConnectError, Error, Listener, Request};

/// What epoll reports for the listener. For an attempt it is its peer's index.
const LISTENER: u64 = u64::MAX;
/// How long a call that was turned away for the time being waits until it is made again.
const BACK_OFF: Duration = Duration::from_millis(100);
/// How often a waiting attempt is looked at, in case its peer has gone with a close that timed out.
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A listener that hangs up this many times with no word is taken for another program's.
const MAX_HANG_UPS: u32 = 8;

const CROSSED: &str = "its own call is under way";
const STRANGER: &str = "this is another worker than the one that was named";

#[derive(Debug)]
pub struct Entry {
    peer: Peer,
    pub name: Name,
    attempt: Option<Attempt>,
    /// When its attempt is next polled, or the next is made.
    due: Option<Instant>,
    /// The program has asked for the peer, and has used it.
    is_known: bool,
    is_wanted: bool,
    hang_ups: u32,
    pub failure: Option<Error>,
}

#[derive(Debug)]
pub struct Book {
    pub name: Name,
    listener: Listener,
    /// It has the listener's descriptor, and the socket of each attempt.
    epoll: OwnedFd,
    /// By the index of the peer. An entry stays until another peer has that index.
    entries: Vec<Option<Entry>>,
    peers: HashMap<Name, Peer>,
    /// The peers of callers whose names still had one. Each takes over when it is connected, or when
    /// that one has gone.
    successors: HashMap<Name, Peer>,
    timers: BTreeSet<(Instant, usize)>,
    attempts: usize,
    /// The last poll used up its budget.
    is_behind: bool,
}

/// Whether a peer waits to be connected. One that is being closed does, for the sake of its sends.
fn is_unconnected(worker: &Worker<impl IfaceOps>, peer: Peer) -> bool {
    worker.snapshot().peer(peer).is_some_and(|state| {
        state.endpoint.is_none() && !matches!(state.status, Err(rclink::Error::ConnectionLost(_)))
    })
}

fn is_gone(worker: &Worker<impl IfaceOps>, peer: Peer) -> bool {
    worker.status(peer) == Err(Invalid::StaleHandle.into())
}

impl Book {
    pub fn new(listener: Listener, name: Name) -> Result<Self, Errno> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(Self {
            name,
            listener,
            epoll,
            entries: Vec::new(),
            peers: HashMap::new(),
            successors: HashMap::new(),
            timers: BTreeSet::new(),
            attempts: 0,
            is_behind: false,
        })
    }

    pub fn entry(&self, peer: Peer) -> Option<&Entry> {
        self.entries.get(peer.index())?.as_ref().filter(|entry| entry.peer == peer)
    }

    fn entry_at(&mut self, index: usize) -> Option<&mut Entry> {
        self.entries.get_mut(index)?.as_mut()
    }

    fn watcher(&self, index: usize) -> Watcher<'_> {
        Watcher(self.epoll.as_fd(), EventData::new_u64(index as u64))
    }

    fn find(&self, worker: &Worker<impl IfaceOps>, name: &Name) -> Option<Peer> {
        let known = [&self.peers, &self.successors].into_iter().filter_map(|map| map.get(name));
        known.copied().find(|&peer| !is_gone(worker, peer))
    }

    /// The peer of a name, for the program.
    pub fn peer_for(
        &mut self,
        worker: &mut Worker<impl IfaceOps>,
        name: Name,
    ) -> Result<Peer, SetupError> {
        let peer = self.find(worker, &name).map_or_else(|| self.add(worker, name), Ok)?;
        self.entry_at(peer.index()).into_iter().for_each(|entry| entry.is_known = true);
        worker.disclose_peer(peer);
        Ok(peer)
    }

    /// Makes a peer for a name. It is that name's at once, unless another still is.
    fn add(&mut self, worker: &mut Worker<impl IfaceOps>, name: Name) -> Result<Peer, SetupError> {
        let peer = worker.create_lazy_peer()?;
        let index = peer.index();
        self.give_up(worker, index);
        self.entries.resize_with(self.entries.len().max(index + 1), || None);
        let entry = Entry {
            peer,
            name,
            attempt: None,
            due: None,
            is_known: false,
            is_wanted: false,
            hang_ups: 0,
            failure: None,
        };
        if let Some(old) = self.entries[index].replace(entry) {
            for map in [&mut self.peers, &mut self.successors] {
                if map.get(&old.name) == Some(&old.peer) {
                    map.remove(&old.name);
                }
            }
        }
        if let Some(present) = self.find(worker, &name) {
            self.peers.insert(name, present);
            self.successors.insert(name, peer);
        } else {
            self.peers.insert(name, peer);
        }
        Ok(peer)
    }

    fn set_timer(&mut self, index: usize, due: Option<Instant>) {
        let Some(entry) = self.entry_at(index) else { return };
        if let Some(before) = std::mem::replace(&mut entry.due, due) {
            self.timers.remove(&(before, index));
        }
        self.timers.extend(due.map(|due| (due, index)));
    }

    fn take_attempt(&mut self, index: usize) -> Option<Attempt> {
        self.set_timer(index, None);
        self.entry_at(index)?.attempt.take().inspect(|_| self.attempts -= 1)
    }

    fn give_up(&mut self, worker: &mut Worker<impl IfaceOps>, index: usize) {
        if let Some(attempt) = self.take_attempt(index) {
            attempt.cancel(worker, self.watcher(index));
        }
    }

    /// Goes on with a peer's attempt, or makes one if the program waits for that.
    fn attend(&mut self, worker: &mut Worker<impl IfaceOps>, index: usize) {
        let Some(&mut Entry { peer, name, is_wanted, .. }) = self.entry_at(index) else { return };
        if is_gone(worker, peer) {
            return self.give_up(worker, index);
        }
        let attempt = match self.take_attempt(index) {
            Some(attempt) => Ok(attempt),
            None if !is_wanted || !is_unconnected(worker, peer) => return,
            None if name == self.name => {
                let outcome = join_to_itself(worker, peer);
                return self.settle(worker, index, outcome);
            }
            None => {
                let data = [&name.token.0[..], &self.name.to_bytes()].concat();
                Attempt::call(name.address(), data, self.watcher(index))
            }
        };
        self.advance(worker, peer, attempt);
    }

    fn advance(
        &mut self,
        worker: &mut Worker<impl IfaceOps>,
        peer: Peer,
        attempt: Result<Attempt, Error>,
    ) {
        let (index, now) = (peer.index(), SystemClock.now());
        let is_answer = matches!(attempt, Ok(Attempt::Answering(_)));
        match attempt.and_then(|attempt| attempt.poll(worker, peer, self.watcher(index), now)) {
            Ok(Some(attempt)) => {
                let due = Instant::earliest(attempt.next_deadline(now), Some(now + LOOK_PERIOD));
                self.set_timer(index, due);
                self.attempts += 1;
                self.entry_at(index).expect("a polled peer has an entry").attempt = Some(attempt);
            }
            Err(error)
                if is_unconnected(worker, peer) && self.may_retry(index, is_answer, &error) =>
            {
                self.set_timer(index, Some(now + BACK_OFF));
            }
            outcome => self.settle(worker, index, outcome.map(drop)),
        }
    }

    /// Whether a peer that has not been connected is worth another attempt after `error`.
    fn may_retry(&mut self, index: usize, was_answer: bool, error: &Error) -> bool {
        let Some(entry) = self.entry_at(index) else { return false };
        match error {
            // The caller may have given up, which is no reason for this side not to call.
            _ if was_answer => entry.is_known,
            Error::Handshake { cause: ConnectError::Rejected, reason } => reason == CROSSED,
            // The listener has dropped a call whose request was late, because this side computed.
            Error::Handshake { cause: ConnectError::Busy | ConnectError::TimedOut, .. } => true,
            Error::Handshake { cause: ConnectError::HungUp, .. } => {
                entry.hang_ups += 1;
                entry.hang_ups < MAX_HANG_UPS
            }
            _ => false,
        }
    }

    /// A peer is connected, or never will be.
    fn settle(
        &mut self,
        worker: &mut Worker<impl IfaceOps>,
        index: usize,
        outcome: Result<(), Error>,
    ) {
        let Some(entry) = self.entry_at(index) else { return };
        let (peer, name) = (entry.peer, entry.name);
        match outcome {
            Ok(()) => _ = self.peers.insert(name, peer),
            Err(_) if !entry.is_known => _ = worker.abort(peer),
            Err(error) => {
                log::warn!(target: "rclink", "cannot connect to the worker at {}: {error}", name.address());
                entry.failure = Some(error);
                worker.fail_peer(peer);
            }
        }
    }

    /// The name of a caller that knows this worker's token.
    fn caller_of(&self, request: &Request) -> Result<Name, &'static str> {
        let (token, name) = request.data().split_first_chunk().ok_or(STRANGER)?;
        self.name.token.is_proved_by(Token(*token)).then_some(()).ok_or(STRANGER)?;
        Name::from_bytes(name)
            .map_err(|_| "the caller's name is of another version; upgrade the older side")
    }

    fn answer(&mut self, worker: &mut Worker<impl IfaceOps>, request: Request) {
        let name = match self.caller_of(&request) {
            Ok(name) => name,
            Err(reason) => return request.reject(reason),
        };
        let known = self.find(worker, &name).filter(|&peer| is_unconnected(worker, peer));
        let peer = match known.and_then(|peer| self.entry(peer)) {
            Some(Entry { attempt: Some(Attempt::Calling(..) | Attempt::Asking(_)), .. })
                if self.name.to_bytes() < name.to_bytes() =>
            {
                return request.reject(CROSSED);
            }
            Some(entry) => entry.peer,
            // A caller whose name has a connected peer has given that one up.
            None => match self.add(worker, name) {
                Ok(peer) => peer,
                Err(error) => return request.reject(&error.to_string()),
            },
        };
        self.give_up(worker, peer.index());
        let line = request.accepted_until(&[], NEVER);
        let attempt = line.and_then(|line| Attempt::answer(line, peer, self.watcher(peer.index())));
        self.advance(worker, peer, attempt);
    }

    /// Answers the requests that have come, and returns whether there were any.
    fn answer_callers(&mut self, worker: &mut Worker<impl IfaceOps>) -> bool {
        let mut answered = 0;
        while answered < BUDGET
            && let Some(request) = self.listener.poll_request()
        {
            self.answer(worker, request.without_further_connection());
            answered += 1;
        }
        answered > 0
    }
}

impl<I: IfaceOps> Connector<I> for Book {
    fn poll(&mut self, worker: &mut Worker<I>) -> bool {
        let mut space = [MaybeUninit::uninit(); BUDGET];
        let ready = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()));
        let ready = ready.map_or(&[][..], |(events, _)| events);
        let (now, mut has_worked) = (SystemClock.now(), false);
        let mut has_callers = self.listener.next_deadline().is_some_and(|due| now >= due);
        for event in ready {
            match { event.data }.u64() {
                LISTENER => has_callers = true,
                index => {
                    self.attend(worker, index as usize);
                    has_worked = true;
                }
            }
        }
        // Callers come before this side's own calls, so that fewer of those cross them.
        has_worked |= has_callers && self.answer_callers(worker);
        self.is_behind = true;
        for _ in 0..BUDGET {
            if let Some(peer) = worker.next_wanted_peer() {
                self.entry_at(peer.index()).into_iter().for_each(|entry| entry.is_wanted = true);
                self.attend(worker, peer.index());
                has_worked = true;
            } else if let Some(&(_, index)) = self.timers.first().filter(|&&(due, _)| now >= due) {
                self.attend(worker, index);
            } else {
                self.is_behind = false;
                break;
            }
        }
        has_worked
    }

    fn cancel(&mut self, worker: &mut Worker<I>, peer: Peer) {
        self.give_up(worker, peer.index());
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor::new(self.epoll.as_raw_fd())
    }

    fn next_deadline(&self) -> Option<Instant> {
        let timer = self.timers.first().map(|&(due, _)| due);
        let own = if self.is_behind { Some(Instant::default()) } else { timer };
        Instant::earliest(own, self.listener.next_deadline())
    }

    fn is_busy(&self) -> bool {
        self.attempts > 0
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }
}
