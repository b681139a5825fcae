//! A listening socket, and the callers that have not said what they want.
//!
//! A listener shares it with the handshakes that it has begun, because any of them may be the one
//! that is polled when a [further connection](super::further) comes.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use rclink::handshake::Handshake;
use rclink::{Clock, Instant};
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, sockopt};

use super::further::{self, Purpose};
use super::line::{Line, SOCKET_FLAGS, Side, socket_for};
use super::token::Token;
use crate::SystemClock;
use crate::descriptor::Socket;

/// Sockets that one call attends to, so that a flood cannot keep the program from its worker.
pub const BUDGET: usize = 64;
/// How long the door stays shut when the process has run out of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// A client's place in the order of arrival, and its name in epoll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// The listening socket's.
pub const DOOR: Ticket = Ticket(0);

/// Where a handshake finds its further connection.
pub type Mailbox = Mutex<Option<OwnedFd>>;

#[derive(Debug)]
struct Caller {
    line: Line,
    due: Option<Instant>,
    /// Nothing has come from it yet.
    is_silent: bool,
}

#[derive(Debug)]
pub struct Door {
    /// It has the listening socket, the callers and the listener's admitted clients.
    epoll: Arc<OwnedFd>,
    socket: Socket<OwnedFd>,
    /// The time that a caller has to send its request.
    pub timeout: Duration,
    pub max_callers: NonZeroUsize,
    callers: BTreeMap<Ticket, Caller>,
    last_ticket: Ticket,
    reopens: Option<Instant>,
    /// Why the call at the head of the queue could not be taken.
    pub obstacle: Option<Errno>,
    /// The handshakes whose clients may make a further connection.
    expected: Vec<(Token, Weak<Mailbox>)>,
}

impl Door {
    pub fn bind(
        address: SocketAddr,
        epoll: Arc<OwnedFd>,
        (timeout, max_callers): (Duration, NonZeroUsize),
    ) -> Result<Self, Errno> {
        let socket = socket_for(address)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        epoll::add(&epoll, &socket, EventData::new_u64(DOOR.0), EventFlags::IN)?;
        Ok(Self {
            epoll,
            socket: Socket::new(socket),
            timeout,
            max_callers,
            callers: BTreeMap::new(),
            last_ticket: DOOR,
            reopens: None,
            obstacle: None,
            expected: Vec::new(),
        })
    }

