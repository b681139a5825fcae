//! A client's request, until the program has decided.

use std::net::SocketAddr;
use std::sync::Weak;
use std::time::Duration;

use rclink::{Clock, Instant};

use super::line::{Line, Side};
use super::{Connecting, Error, Kind};
use crate::SystemClock;

/// A client that asks to connect. It holds a socket, and nothing of any worker.
///
/// [`Listener::admit`](super::Listener::admit) accepts it. Dropping it rejects it.
#[derive(Debug)]
#[doc(alias = "ucp_conn_request_h")]
pub struct Request {
    /// Taken only by a method that consumes the request.
    line: Option<Line>,
    remote: SocketAddr,
    /// The time that the client has for its next step.
    timeout: Duration,
}

impl Request {
    pub(super) fn new(line: Line, timeout: Duration) -> Self {
        Self { remote: line.remote, line: Some(line), timeout }
    }

    /// The client's private data.
    pub fn data(&self) -> &[u8] {
        self.line.as_ref().map_or(&[], |line| line.handshake.data())
    }

    /// Whether the client is a worker or an iface, or `None` if it is something newer.
    pub fn kind(&self) -> Option<Kind> {
        self.line.as_ref()?.handshake.kind()
    }

    /// The client's end of the socket.
    pub fn remote_addr(&self) -> SocketAddr {
        self.remote
    }

    /// Turns the client away, with up to [`MAX_DATA`](super::MAX_DATA) bytes of `reason`.
    #[doc(alias = "ucp_listener_reject", alias = "uct_iface_reject")]
    pub fn reject(mut self, reason: &str) {
        self.turn_away(reason);
    }

    /// Accepts it apart from its listener, with private `data`: for another thread's worker, say.
    ///
    /// # Errors
    /// If `data` is too long, or the process has no descriptor to spare.
    pub fn accept(self, data: &[u8]) -> Result<Connecting, Error> {
        Connecting::answering(self.accepted(data)?)
    }

    /// For a server that will drop the [`Connection`](super::Connection), so that the TCP device can
    /// take its socket.
    pub(crate) fn without_further_connection(mut self) -> Self {
        self.line.iter_mut().for_each(|line| line.side = Side::Server(Weak::new()));
        self
    }

    pub(super) fn accepted(self, data: &[u8]) -> Result<Line, Error> {
        let deadline = SystemClock.now() + self.timeout;
        self.accepted_until(data, deadline)
    }

    pub(super) fn accepted_until(mut self, data: &[u8], deadline: Instant) -> Result<Line, Error> {
        self.line.as_mut().map(|line| line.handshake.accept(data, deadline)).transpose()?;
        self.line.take().ok_or(super::ConnectError::OutOfTurn.into())
    }

    fn turn_away(&mut self, reason: &str) {
        if let Some(mut line) = self.line.take() {
            line.handshake.reject(reason);
            line.write();
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.turn_away("");
    }
}
