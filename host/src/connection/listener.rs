//! Taking clients in, and seeing through the handshakes of those that the program admits.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rclink::{Clock, Instant, Peer, SetupErrorKind};
use rustix::event::epoll::{self, CreateFlags};
use rustix::io::Errno;

use super::door::{BUDGET, DOOR, Door, Ticket};
use super::line::{Line, Side};
use super::{ConnectError, Connectable, Connection, Error, Request};
use crate::SystemClock;

/// How long an admitted client may hold a peer that another is waiting for.
const GRACE: Duration = Duration::from_millis(250);

/// What a [`Listener`] has for the program.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<H = Peer> {
    /// A client asks to connect.
    Request(Request),
    /// An admitted client has connected.
    Connected(Connection<H>),
    /// An admitted client has not, and holds nothing any more.
    Failed(SocketAddr, Error),
}

/// Takes clients in, many at once, without blocking. One that is silent, slow or not a client at
/// all is dropped without a word to the program.
#[derive(Debug)]
#[doc(alias = "ucp_listener_h")]
pub struct Listener {
    epoll: Arc<OwnedFd>,
    door: Arc<Mutex<Door>>,
    address: SocketAddr,
    /// Clients that the program has accepted.
    admitted: BTreeMap<Ticket, Pending>,
    /// The last call used up its budget.
    is_behind: bool,
}

#[derive(Debug)]
struct Pending {
    line: Line,
    due: Option<Instant>,
    /// When it got a peer or an endpoint.
    holds_since: Option<Instant>,
}

/// Listens on the first of the addresses that can be bound. Port 0 takes any that is free.
///
/// # Errors
/// If a name does not resolve, or no address can be bound.
#[doc(alias = "ucp_listener_create")]
pub fn listen(address: impl ToSocketAddrs) -> Result<Listener, Error> {
    let mut failure = Error::io("listening", io::Error::other("there is no address to try"));
    for address in super::wait::resolve(address)? {
        match Listener::bind(address) {
            Ok(listener) => return Ok(listener),
            Err(errno) => failure = Error::io(format_args!("listening on {address}"), errno),
        }
    }
    Err(failure)
}

impl Listener {
    /// The default of [`with_timeout`](Self::with_timeout).
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
    /// The default of [`with_max_pending`](Self::with_max_pending).
    pub const DEFAULT_MAX_PENDING: NonZeroUsize = NonZeroUsize::new(128).unwrap();

