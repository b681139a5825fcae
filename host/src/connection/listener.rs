//! A listening socket, and the clients that have not finished their handshakes.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rclink::handshake::Handshake;
use rclink::{Clock, Instant, Peer, SetupErrorKind};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, sockopt};

use super::line::{Line, SOCKET_FLAGS, socket_for};
use super::{ConnectError, Connectable, Connection, Error, Request};
use crate::SystemClock;
use crate::descriptor::Socket;

/// Sockets that one call attends to, so that a flood cannot keep the program from its worker.
const BUDGET: usize = 64;
/// How long the door stays shut when the process has run out of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// How long an admitted client may hold a peer that another is waiting for.
const GRACE: Duration = Duration::from_millis(250);

/// A client's place in the order of arrival, and its name in epoll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket(u64);

/// The listening socket's.
const DOOR: Ticket = Ticket(0);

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
    epoll: OwnedFd,
    door: Socket<OwnedFd>,
    address: SocketAddr,
    timeout: Duration,
    max_pending: NonZeroUsize,
    /// Clients whose request has not come.
    callers: BTreeMap<Ticket, Pending>,
    /// Clients that the program has accepted.
    admitted: BTreeMap<Ticket, Pending>,
    last_ticket: Ticket,
    reopens: Option<Instant>,
    /// Why the call at the head of the queue could not be taken.
    pub(super) obstacle: Option<Errno>,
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
        let (door, epoll) = (socket_for(address)?, epoll::create(CreateFlags::CLOEXEC)?);
        sockopt::set_socket_reuseaddr(&door, true)?;
        net::bind(&door, &address)?;
        net::listen(&door, i32::MAX)?;
        epoll::add(&epoll, &door, EventData::new_u64(DOOR.0), EventFlags::IN)?;
        Ok(Self {
            address: net::getsockname(&door)?.try_into()?,
            epoll,
            door: Socket::new(door),
            timeout: Self::DEFAULT_TIMEOUT,
            max_pending: Self::DEFAULT_MAX_PENDING,
            callers: BTreeMap::new(),
            admitted: BTreeMap::new(),
            last_ticket: DOOR,
            reopens: None,
            obstacle: None,
            is_behind: false,
        })
    }

    /// Sets the time that a client has to send its request, and again to finish once accepted.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how many clients may owe a request, and how many more may be admitted but unfinished.
    /// One too many evicts the oldest of its kind.
    #[must_use]
    pub fn with_max_pending(self, max_pending: NonZeroUsize) -> Self {
        Self { max_pending, ..self }
    }

    /// The address that it listens on, with the port that it got.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The clients that it holds a socket for.
    pub fn pending(&self) -> usize {
        self.callers.len() + self.admitted.len()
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
        let line = request.accepted(data)?;
        let ticket = self.watch(&line).map_err(|errno| Error::io("accepting", errno))?;
        let due = Some(SystemClock.now());
        self.admitted.insert(ticket, Pending { line, due, holds_since: None });
        if let Some(oldest) = self.admitted.values_mut().nth_back(self.max_pending.get()) {
            oldest.line.handshake.evict();
            oldest.due = due;
        }
        Ok(())
    }

    /// Admits `request`, and takes its handshake as far as it goes.
    pub(super) fn admit_and_answer<T: Connectable>(
        &mut self,
        request: Request,
        owner: &mut T,
    ) -> Result<Option<Event<T::Handle>>, Error> {
        self.admit(request, &[])?;
        Ok(self.finish(self.last_ticket, owner, SystemClock.now()))
    }

    /// When to poll even if the descriptor is not readable.
    pub fn next_deadline(&self) -> Option<Instant> {
        let clients = self.callers.values().chain(self.admitted.values());
        let own = if self.is_behind { Some(SystemClock.now()) } else { self.reopens };
        clients.map(|client| client.due).fold(own, Instant::earliest)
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
        if self.reopens.take_if(|reopens| now >= *reopens).is_some() {
            self.set_door(EventFlags::IN);
        }
        self.is_behind = true;
        for _ in 0..BUDGET {
            let Some(ticket) = self.next_due(now).or_else(|| self.next_ready()) else {
                self.is_behind = false;
                break;
            };
            let ticket = if ticket == DOOR { self.let_in(now) } else { Some(ticket) };
            if let Some(news) = ticket.and_then(|ticket| attend(self, ticket, now)) {
                return Some(news);
            }
        }
        None
    }

    fn next_due(&self, now: Instant) -> Option<Ticket> {
        let mut clients = self.admitted.iter().chain(&self.callers);
        clients.find(|(_, client)| client.due.is_some_and(|due| now >= due)).map(|(&key, _)| key)
    }

    /// The kernel hands out the sockets that stay ready in turn.
    fn next_ready(&self) -> Option<Ticket> {
        let mut space = [MaybeUninit::uninit()];
        let (events, _) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default())).ok()?;
        events.first().map(|event| Ticket({ event.data }.u64()))
    }

    fn let_in(&mut self, now: Instant) -> Option<Ticket> {
        self.obstacle = None;
        let (socket, remote) = match net::acceptfrom_with(&self.door, SOCKET_FLAGS) {
            Ok((socket, remote)) => (socket, remote?.try_into().ok()?),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return None,
            Err(Errno::MFILE | Errno::NFILE) if self.evict_caller() => return None,
            // The call stays in the queue, and would keep the descriptor readable.
            Err(errno) => {
                self.set_door(EventFlags::empty());
                (self.reopens, self.obstacle) = (Some(now + PAUSE), Some(errno));
                return None;
            }
        };
        if self.callers.len() >= self.max_pending.get() {
            self.evict_caller();
        }
        let line = Line::new(socket, remote, Handshake::server(now + self.timeout));
        let ticket = self.watch(&line).ok()?;
        self.callers.insert(ticket, Pending { line, due: Some(now), holds_since: None });
        Some(ticket)
    }

    /// Returns whether there was one.
    fn evict_caller(&mut self) -> bool {
        let Some((_, oldest)) = self.callers.pop_first() else { return false };
        let mut line = self.unwatch(oldest);
        line.handshake.evict();
        line.write();
        true
    }

    fn hear(&mut self, ticket: Ticket, now: Instant) -> Option<Request> {
        let caller = self.callers.get_mut(&ticket)?;
        let is_requested = caller.line.poll_request(now);
        if let Ok(false) = is_requested {
            caller.due = caller.line.next_deadline(now);
            return None;
        }
        let line = self.callers.remove(&ticket).map(|caller| self.unwatch(caller))?;
        is_requested.ok().map(|_| Request::new(line, self.timeout))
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
        let line = self.admitted.remove(&ticket).map(|client| self.unwatch(client))?;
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

    fn watch(&mut self, line: &Line) -> Result<Ticket, Errno> {
        self.last_ticket.0 += 1;
        let name = EventData::new_u64(self.last_ticket.0);
        epoll::add(&self.epoll, &line.stream, name, EventFlags::IN).map(|()| self.last_ticket)
    }

    /// Closing the socket would not do, since a forked child may hold it too.
    fn unwatch(&self, client: Pending) -> Line {
        let _ = epoll::delete(&self.epoll, &client.line.stream);
        client.line
    }

    fn set_door(&self, interest: EventFlags) {
        // It fails only for a socket that is not in the set.
        let _ = epoll::modify(&self.epoll, &self.door, EventData::new_u64(DOOR.0), interest);
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
