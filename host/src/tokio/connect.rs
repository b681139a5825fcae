//! [Connecting by host and port](crate::connection), without blocking the runtime.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;
use std::{fmt, io};

use rclink::transport::IfaceOps;
use rclink::{Clock, Instant, Peer};
use tokio::net::{ToSocketAddrs, lookup_host};
use tokio::task::yield_now;

use super::Worker;
use super::alarm::Alarm;
use crate::connection::{self, ConnectError, Connecting, Connection, Error, Event, Request};
use crate::{Iface, SystemClock};

/// # Connecting
impl<I: IfaceOps> Worker<I> {
    /// Connects to the worker that listens at `address`. Looking a name up does not count against
    /// `timeout`. If it fails or is dropped, nothing is left in the worker.
    ///
    /// # Errors
    /// If the name does not resolve, nothing listens there, or the handshake fails or times out.
    pub async fn connect(
        &self,
        address: impl ToSocketAddrs,
        timeout: Duration,
    ) -> Result<Peer, Error> {
        let connecting = Connecting::start(&resolve(address).await?, &[], timeout)?;
        Ok(self.establish(connecting.without_further_connection()).await?.handle())
    }

    /// Sees through a connection that the program has started, with private data, say. If it fails
    /// or is dropped, nothing is left in the worker.
    ///
    /// # Errors
    /// As for [`Connecting::poll`].
    pub fn establish(
        &self,
        connecting: Connecting,
    ) -> impl Future<Output = Result<Connection, Error>> {
        // Out here, so that it also cancels for a future that is never polled.
        let mut attempt = Attempt { worker: self, connecting: Some(connecting) };
        async move {
            let attempt = &mut attempt;
            let connecting = attempt.connecting.as_mut().ok_or(ConnectError::OutOfTurn)?;
            let mut alarm = Alarm::new([connecting.as_fd()]).map_err(cannot_wait)?;
            loop {
                if let Some(connection) = self.with(|worker| connecting.poll(worker))? {
                    return Ok(connection);
                }
                pause(&mut alarm, connecting.next_deadline()).await?;
            }
        }
    }

    /// Listens on the first of the addresses that can be bound. Port 0 takes any that is free.
    ///
    /// # Errors
    /// If a name does not resolve, or no address can be bound.
    pub async fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener<I>, Error> {
        Listener::new(self, connection::listen(&resolve(address).await?[..])?)
    }
}

struct Attempt<'a, I: IfaceOps> {
    worker: &'a Worker<I>,
    connecting: Option<Connecting>,
}

/// Cancelling one that is over does nothing.
impl<I: IfaceOps> Drop for Attempt<'_, I> {
    fn drop(&mut self) {
        if let Some(connecting) = self.connecting.take() {
            self.worker.clean_up(|worker| connecting.cancel(worker));
        }
    }
}

/// A [`connection::Listener`] for a [`Worker`]. Its clients' handshakes advance while one of its
/// futures is awaited, and dropping a future loses none of them.
pub struct Listener<I: IfaceOps = Iface> {
    worker: Worker<I>,
    /// Taken only on drop.
    inner: Option<connection::Listener>,
    address: SocketAddr,
    alarm: Alarm,
}

impl<I: IfaceOps> Listener<I> {
    /// Takes clients for `worker` from a listener that the program has set up.
    ///
    /// # Errors
    /// Outside a runtime, or if the process has no descriptor to spare.
    pub fn new(worker: &Worker<I>, listener: connection::Listener) -> Result<Self, Error> {
        let alarm = Alarm::new([listener.as_fd()]).map_err(cannot_wait)?;
        let (worker, address) = (worker.clone(), listener.local_addr());
        Ok(Self { worker, inner: Some(listener), address, alarm })
    }

    /// The address that it listens on, with the port that it got.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Admits every client that asks, and gives the first to connect. One that fails is told why
    /// and passed over, even if that is because the worker has no peer left.
    ///
    /// # Errors
    /// Only if the runtime is shutting down.
    pub async fn accept(&mut self) -> Result<Peer, Error> {
        loop {
            match self.next_event().await? {
                Event::Connected(connection) => return Ok(connection.handle()),
                Event::Request(request) => {
                    _ = self.admit(request.without_further_connection(), &[])
                }
                Event::Failed(..) => {}
            }
        }
    }

    /// Waits for the next event, for a program that decides whom to [`admit`](Self::admit).
    ///
    /// # Errors
    /// Only if the runtime is shutting down.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        let inner = self.inner.as_mut().ok_or(ConnectError::OutOfTurn)?;
        loop {
            // A flood of clients must not keep the thread from its other tasks.
            tokio::task::coop::consume_budget().await;
            if let Some(event) = self.worker.with(|worker| inner.poll(worker)) {
                return Ok(event);
            }
            pause(&mut self.alarm, inner.next_deadline()).await?;
        }
    }

    /// As [`connection::Listener::admit`].
    pub fn admit(&mut self, request: Request, data: &[u8]) -> Result<(), Error> {
        self.inner.as_mut().ok_or(ConnectError::OutOfTurn)?.admit(request, data)
    }
}

impl<I: IfaceOps> Drop for Listener<I> {
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            self.worker.clean_up(|worker| inner.close(worker));
        }
    }
}

impl<I: IfaceOps> fmt::Debug for Listener<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}

async fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>, Error> {
    let found = lookup_host(address).await;
    Ok(found.map_err(|error| Error::Io { step: "resolving the address".into(), error })?.collect())
}

/// It yields even if the wait is over at once.
async fn pause(alarm: &mut Alarm, deadline: Option<Instant>) -> Result<(), Error> {
    yield_now().await;
    poll_fn(|context| alarm.poll(context, deadline, || SystemClock.now()))
        .await
        .map_err(cannot_wait)
}

fn cannot_wait(error: io::Error) -> Error {
    Error::Io { step: "waiting for a socket".into(), error }
}
