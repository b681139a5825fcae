//! A handshake and the socket that carries it, which the TCP device may take over.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use rclink::Instant;
use rclink::handshake::{Handshake, Stage};
use rclink_tcp::Offer;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::door::{Door, Mailbox};
use super::further::Call;
use super::token::Token;
use super::{ConnectError, Connectable, Error};
use crate::descriptor::Socket;

pub const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// All that a side sends fits any socket's buffer, so only a shortage of memory holds it up.
const RESEND: Duration = Duration::from_millis(10);
/// How often a side looks for the [further connection](super::further), which takes a round trip or two.
const FURTHER_PERIOD: Duration = Duration::from_millis(1);

pub fn socket_for(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None)
}

/// The first call starts to connect a socket, and later ones say how that went.
pub fn is_connected(socket: impl AsFd, to: SocketAddr) -> Result<bool, Errno> {
    match net::connect(socket, &to) {
        Err(Errno::INPROGRESS | Errno::ALREADY | Errno::INTR) => Ok(false),
        Ok(()) | Err(Errno::ISCONN) => Ok(true),
        Err(errno) => Err(errno),
    }
}

/// Which side this is, and whether its program may want the socket for itself.
#[derive(Debug)]
pub enum Side {
    Client {
        keeps_socket: bool,
    },
    /// It has the door through which a further connection would come, if it keeps its socket.
    Server(Weak<Mutex<Door>>),
}

/// What carries the connection's data.
#[derive(Debug)]
enum Carrier {
    /// The devices have not been chosen.
    Undecided,
    /// A device that needs no socket.
    Other,
    /// The server has sent this much of its token, or the client has received it.
    Token(Token, usize),
    /// The client is making the further connection.
    Calling(Call),
    /// TCP: on the further connection if that is in the mailbox by the end, and otherwise on this one.
    Tcp,
    /// The device has the handshake's socket.
    Taken,
}

#[derive(Debug)]
pub struct Line {
    pub stream: Socket<TcpStream>,
    pub remote: SocketAddr,
    pub handshake: Box<Handshake>,
    pub side: Side,
    carrier: Carrier,
    further: Arc<Mailbox>,
}

impl Line {
    pub fn new(socket: OwnedFd, remote: SocketAddr, handshake: Handshake, side: Side) -> Self {
        let stream = Socket::new(TcpStream::from(socket));
        // Without it the handshake is only slower.
        let _ = stream.set_nodelay(true);
        let (handshake, carrier) = (Box::new(handshake), Carrier::Undecided);
        Self { stream, remote, handshake, side, carrier, further: Arc::default() }
    }

    /// Takes the handshake as far as it goes without waiting.
    pub fn poll<T: Connectable>(
        &mut self,
        owner: &mut T,
        now: Instant,
    ) -> Result<Option<T::Handle>, Error> {
        let mut stage = Ok(Stage::Pending);
        while let Ok(Stage::Pending) = stage {
            let has_moved = self.arrange_carrier() | self.read();
            // A failure to create the end shows again in the poll.
            let _ = self.handshake.reserve(owner);
            self.promise_socket(owner);
            stage = self.handshake.poll(owner, now);
            let has_chosen = self.note_choice(owner);
            if !self.write() && !has_moved && !has_chosen {
                break;
            }
        }
        match stage.map_err(|cause| self.failure(cause))? {
            Stage::Connected(handle) => self.hand_over(owner, handle).map(|()| Some(handle)),
            _ => Ok(None),
        }
    }

    /// Returns whether the end has a device that wants a socket.
    fn promise_socket<T: Connectable>(&self, owner: &mut T) -> bool {
        self.handshake.end::<T>().is_some_and(|end| owner.offer_socket(end, &mut Offer::Promise))
    }

    /// Returns whether this side has just connected its end, which leaves only the chosen devices.
    fn note_choice(&mut self, owner: &mut impl Connectable) -> bool {
        if !matches!(self.carrier, Carrier::Undecided) || !self.handshake.has_chosen() {
            return false;
        }
        self.carrier = match &self.side {
            _ if !self.promise_socket(owner) => Carrier::Other,
            Side::Client { .. } => Carrier::Token(Token::default(), 0),
            Side::Server(door) => {
                let token = Door::with(door, |door| door.expect(&self.further)).flatten();
                Carrier::Token(token.unwrap_or_default(), 0)
            }
        };
        true
    }

    /// Moves the token and the further connection along, and returns whether they got anywhere.
    fn arrange_carrier(&mut self) -> bool {
        self.carrier = match (std::mem::replace(&mut self.carrier, Carrier::Tcp), &self.side) {
            (Carrier::Token(token, Token::LEN), Side::Client { keeps_socket: true })
                if token != Token::default() =>
            {
                Call::start(self.remote, token).map_or(Carrier::Tcp, Carrier::Calling)
            }
            (Carrier::Token(_, Token::LEN), _) => Carrier::Tcp,
            (Carrier::Token(mut token, done), side) => {
                let moved = match side {
                    Side::Client { .. } => self.receive(&mut token.0[done..]),
                    Side::Server(_) if self.handshake.has_output() => Some(0),
                    Side::Server(_) => Some(self.send(&token.0[done..])),
                };
                // If the stream has ended, the handshake finds that next.
                self.carrier = moved.map_or(Carrier::Tcp, |len| Carrier::Token(token, done + len));
                return moved != Some(0);
            }
            (Carrier::Calling(mut call), _) => match call.poll() {
                // The server sends something meanwhile only if it gives up.
                Ok(false) if !self.has_input() => {
                    self.carrier = Carrier::Calling(call);
                    return false;
                }
                Ok(true) => {
                    *self.further.lock().unwrap_or_else(PoisonError::into_inner) =
                        Some(call.into_socket());
                    Carrier::Tcp
                }
                _ => Carrier::Tcp,
            },
            (carrier, side) => {
                if let (Carrier::Tcp, Side::Server(door)) = (&carrier, side) {
                    // The program may not poll the listener until this handshake is over.
                    Door::with(door, Door::take_joins);
                }
                self.carrier = carrier;
                return false;
            }
        };
        true
    }

