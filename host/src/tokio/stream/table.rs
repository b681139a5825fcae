//! All the streams and listeners of a worker, to which the worker hands its frames.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use rclink::task::{Multiplexer, PostFrame};
use rclink::{Error, Peer};

use super::Port;
use super::channel::{Half, Waiter};
use super::failure::Failure;
use super::frame::{self, Frame, Kind, Parsed, Reason, StreamId};
use super::inbox::Spares;
use super::limits::MAX_BACKLOG;
use super::session::{Session, VIOLATION};

/// A handle to a worker's [`Table`].
///
/// The worker locks this while its own lock is held. So nothing may use the worker while it has
/// this locked, unless it has locked the worker first.
#[derive(Clone, Debug, Default)]
pub struct Streams(Arc<Mutex<Table>>);

#[derive(Debug, Default)]
pub struct Table {
    sessions: HashMap<Peer, Session>,
    listeners: HashMap<Port, Backlog>,
    spares: Spares,
    /// Why nothing makes progress any more, once that is so.
    stopped: Option<Error>,
}

/// The streams that a listener has yet to accept.
#[derive(Debug, Default)]
struct Backlog {
    streams: VecDeque<(Peer, StreamId)>,
    acceptor: Waiter,
}

impl Streams {
    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        // Only a waker can panic under the lock.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a driver that is ending: from now on, whatever would wait gives `error`.
    pub fn stop(&self, error: Error) {
        let mut table = self.lock();
        table.stopped.get_or_insert(error);
        table.sessions.values_mut().for_each(Session::wake_all);
        table.listeners.values_mut().for_each(|backlog| backlog.acceptor.wake());
    }
}

impl Table {
    /// The session of a peer that has not ended, or that has a stream left.
    pub fn session(&mut self, peer: Peer) -> &mut Session {
        self.sessions.entry(peer).or_default()
    }

    pub fn session_and_spares(&mut self, peer: Peer) -> (&mut Session, &mut Spares) {
        (self.sessions.entry(peer).or_default(), &mut self.spares)
    }

    /// Turns a wait into an error if nothing would end it.
    pub fn unless_stopped<T>(&self, poll: Poll<Result<T, Failure>>) -> Poll<Result<T, Failure>> {
        match (poll, self.stopped) {
            (Poll::Pending, Some(error)) => Poll::Ready(Err(error.into())),
            (poll, _) => poll,
        }
    }

    /// Runs `action` on a peer's session, and forgets that if nothing is left of it.
    pub fn tidy_after(&mut self, peer: Peer, action: impl FnOnce(&mut Session)) {
        let Some(session) = self.sessions.get_mut(&peer) else { return };
        action(session);
        if session.is_over() {
            self.sessions.remove(&peer);
        }
    }

    /// Returns whether the port was free.
    pub fn listen(&mut self, port: Port) -> bool {
        let was_free = !self.listeners.contains_key(&port);
        self.listeners.entry(port).or_default();
        was_free
    }

    /// Frees a port, resets the streams that waited there, and gives their peers.
    pub fn stop_listening(&mut self, port: Port) -> Vec<Peer> {
        let backlog = self.listeners.remove(&port).unwrap_or_default();
        for &(peer, id) in &backlog.streams {
            self.tidy_after(peer, |session| session.abandon(id));
        }
        backlog.streams.into_iter().map(|(peer, _)| peer).collect()
    }

    /// Gives the next stream, passing over those that have failed with nothing to read.
    pub fn poll_accept(&mut self, port: Port, waker: &Waker) -> Poll<(Peer, StreamId)> {
        loop {
            let backlog = self.listeners.entry(port).or_default();
            let Some((peer, id)) = backlog.streams.pop_front() else {
                return backlog.acceptor.wait(waker);
            };
            let channel = self.session(peer).channel(id);
            if !matches!(channel.reading, Half::Failed(_)) || !channel.inbox.is_empty() {
                return Poll::Ready((peer, id));
            }
            self.tidy_after(peer, |session| session.abandon(id));
        }
    }

    fn on_open(&mut self, source: Peer, id: StreamId, port: Port) -> Result<(), Error> {
        let backlog = self.listeners.get_mut(&port);
        let listener = match &backlog {
            None => Err(Reason::NoListener),
            Some(backlog) if backlog.streams.len() == MAX_BACKLOG => Err(Reason::Busy),
            Some(_) => Ok(()),
        };
        let is_new = self.sessions.entry(source).or_default().on_open(id, listener)?;
        if let Some(backlog) = backlog.filter(|_| is_new) {
            backlog.streams.push_back((source, id));
            backlog.acceptor.wake();
        }
        Ok(())
    }
}

impl Multiplexer for Streams {
    fn on_frame(&mut self, source: Peer, bytes: &[u8]) -> Result<bool, Error> {
        let mut table = self.lock();
        match frame::parse(bytes).ok_or(VIOLATION)? {
            Parsed::Frame(Frame { stream, kind: Kind::Open(port) }, _) => {
                table.on_open(source, stream, port)?;
            }
            Parsed::Frame(frame, payload) => {
                let (session, spares) = table.session_and_spares(source);
                session.on_frame(frame, payload, spares)?;
            }
            Parsed::Foreign => table.session(source).on_foreign_frame()?,
            Parsed::Notice(version) => table.session(source).on_notice(version),
        }
        Ok(table.session(source).has_queued())
    }

    fn send_next(&mut self, peer: Peer, post: PostFrame<'_>) -> Result<bool, Error> {
        let mut table = self.lock();
        let Some(session) = table.sessions.get_mut(&peer) else {
            // The worker owed this answer from before it had streams.
            return post([&[], &[]]).map(|()| false);
        };
        session.send_next(post)?;
        Ok(session.has_queued())
    }

    fn on_peer_ended(&mut self, peer: Peer, error: Error) {
        self.lock().tidy_after(peer, |session| session.on_peer_ended(error));
    }
}
