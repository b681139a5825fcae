//! Accepting the streams that peers open.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use rclink::transport::IfaceOps;
use tokio::task::coop;

use super::{Port, Stream};
use crate::Iface;
use crate::tokio::Worker;

/// Takes the streams that any of a worker's peers open to one [`Port`].
///
/// Dropping it frees the port, and resets the streams that it has not accepted.
pub struct StreamListener<I: IfaceOps = Iface> {
    worker: Worker<I>,
    port: Port,
}

impl<I: IfaceOps> Worker<I> {
    /// Listens for streams on `port`, from present and future peers. A stream that is opened before
    /// this is refused, so call it before peers can connect.
    ///
    /// # Errors
    /// [`AddrInUse`](io::ErrorKind::AddrInUse) if the port has a listener.
    pub fn listen_streams(&self, port: Port) -> io::Result<StreamListener<I>> {
        if !self.streams().lock().listen(port) {
            let message = format!("the worker listens for streams on port {} already", port.0);
            return Err(io::Error::new(io::ErrorKind::AddrInUse, message));
        }
        Ok(StreamListener { worker: self.clone(), port })
    }
}

impl<I: IfaceOps> StreamListener<I> {
    /// Waits for the next stream. If it is dropped, none has been taken.
    ///
    /// # Errors
    /// Only if the worker's runtime has shut down, or all its devices have failed.
    pub async fn accept(&mut self) -> io::Result<Stream<I>> {
        poll_fn(|context| self.poll_accept(context)).await
    }

    /// Polls for the next stream, as [`accept`](Self::accept) waits for it.
    pub fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Stream<I>>> {
        let budget = ready!(coop::poll_proceed(context));
        let mut table = self.worker.streams().lock();
        let next = table.poll_accept(self.port, context.waker()).map(Ok);
        let (peer, id) = ready!(table.unless_stopped(next))?;
        budget.made_progress();
        Poll::Ready(Ok(Stream { worker: self.worker.clone(), peer, id, is_given: true }))
    }

    /// The port that it listens on.
    pub const fn port(&self) -> Port {
        self.port
    }
}

impl<I: IfaceOps> Drop for StreamListener<I> {
    fn drop(&mut self) {
        let peers = self.worker.streams().lock().stop_listening(self.port);
        self.worker.clean_up(|worker| peers.into_iter().for_each(|peer| worker.send_frames(peer)));
    }
}

impl<I: IfaceOps> fmt::Debug for StreamListener<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamListener").field("port", &self.port).finish_non_exhaustive()
    }
}