    /// Gives the TCP device its socket, if that was chosen.
    fn hand_over<T: Connectable>(&mut self, owner: &mut T, handle: T::Handle) -> Result<(), Error> {
        if !matches!(self.carrier, Carrier::Tcp) {
            return Ok(());
        }
        let further = self.further.lock().unwrap_or_else(PoisonError::into_inner).take();
        let socket = match further {
            Some(socket) => socket,
            None => {
                let copy = self.stream.try_clone().inspect_err(|_| self.disconnect(owner));
                let copy = copy.map_err(|error| Error::io("connecting over TCP", error))?;
                self.stream.disown();
                self.handshake.release();
                self.carrier = Carrier::Taken;
                copy.into()
            }
        };
        // An end that has failed meanwhile wants none, and the socket then closes.
        owner.offer_socket(handle, &mut Offer::Socket(Some(socket)));
        if let Some(choice) = owner.choice(handle).filter(|choice| choice.is_fallback()) {
            log::warn!(target: "rclink", "falling back to TCP for {}: {choice}", self.remote);
        }
        Ok(())
    }

    /// Whether the TCP device runs over the socket.
    pub const fn is_taken(&self) -> bool {
        matches!(self.carrier, Carrier::Taken)
    }

    /// Returns whether the request has come.
    pub fn poll_request(&mut self, now: Instant) -> Result<bool, Error> {
        self.read();
        self.write();
        let is_requested = self.handshake.poll_request(now);
        self.write();
        is_requested.map_err(|cause| self.failure(cause))
    }

    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let pause = match (&self.carrier, &self.side) {
            (Carrier::Calling(_), _) => Some(FURTHER_PERIOD),
            (Carrier::Token(..), Side::Client { .. }) => None,
            (Carrier::Token(..), Side::Server(_)) => Some(RESEND),
            (Carrier::Tcp, Side::Server(door)) if door.strong_count() > 0 => Some(FURTHER_PERIOD),
            _ => self.handshake.has_output().then_some(RESEND),
        };
        Instant::earliest(self.handshake.next_deadline(), pause.map(|pause| now + pause))
    }

    /// Whether the client's handshake waits for the token or the further connection.
    const fn is_suspended(&self) -> bool {
        matches!(self.side, Side::Client { .. })
            && matches!(self.carrier, Carrier::Token(..) | Carrier::Calling(_))
            && self.handshake.has_chosen()
    }

    fn has_input(&self) -> bool {
        let peeked = net::recv(&self.stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        !matches!(peeked, Err(Errno::AGAIN | Errno::INTR))
    }

    /// Gives how many bytes came, or `None` at the end of the stream.
    fn receive(&self, into: &mut [u8]) -> Option<usize> {
        match net::recv(&self.stream, into, RecvFlags::DONTWAIT) {
            Ok((len @ 1.., _)) => Some(len),
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            _ => None,
        }
    }

    fn send(&self, bytes: &[u8]) -> usize {
        send(&self.stream, bytes)
    }

    /// Reads no further than the handshake goes, and returns whether there was news.
    pub fn read(&mut self) -> bool {
        let (mut block, mut has_news) = ([0; 512], false);
        while let wanted @ 1.. = self.handshake.wanted().min(block.len())
            && !self.is_suspended()
        {
            match self.receive(&mut block[..wanted]) {
                Some(0) => break,
                Some(len) => _ = self.handshake.feed(&block[..len]),
                None => self.handshake.hang_up(),
            }
            has_news = true;
        }
        has_news
    }

    /// Returns whether any bytes went.
    pub fn write(&mut self) -> bool {
        if !self.stream.is_ours() || self.is_suspended() {
            return false;
        }
        let mut sent = 0;
        self.handshake.drain(|bytes| {
            sent = send(&self.stream, bytes);
            sent
        });
        sent > 0
    }

    /// Removes this side's end, and tells the other side.
    pub fn disconnect(&mut self, owner: &mut impl Connectable) {
        self.handshake.disconnect(owner);
        self.write();
    }

    fn failure(&self, cause: ConnectError) -> Error {
        Error::Handshake { cause, reason: self.handshake.reason().to_owned() }
    }
}

/// Gives how many bytes went.
fn send(socket: impl AsFd, bytes: &[u8]) -> usize {
    match net::send(socket, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
        Ok(len) => len,
        Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
        // Reading finds that the stream has broken, after any last words that it brought.
        Err(_) => bytes.len(),
    }
}