    /// Runs `action` on a door, unless its listener has gone.
    pub fn with<R>(door: &Weak<Mutex<Self>>, action: impl FnOnce(&mut Self) -> R) -> Option<R> {
        Some(action(&mut door.upgrade()?.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn local_addr(&self) -> Result<SocketAddr, Errno> {
        net::getsockname(&self.socket)?.try_into()
    }

    pub fn callers(&self) -> usize {
        self.callers.len()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.callers.values().map(|caller| caller.due).fold(self.reopens, Instant::earliest)
    }

    /// A caller whose deadline has come, or else any socket that is ready. The kernel hands out the
    /// sockets that stay ready in turn.
    pub fn next_ticket(&mut self, now: Instant) -> Option<Ticket> {
        if self.reopens.take_if(|reopens| now >= *reopens).is_some() {
            self.set_interest(EventFlags::IN);
        }
        let is_due = |caller: &Caller| caller.due.is_some_and(|due| now >= due);
        if let Some((&ticket, _)) = self.callers.iter().find(|(_, caller)| is_due(caller)) {
            return Some(ticket);
        }
        let mut space = [MaybeUninit::uninit()];
        let (events, _) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default())).ok()?;
        events.first().map(|event| Ticket({ event.data }.u64()))
    }

    /// Takes the next call, and gives its ticket.
    pub fn let_in(&mut self, now: Instant) -> Option<Ticket> {
        self.obstacle = None;
        let (socket, remote) = match net::acceptfrom_with(&self.socket, SOCKET_FLAGS) {
            Ok((socket, remote)) => (socket, remote?.try_into().ok()?),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return None,
            Err(Errno::MFILE | Errno::NFILE) if self.evict_caller() => return None,
            // The call stays in the queue, and would keep the descriptor readable.
            Err(errno) => {
                self.set_interest(EventFlags::empty());
                self.reopens = Some(now + PAUSE);
                self.obstacle = Some(errno);
                return None;
            }
        };
        if self.callers.len() >= self.max_callers.get() {
            self.evict_caller();
        }
        let handshake = Handshake::server(now + self.timeout);
        let line = Line::new(socket, remote, handshake, Side::Server(Weak::new()));
        let ticket = self.watch(&line).ok()?;
        self.callers.insert(ticket, Caller { line, due: Some(now), is_silent: true });
        Some(ticket)
    }

    /// Returns whether there was one.
    fn evict_caller(&mut self) -> bool {
        let Some((_, Caller { mut line, .. })) = self.callers.pop_first() else { return false };
        self.unwatch(&line);
        line.handshake.evict();
        line.write();
        true
    }

    /// Gives a caller's line once its request has come.
    pub fn hear(&mut self, ticket: Ticket, now: Instant) -> Option<Line> {
        self.take_if_join(ticket);
        let caller = self.callers.get_mut(&ticket)?;
        let is_overdue = caller.line.next_deadline(now).is_some_and(|due| now >= due);
        // What comes on a silent one from now on may be a JOIN, which the handshake must not read.
        let is_requested =
            if caller.is_silent && !is_overdue { Ok(false) } else { caller.line.poll_request(now) };
        if let Ok(false) = is_requested {
            caller.due = caller.line.next_deadline(now);
            return None;
        }
        let line = self.callers.remove(&ticket)?.line;
        self.unwatch(&line);
        is_requested.ok().map(|_| line)
    }

    /// Gives the token with which a further connection gets into `mailbox`.
    pub fn expect(&mut self, mailbox: &Arc<Mailbox>) -> Option<Token> {
        self.expected.retain(|(_, mailbox)| mailbox.strong_count() > 0);
        let token = Token::random().ok()?;
        self.expected.push((token, Arc::downgrade(mailbox)));
        Some(token)
    }

    /// Delivers the further connections that have come. Other callers are left for the listener.
    pub fn take_joins(&mut self) {
        let now = SystemClock.now();
        // More would evict callers whose requests only the listener can hear.
        let room = self.max_callers.get().saturating_sub(self.callers.len());
        (0..room.min(BUDGET)).map_while(|_| self.let_in(now)).for_each(drop);
        let silent = self.callers.iter().filter(|(_, caller)| caller.is_silent);
        for ticket in Vec::from_iter(silent.map(|(&ticket, _)| ticket)) {
            self.take_if_join(ticket);
        }
    }

    /// Delivers a caller that is a further connection, or hangs up if its token is wrong.
    fn take_if_join(&mut self, ticket: Ticket) {
        let Some(caller) = self.callers.get_mut(&ticket).filter(|caller| caller.is_silent) else {
            return;
        };
        let guess = match further::purpose_of(&caller.line.stream) {
            Purpose::Unknown => return,
            Purpose::Handshake => return caller.is_silent = false,
            Purpose::Join(guess) => guess,
        };
        let Some(Caller { mut line, .. }) = self.callers.remove(&ticket) else { return };
        self.unwatch(&line);
        let is_proved = |(token, _): &(Token, _)| guess.is_some_and(|it| token.is_proved_by(it));
        if let Some(index) = self.expected.iter().position(is_proved)
            && let Some(mailbox) = self.expected.swap_remove(index).1.upgrade()
            && let Ok(socket) = line.stream.try_clone()
        {
            // The lock is taken first, since the handshake may end as soon as the client has heard.
            let mut mailbox = mailbox.lock().unwrap_or_else(PoisonError::into_inner);
            if further::confirm(&socket) {
                line.stream.disown();
                *mailbox = Some(socket.into());
            }
        }
    }

    pub fn watch(&mut self, line: &Line) -> Result<Ticket, Errno> {
        self.last_ticket.0 += 1;
        let name = EventData::new_u64(self.last_ticket.0);
        epoll::add(&self.epoll, &line.stream, name, EventFlags::IN).map(|()| self.last_ticket)
    }

    /// Closing the socket would not do, since a forked child or the TCP device may hold it too.
    pub fn unwatch(&self, line: &Line) {
        let _ = epoll::delete(&self.epoll, &line.stream);
    }

    fn set_interest(&self, interest: EventFlags) {
        // It fails only for a socket that is not in the set.
        let _ = epoll::modify(&self.epoll, &self.socket, EventData::new_u64(DOOR.0), interest);
    }
}
