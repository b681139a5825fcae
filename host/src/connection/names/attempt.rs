//! One handshake of a named peer. It has no time limit, since either side may compute for minutes.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rclink::handshake::{ConnectError, Connectable, Handshake};
use rclink::transport::IfaceOps;
use rclink::{Instant, Peer, Worker};
use rclink_tcp::Offer;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, sockopt};

use crate::connection::Error;
use crate::connection::line::{Line, Side, is_connected, socket_for};

pub const NEVER: Instant = Instant::from_nanos(u64::MAX);

/// TCP's own probes find a host that has gone in mid-handshake: after this long a silence, and then
/// this many probes at that interval.
const KEEPALIVE: (Duration, u32) = (Duration::from_secs(2), 4);

#[derive(Debug)]
pub enum Attempt {
    /// TCP is connecting, for a request with this private data.
    Calling(OwnedFd, SocketAddr, Vec<u8>),
    Asking(Line),
    Answering(Line),
}

/// The set in which an attempt's socket is watched, and its name there.
#[derive(Clone, Copy)]
pub struct Watcher<'a>(pub BorrowedFd<'a>, pub EventData);

impl Attempt {
    pub fn call(to: SocketAddr, data: Vec<u8>, watcher: Watcher<'_>) -> Result<Self, Error> {
        let socket = socket_for(to).map_err(|errno| unconnected(to, errno))?;
        Self::Calling(socket, to, data).watched(watcher, EventFlags::OUT)
    }

    /// Answers a request that has been accepted.
    pub fn answer(mut line: Line, peer: Peer, watcher: Watcher<'_>) -> Result<Self, Error> {
        line.handshake.for_peer(peer);
        Self::Answering(line).watched(watcher, EventFlags::IN)
    }

    fn watched(self, Watcher(set, name): Watcher<'_>, interest: EventFlags) -> Result<Self, Error> {
        let (silence, probes) = KEEPALIVE;
        let socket = self.as_fd();
        sockopt::set_tcp_keepidle(socket, silence)
            .and_then(|()| sockopt::set_tcp_keepintvl(socket, silence))
            .and_then(|()| sockopt::set_tcp_keepcnt(socket, probes))
            .and_then(|()| sockopt::set_socket_keepalive(socket, true))
            .and_then(|()| epoll::add(set, socket, name, interest))
            .map_err(|errno| Error::io("watching a socket", errno))?;
        Ok(self)
    }

    /// Goes as far as it can. It gives itself back unless the peer is connected or it has failed.
    pub fn poll(
        self,
        worker: &mut Worker<impl IfaceOps>,
        peer: Peer,
        watcher: Watcher<'_>,
        now: Instant,
    ) -> Result<Option<Self>, Error> {
        let Watcher(set, name) = watcher;
        let mut this = match self {
            Self::Calling(socket, to, data) => match is_connected(&socket, to) {
                Ok(false) => return Ok(Some(Self::Calling(socket, to, data))),
                Ok(true) => {
                    // It fails only for a socket that is not in the set.
                    let _ = epoll::modify(set, &socket, name, EventFlags::IN);
                    let mut handshake = Handshake::client(&data, NEVER)?;
                    handshake.for_peer(peer);
                    Self::Asking(Line::new(
                        socket,
                        to,
                        handshake,
                        Side::Client { keeps_socket: false },
                    ))
                }
                Err(errno) => {
                    let _ = epoll::delete(set, &socket);
                    return Err(unconnected(to, errno));
                }
            },
            talking => talking,
        };
        let (Self::Asking(line) | Self::Answering(line)) = &mut this else { return Ok(Some(this)) };
        let outcome = line.poll(worker, now);
        if let Ok(None) = outcome {
            return Ok(Some(this));
        }
        if outcome.is_ok() && line.is_taken() {
            // The device keeps watch from now on, by the worker's own settings.
            let _ = sockopt::set_socket_keepalive(&line.stream, false);
        }
        let _ = epoll::delete(set, &line.stream);
        outcome.map(|_| None)
    }

    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        match self {
            Self::Calling(..) => None,
            Self::Asking(line) | Self::Answering(line) => {
                line.next_deadline(now).filter(|&due| due != NEVER)
            }
        }
    }

    /// Gives up, and tells the other side. The peer stays.
    pub fn cancel(mut self, worker: &mut Worker<impl IfaceOps>, Watcher(set, _): Watcher<'_>) {
        let _ = epoll::delete(set, &self);
        if let Self::Asking(line) | Self::Answering(line) = &mut self {
            line.disconnect(worker);
        }
    }
}

impl AsFd for Attempt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Calling(socket, ..) => socket.as_fd(),
            Self::Asking(line) | Self::Answering(line) => line.stream.as_fd(),
        }
    }
}

/// Connects a peer to itself, so that what is sent to it comes from it.
pub fn join_to_itself(worker: &mut Worker<impl IfaceOps>, peer: Peer) -> Result<(), Error> {
    worker.open_lazy_peer(peer).map_err(ConnectError::from)?;
    worker.offer_socket(peer, &mut Offer::Promise);
    let address = worker.address(peer).map_err(|_| ConnectError::Disconnected)?;
    worker.connect(peer, &address).map_err(ConnectError::from)?;
    if worker.offer_socket(peer, &mut Offer::Promise) {
        let socket = looped_socket().map_err(|errno| Error::io("connecting to itself", errno))?;
        worker.offer_socket(peer, &mut Offer::Socket(Some(socket)));
    }
    worker.release_lazy_peer(peer);
    Ok(())
}

/// A TCP socket that is connected to itself. It takes no listener: TCP treats it as two calls that
/// have crossed, and the device's first write waits for that to be over.
fn looped_socket() -> Result<OwnedFd, Errno> {
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let socket = socket_for(any_port)?;
    net::bind(&socket, &any_port)?;
    is_connected(&socket, net::getsockname(&socket)?.try_into()?).map(|_| socket)
}

fn unconnected(to: SocketAddr, errno: Errno) -> Error {
    Error::io(format_args!("connecting to {to}"), errno)
}
