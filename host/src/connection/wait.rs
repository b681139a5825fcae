//! The blocking forms, which keep a worker going and sleep when it is idle.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rclink::transport::IfaceOps;
use rclink::{Clock, Instant, Peer, Worker};

use super::{ConnectError, Connecting, Connection, Error, Event, Listener};
use crate::sleep::await_readable;
use crate::{SystemClock, sleep_worker};

/// How often a worker that cannot sleep gets to make progress.
const NAP: Duration = Duration::from_millis(1);
/// Calls of `progress` between looks at the sockets, while the worker is busy.
const STRIDE: usize = 64;

/// Connects `worker` to the one that listens at `address`. A name is looked up first, and that
/// alone neither makes progress nor counts against `timeout`.
///
/// # Errors
/// If the name does not resolve, nothing listens there, or the handshake fails or times out.
/// Nothing is left in the worker.
#[doc(alias = "ucp_ep_create")]
pub fn connect(
    worker: &mut Worker<impl IfaceOps>,
    address: impl ToSocketAddrs,
    timeout: Duration,
) -> Result<Peer, Error> {
    let connecting = Connecting::start(&resolve(address)?, &[], timeout)?;
    Ok(connecting.without_further_connection().wait(worker)?.handle())
}

impl Connecting {
    /// Polls, and makes progress on `worker`, until it is over.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll).
    pub fn wait(mut self, worker: &mut Worker<impl IfaceOps>) -> Result<Connection, Error> {
        loop {
            if let Some(connection) = self.poll(worker)? {
                return Ok(connection);
            }
            work_or_sleep(worker, self.as_fd(), self.next_deadline());
        }
    }
}

impl Listener {
    /// Admits every client that asks, and returns the first to connect. Others go on in the next
    /// call.
    ///
    /// # Errors
    /// Nothing that a client does ends the wait. When the time is up: [`ConnectError::TimedOut`],
    /// or why this side last had to turn one away, such as having no peer or descriptor left.
    pub fn accept(
        &mut self,
        worker: &mut Worker<impl IfaceOps>,
        timeout: Duration,
    ) -> Result<Peer, Error> {
        let deadline = SystemClock.now() + timeout;
        let mut failure = ConnectError::TimedOut.into();
        loop {
            let mut event = self.wait(worker, deadline.since(SystemClock.now()));
            if let Some(Event::Request(request)) = event {
                // The client's time runs from now, so it is answered even if this call's is up.
                event = self
                    .admit_and_answer(request, worker)
                    .map_err(|error| failure = error)
                    .ok()
                    .flatten();
            }
            match event {
                Some(Event::Connected(connection)) => return Ok(connection.handle()),
                Some(Event::Failed(_, error)) => {
                    if let Some(ConnectError::Setup(_)) = error.cause() {
                        failure = error;
                    }
                }
                _ => {}
            }
            if SystemClock.now() >= deadline {
                return Err(self
                    .door()
                    .obstacle
                    .map_or(failure, |errno| Error::io("accepting", errno)));
            }
        }
    }

    /// Polls, and makes progress on `worker`, until there is an event or `timeout` has passed.
    pub fn wait(&mut self, worker: &mut Worker<impl IfaceOps>, timeout: Duration) -> Option<Event> {
        let deadline = SystemClock.now() + timeout;
        // A flood of clients brings an event at every call, and must not keep the worker waiting.
        worker.progress();
        loop {
            let event = self.poll(worker);
            if event.is_some() || SystemClock.now() >= deadline {
                return event;
            }
            let until = Instant::earliest(self.next_deadline(), Some(deadline));
            work_or_sleep(worker, self.as_fd(), until);
        }
    }
}

pub(super) fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>, Error> {
    let found = address.to_socket_addrs();
    Ok(found.map_err(|error| Error::io("resolving the address", error))?.collect())
}

fn work_or_sleep(
    worker: &mut Worker<impl IfaceOps>,
    other: BorrowedFd<'_>,
    until: Option<Instant>,
) {
    if (0..STRIDE).all(|_| worker.progress() > 0) {
        return;
    }
    let timeout = until.map_or(Duration::MAX, |until| until.since(SystemClock.now()));
    if sleep_worker(worker, &[other], timeout).is_err() {
        let _ = await_readable([other].iter(), timeout.min(NAP));
    }
}
