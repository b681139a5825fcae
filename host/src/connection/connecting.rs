//! One connection in the making.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{io, mem};

use rclink::handshake::Handshake;
use rclink::{Clock, Instant};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use super::line::{Line, Side, is_connected, socket_for};
use super::{ConnectError, Connectable, Connection, Error};
use crate::SystemClock;

/// How long a client that was crowded out waits before it calls again.
const BACK_OFF: Duration = Duration::from_millis(20);
const UNUSED: EventData = EventData::new_u64(0);

/// A connection in the making, which never blocks.
///
/// It may hold a peer or an endpoint, so [`cancel`](Self::cancel) one that is given up before
/// [`poll`](Self::poll) has returned a connection or an error.
#[derive(Debug)]
#[must_use = "nothing happens unless it is polled"]
pub struct Connecting {
    /// One descriptor to wait on for reading, however many sockets are tried.
    epoll: OwnedFd,
    phase: Phase,
    /// The addresses that have not failed, with the next to try last.
    addresses: Vec<SocketAddr>,
    data: Vec<u8>,
    /// The program gets the [`Connection`], and may use its socket.
    keeps_socket: bool,
    deadline: Instant,
    next_poll: Option<Instant>,
}

#[derive(Debug)]
enum Phase {
    /// Until this time.
    Resting(Instant),
    /// TCP is connecting, and has until this time.
    Calling(OwnedFd, SocketAddr, Instant),
    Talking(Line),
    Over,
}

impl Connecting {
    /// Starts to connect to the first of `addresses` that answers, with private `data` for the
    /// server's program. `timeout` covers everything, and the addresses share it.
    ///
    /// # Errors
    /// If there is no address, `data` is too long, or the process has no descriptor to spare.
    #[doc(alias = "uct_ep_connect")]
    pub fn start(addresses: &[SocketAddr], data: &[u8], timeout: Duration) -> Result<Self, Error> {
        let now = SystemClock.now();
        Handshake::client(data, now)?;
        if addresses.is_empty() {
            return Err(Error::io("connecting", io::Error::other("there is no address to try")));
        }
        let addresses = addresses.iter().rev().copied().collect();
        let (data, deadline) = (data.to_vec(), now + timeout);
        Ok(Self { addresses, data, deadline, ..Self::new(Phase::Resting(now))? })
    }

    /// For a caller that will drop the [`Connection`], so that the TCP device can take its socket.
    pub(crate) fn without_further_connection(self) -> Self {
        Self { keeps_socket: false, ..self }
    }

    pub(super) fn answering(line: Line) -> Result<Self, Error> {
        let idle = Self::new(Phase::Over)?;
        epoll::add(&idle.epoll, &line.stream, UNUSED, EventFlags::IN)
            .map_err(|errno| Error::io("accepting", errno))?;
        Ok(Self { phase: Phase::Talking(line), ..idle })
    }

    fn new(phase: Phase) -> Result<Self, Error> {
        let epoll = epoll::create(CreateFlags::CLOEXEC);
        let (epoll, now) =
            (epoll.map_err(|errno| Error::io("connecting", errno))?, SystemClock.now());
        let (addresses, data) = Default::default();
        Ok(Self {
            epoll,
            phase,
            addresses,
            data,
            keeps_socket: true,
            deadline: now,
            next_poll: Some(now),
        })
    }

    /// Goes as far as it can without waiting, with the same `owner` each time. It does not make
    /// progress on `owner`.
    ///
    /// # Errors
    /// The attempt is over, and has left nothing in `owner`.
    pub fn poll<T: Connectable>(
        &mut self,
        owner: &mut T,
    ) -> Result<Option<Connection<T::Handle>>, Error> {
        let now = SystemClock.now();
        self.next_poll = None;
        while self.next_poll.is_none() {
            self.phase = match mem::replace(&mut self.phase, Phase::Over) {
                Phase::Resting(until) if now < until => self.pause(Phase::Resting(until), until),
                Phase::Resting(_) => self.call(now)?,
                Phase::Calling(socket, to, until) => self.await_answer(socket, to, until, now)?,
                Phase::Talking(mut line) => match line.poll(owner, now) {
                    Ok(None) => {
                        let until = line.next_deadline(now).unwrap_or(self.deadline);
                        self.pause(Phase::Talking(line), until)
                    }
                    Ok(Some(handle)) => {
                        let _ = epoll::delete(&self.epoll, &line.stream);
                        return Ok(Some(Connection::new(handle, line)));
                    }
                    Err(error) => {
                        let _ = epoll::delete(&self.epoll, &line.stream);
                        let is_crowded = error.cause() == Some(ConnectError::Busy);
                        if !is_crowded || now + BACK_OFF >= self.deadline {
                            return Err(error);
                        }
                        self.addresses.push(line.remote);
                        Phase::Resting(now + BACK_OFF)
                    }
                },
                Phase::Over => return Err(ConnectError::OutOfTurn.into()),
            };
        }
        Ok(None)
    }

    /// When to poll even if the descriptor is not readable.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_poll
    }

    /// Gives up, and frees what it holds in `owner`.
    pub fn cancel(mut self, owner: &mut impl Connectable) {
        if let Phase::Talking(line) = &mut self.phase {
            line.disconnect(owner);
        }
    }

    fn pause(&mut self, phase: Phase, until: Instant) -> Phase {
        self.next_poll = Some(until);
        phase
    }

    fn call(&mut self, now: Instant) -> Result<Phase, Error> {
        let share = self.deadline.since(now) / self.addresses.len().max(1) as u32;
        let to = self.addresses.pop().ok_or(ConnectError::OutOfTurn)?;
        let socket = socket_for(to).and_then(|socket| {
            epoll::add(&self.epoll, &socket, UNUSED, EventFlags::OUT).map(|()| socket)
        });
        match socket {
            Ok(socket) => Ok(Phase::Calling(socket, to, now + share)),
            Err(errno) => self.try_next(to, errno, now),
        }
    }

    fn await_answer(
        &mut self,
        socket: OwnedFd,
        to: SocketAddr,
        until: Instant,
        now: Instant,
    ) -> Result<Phase, Error> {
        let answered = match is_connected(&socket, to) {
            Ok(false) if now < until => {
                return Ok(self.pause(Phase::Calling(socket, to, until), until));
            }
            Ok(false) => Err(Errno::TIMEDOUT),
            Ok(true) => epoll::modify(&self.epoll, &socket, UNUSED, EventFlags::IN),
            Err(errno) => Err(errno),
        };
        if let Err(errno) = answered {
            let _ = epoll::delete(&self.epoll, &socket);
            return self.try_next(to, errno, now);
        }
        let handshake = Handshake::client(&self.data, self.deadline)?;
        let side = Side::Client { keeps_socket: self.keeps_socket };
        Ok(Phase::Talking(Line::new(socket, to, handshake, side)))
    }

    fn try_next(&self, failed: SocketAddr, errno: Errno, now: Instant) -> Result<Phase, Error> {
        if self.addresses.is_empty() {
            return Err(Error::io(format_args!("connecting to {failed}"), errno));
        }
        Ok(Phase::Resting(now))
    }
}

impl AsFd for Connecting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