    fn bind(address: SocketAddr) -> Result<Self, Errno> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        let limits = (Self::DEFAULT_TIMEOUT, Self::DEFAULT_MAX_PENDING);
        let door = Door::bind(address, epoll.clone(), limits)?;
        let (address, door) = (door.local_addr()?, Arc::new(Mutex::new(door)));
        Ok(Self { epoll, door, address, admitted: BTreeMap::new(), is_behind: false })
    }

    pub(super) fn door(&self) -> MutexGuard<'_, Door> {
        self.door.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the time that a client has to send its request, and again to finish once accepted.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.door().timeout = timeout;
        self
    }

    /// Sets how many clients may owe a request, and how many more may be admitted but unfinished.
    /// One too many evicts the oldest of its kind.
    #[must_use]
    pub fn with_max_pending(self, max_pending: NonZeroUsize) -> Self {
        self.door().max_callers = max_pending;
        self
    }

    /// The address that it listens on, with the port that it got.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The clients that it holds a socket for.
    pub fn pending(&self) -> usize {
        self.door().callers() + self.admitted.len()
    }

    /// Returns the next event, if there is one now. Pass the same `owner` each time. It does not
    /// make progress on `owner`.
    pub fn poll<T: Connectable>(&mut self, owner: &mut T) -> Option<Event<T::Handle>> {
        self.serve(|listener, ticket, now| {
            if listener.admitted.contains_key(&ticket) {
                listener.finish(ticket, owner, now)
            } else {
                listener.hear(ticket, now).map(Event::Request)
            }
        })
    }

    /// As [`poll`](Self::poll), for a program that only ever uses [`Request::accept`], and so
    /// needs no owner here.
    pub fn poll_request(&mut self) -> Option<Request> {
        self.serve(Self::hear)
    }

    /// Accepts `request`, with private `data` for the client. The next polls create its peer or
    /// endpoint, and end in [`Event::Connected`] or [`Event::Failed`].
    ///
    /// # Errors
    /// If `data` is too long, or the system is out of memory. The client is turned away.
    #[doc(alias = "uct_iface_accept")]
    pub fn admit(&mut self, request: Request, data: &[u8]) -> Result<(), Error> {
        self.take_in(request, data).map(drop)
    }

    fn take_in(&mut self, request: Request, data: &[u8]) -> Result<Ticket, Error> {
        let line = request.accepted(data)?;
        let ticket = self.door().watch(&line).map_err(|errno| Error::io("accepting", errno))?;
        let max_pending = self.door().max_callers.get();
        let due = Some(SystemClock.now());
        self.admitted.insert(ticket, Pending { line, due, holds_since: None });
        if let Some(oldest) = self.admitted.values_mut().nth_back(max_pending) {
            oldest.line.handshake.evict();
            oldest.due = due;
        }
        Ok(ticket)
    }

    /// Admits `request`, and takes its handshake as far as it goes.
    pub(super) fn admit_and_answer<T: Connectable>(
        &mut self,
        request: Request,
        owner: &mut T,
    ) -> Result<Option<Event<T::Handle>>, Error> {
        let ticket = self.take_in(request.without_further_connection(), &[])?;
        Ok(self.finish(ticket, owner, SystemClock.now()))
    }

    /// When to poll even if the descriptor is not readable.
    pub fn next_deadline(&self) -> Option<Instant> {
        let own =
            if self.is_behind { Some(SystemClock.now()) } else { self.door().next_deadline() };
        self.admitted.values().map(|client| client.due).fold(own, Instant::earliest)
    }

    /// Stops listening, and frees what unfinished clients hold in `owner`. If it is just dropped,
    /// their peers stay until keepalive finds them dead and the program next takes its events.
    pub fn close(mut self, owner: &mut impl Connectable) {
        self.admitted.values_mut().for_each(|client| client.line.disconnect(owner));
    }

    /// Has `attend` look at each client that may have news, until it returns some.
    fn serve<E>(
        &mut self,
        mut attend: impl FnMut(&mut Self, Ticket, Instant) -> Option<E>,
    ) -> Option<E> {
        let now = SystemClock.now();
        self.is_behind = true;
        for _ in 0..BUDGET {
            let Some(ticket) = self.next_due(now).or_else(|| self.door().next_ticket(now)) else {
                self.is_behind = false;
                break;
            };
            let ticket = if ticket == DOOR { self.door().let_in(now) } else { Some(ticket) };
            if let Some(news) = ticket.and_then(|ticket| attend(self, ticket, now)) {
                return Some(news);
            }
        }
        None
    }

    fn next_due(&self, now: Instant) -> Option<Ticket> {
        let mut clients = self.admitted.iter();
        clients.find(|(_, client)| client.due.is_some_and(|due| now >= due)).map(|(&key, _)| key)
    }

    fn hear(&mut self, ticket: Ticket, now: Instant) -> Option<Request> {
        let mut door = self.door();
        let mut line = door.hear(ticket, now)?;
        line.side = Side::Server(Arc::downgrade(&self.door));
        Some(Request::new(line, door.timeout))
    }

    fn finish<T: Connectable>(
        &mut self,
        ticket: Ticket,
        owner: &mut T,
        now: Instant,
    ) -> Option<Event<T::Handle>> {
        if let Err(ConnectError::Setup(error)) =
            self.admitted.get_mut(&ticket)?.line.handshake.reserve(owner)
            && error.kind() == SetupErrorKind::Exhausted
        {
            self.make_room(ticket, owner, now);
        }
        let client = self.admitted.get_mut(&ticket)?;
        let Some(outcome) = client.line.poll(owner, now).transpose() else {
            client.due = client.line.next_deadline(now);
            client.holds_since =
                client.line.handshake.has_end().then(|| client.holds_since.unwrap_or(now));
            return None;
        };
        let line = self.admitted.remove(&ticket)?.line;
        self.door().unwatch(&line);
        Some(match outcome {
            Ok(handle) => Event::Connected(Connection::new(handle, line)),
            Err(error) => Event::Failed(line.remote, error),
        })
    }

    /// Takes the peer of the unfinished client that has had one longest. If that has not had its
    /// time yet, the newcomer is told to call again.
    fn make_room(&mut self, newcomer: Ticket, owner: &mut impl Connectable, now: Instant) {
        let holders = self.admitted.values_mut().filter_map(|one| Some((one.holds_since?, one)));
        let Some((since, holder)) = holders.min_by_key(|(since, _)| *since) else { return };
        if now >= since + GRACE {
            holder.line.handshake.evict();
            // This frees its peer. Its own turn reports the failure.
            let _ = holder.line.poll(owner, now);
            (holder.due, holder.holds_since) = (Some(now), None);
        } else if let Some(newcomer) = self.admitted.get_mut(&newcomer) {
            newcomer.line.handshake.evict();
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
