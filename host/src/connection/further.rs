//! The further connection for the TCP device, when both programs keep the handshake's own.
//!
//! ```text
//! client                                      server
//!                    < accept, and a token    both sides have chosen TCP
//! calls the listener again     JOIN, token >
//!                                   < JOIN
//!                  notify, on the first one >
//! ```
//!
//! The token is all zeros if the server's program does not keep its socket. The client does not call
//! if its own program does not. If the call fails, as it may behind a load balancer, the device takes
//! the handshake's socket after all.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::line::{is_connected, socket_for};
use super::token::Token;

/// No handshake starts with this byte.
const JOIN: u8 = b'J';
const JOIN_LEN: usize = 1 + Token::LEN;
const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);

/// What a new connection to a listener is for.
pub enum Purpose {
    /// Nothing has come on it yet.
    Unknown,
    /// Whatever has come is for a handshake to judge.
    Handshake,
    /// A client sends its JOIN in one segment, so a shorter one has no token.
    Join(Option<Token>),
}

/// Looks at the first bytes of a connection, and takes them if they are a JOIN.
pub fn purpose_of(socket: impl AsFd) -> Purpose {
    let mut bytes = [0; JOIN_LEN];
    match net::recv(&socket, &mut bytes, RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN | Errno::INTR) => Purpose::Unknown,
        Ok((1.., _)) if bytes[0] == JOIN => {
            let taken = net::recv(&socket, &mut bytes, RecvFlags::DONTWAIT);
            let [_, token @ ..] = bytes;
            Purpose::Join(taken.is_ok_and(|(len, _)| len == JOIN_LEN).then_some(Token(token)))
        }
        _ => Purpose::Handshake,
    }
}

/// Tells the client that its JOIN has been taken, and returns whether that went.
pub fn confirm(socket: impl AsFd) -> bool {
    net::send(socket, &[JOIN], SEND_FLAGS).is_ok()
}

/// The client's further connection in the making.
#[derive(Debug)]
pub struct Call {
    socket: OwnedFd,
    to: SocketAddr,
    /// The token, until it has been sent.
    token: Option<Token>,
}

impl Call {
    pub fn start(to: SocketAddr, token: Token) -> Result<Self, Errno> {
        Ok(Self { socket: socket_for(to)?, to, token: Some(token) })
    }

    /// Goes as far as it can, and returns whether the server has confirmed it.
    pub fn poll(&mut self) -> Result<bool, Errno> {
        if let Some(token) = self.token {
            if !is_connected(&self.socket, self.to)? {
                return Ok(false);
            }
            let mut join = [JOIN; JOIN_LEN];
            join[1..].copy_from_slice(&token.0);
            net::send(&self.socket, &join, SEND_FLAGS)?;
            self.token = None;
        }
        let mut answer = [0];
        match net::recv(&self.socket, &mut answer, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(false),
            Ok((1, _)) if answer == [JOIN] => Ok(true),
            _ => Err(Errno::CONNREFUSED),
        }
    }

    pub fn into_socket(self) -> OwnedFd {
        self.socket
    }
}
