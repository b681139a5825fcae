//! A handshake and the socket that carries it.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rclink::Instant;
use rclink::handshake::{Handshake, Stage};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::{ConnectError, Connectable, Error};
use crate::descriptor::Socket;

pub const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// All that a side sends fits any socket's buffer, so only a shortage of memory holds it up.
const RESEND: Duration = Duration::from_millis(10);

pub fn socket_for(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None)
}

#[derive(Debug)]
pub struct Line {
    pub stream: Socket<TcpStream>,
    pub remote: SocketAddr,
    pub handshake: Box<Handshake>,
}

impl Line {
    pub fn new(socket: OwnedFd, remote: SocketAddr, handshake: Handshake) -> Self {
        let stream = Socket::new(TcpStream::from(socket));
        // Without it the handshake is only slower.
        let _ = stream.set_nodelay(true);
        Self { stream, remote, handshake: Box::new(handshake) }
    }

    /// Takes the handshake as far as it goes without waiting.
    pub fn poll<T: Connectable>(
        &mut self,
        owner: &mut T,
        now: Instant,
    ) -> Result<Option<T::Handle>, Error> {
        let mut stage = Ok(Stage::Pending);
        while let Ok(Stage::Pending) = stage {
            let has_read = self.read();
            stage = self.handshake.poll(owner, now);
            if !self.write() && !has_read {
                break;
            }
        }
        match stage.map_err(|cause| self.failure(cause))? {
            Stage::Connected(handle) => Ok(Some(handle)),
            _ => Ok(None),
        }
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
        let resend = self.handshake.has_output().then(|| now + RESEND);
        Instant::earliest(self.handshake.next_deadline(), resend)
    }

    /// Reads no further than the handshake goes, and returns whether there was news.
    pub fn read(&mut self) -> bool {
        let (mut block, mut has_news) = ([0; 512], false);
        while let wanted @ 1.. = self.handshake.wanted().min(block.len()) {
            match net::recv(&self.stream, &mut block[..wanted], RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => _ = self.handshake.feed(&block[..len]),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                _ => self.handshake.hang_up(),
            }
            has_news = true;
        }
        has_news
    }

    /// Returns whether any bytes went.
    pub fn write(&mut self) -> bool {
        if !self.stream.is_ours() {
            return false;
        }
        let mut sent = 0;
        self.handshake.drain(|bytes| {
            sent = match net::send(&self.stream, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
                Ok(len) => len,
                Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
                // Reading finds that the stream has broken, after any last words that it brought.
                Err(_) => bytes.len(),
            };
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
