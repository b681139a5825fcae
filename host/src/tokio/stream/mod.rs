//! Byte streams, any number of which share the connection to a peer.
//!
//! They travel as the worker's *frames*, which it hands to the `table` as they arrive. That has a
//! `session` for each peer, which has a `channel` for each stream.

mod channel;
mod failure;
mod frame;
mod gather;
mod inbox;
mod limits;
mod listener;
mod session;
mod table;

use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use rclink::Peer;
use rclink::transport::IfaceOps;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use self::failure::Failure;
use self::frame::StreamId;
use self::inbox::Spares;
pub use self::listener::StreamListener;
use self::session::Session;
pub use self::table::Streams;
use super::Worker;
use crate::Iface;

/// What a worker listens for streams on. Each worker has its own, which are not TCP's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port(pub u16);

/// An ordered, reliable stream of bytes to and from a peer, which is used as a `TcpStream` is.
///
/// `shutdown` ends the writing, and leaves the reading open. Dropping it ends both: what has been
/// written is still delivered, and the other side's writes fail as
/// [`BrokenPipe`](io::ErrorKind::BrokenPipe). A read gives the end of the stream only if the other
/// side has shut it down or dropped it. If the peer ends before that, it gives an error.
///
/// It keeps its worker running.
///
/// ```
/// use rclink::Config;
/// use rclink_host::tokio::{Port, Worker};
/// use rclink_host::{Backend, connect_workers, open_worker};
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
/// let mut client = open_worker([Backend::Shm], &Config::new())?;
/// let mut server = open_worker([Backend::Shm], &Config::new())?;
/// let (to_server, _) = connect_workers(&mut client, &mut server)?;
/// let (client, server) = (Worker::new(client)?, Worker::new(server)?);
///
/// let mut listener = server.listen_streams(Port(80))?;
/// let mut stream = client.open_stream(to_server, Port(80)).await?;
/// stream.write_all(b"hello").await?;
/// stream.shutdown().await?;
///
/// let mut text = String::new();
/// listener.accept().await?.read_to_string(&mut text).await?;
/// assert_eq!(text, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Stream<I: IfaceOps = Iface> {
    worker: Worker<I>,
    peer: Peer,
    id: StreamId,
    /// The program has got it. One that is dropped before that is reset, and does not end cleanly.
    is_given: bool,
}

/// # Streams
impl<I: IfaceOps> Worker<I> {
    /// Opens a stream to the [listener](Self::listen_streams) on a peer's `port`. As on TCP, it is
    /// open once it waits to be accepted. If this is dropped, the stream is given up.
    ///
    /// # Errors
    /// [`ConnectionRefused`](io::ErrorKind::ConnectionRefused) if nothing listens there or the peer
    /// has too many streams, and [`QuotaExceeded`](io::ErrorKind::QuotaExceeded) if this side has.
    /// For a peer that is not connected or has ended, the inner error is the [`rclink::Error`].
    pub async fn open_stream(&self, peer: Peer, port: Port) -> io::Result<Stream<I>> {
        let id = self.with(|worker| {
            worker.check_usable(peer)?;
            let id = self.streams().lock().session(peer).open(port)?;
            worker.send_frames(peer);
            Ok::<_, Failure>(id)
        })?;
        let mut stream = Stream { worker: self.clone(), peer, id, is_given: false };
        let is_open = |session: &mut Session, _: &mut Spares, waker: &Waker| {
            session.channel(id).poll_open(waker)
        };
        poll_fn(|context| stream.poll_session(context, is_open)).await?;
        stream.is_given = true;
        Ok(stream)
    }
}

impl<I: IfaceOps> Stream<I> {
    /// The peer at its other end.
    pub const fn peer(&self) -> Peer {
        self.peer
    }

    /// Polls the peer's session, and has any frames sent that this has queued. Unless there are
    /// some, it does not lock the worker.
    fn poll_session(
        &self,
        context: &mut Context<'_>,
        poll: impl FnOnce(&mut Session, &mut Spares, &Waker) -> Poll<Result<(), Failure>>,
    ) -> Poll<io::Result<()>> {
        let budget = ready!(coop::poll_proceed(context));
        let mut table = self.worker.streams().lock();
        let (session, spares) = table.session_and_spares(self.peer);
        // Whoever has queued an earlier frame sees to the whole queue.
        let had_queued = session.has_queued();
        let polled = poll(session, spares, context.waker());
        let must_send = !had_queued && session.has_queued();
        let polled = table.unless_stopped(polled);
        drop(table);
        if must_send {
            self.worker.with_frames(self.peer, |worker| worker.send_frames(self.peer));
        }
        ready!(polled)?;
        budget.made_progress();
        Poll::Ready(Ok(()))
    }

    fn poll_send(
        &self,
        worker: &mut rclink::Worker<I>,
        waker: &Waker,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize, Failure>> {
        let mut table = self.worker.streams().lock();
        let session = table.session(self.peer);
        let max_frame = match worker.max_frame(self.peer) {
            Ok(max_frame) => max_frame,
            // The stream knows why it has failed, even when its peer's handle is stale.
            Err(error) => {
                let failure = session.channel(self.id).write_failure().unwrap_or(error.into());
                return Poll::Ready(Err(failure));
            }
        };
        let post = &mut |parts: [&[u8]; 2]| worker.try_send_frame(self.peer, parts);
        let written = session.poll_write(self.id, waker, slices, max_frame, post);
        let must_send = session.has_queued();
        let written = table.unless_stopped(written);
        drop(table);
        if must_send {
            worker.send_frames(self.peer);
        }
        written
    }
}

impl<I: IfaceOps> AsyncRead for Stream<I> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_session(context, |session, spares, waker| {
            session.poll_read(self.id, waker, into, spares)
        })
    }
}

/// What is written is sent with no flush. A flush waits until the transport has taken it all.
impl<I: IfaceOps> AsyncWrite for Stream<I> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let budget = ready!(coop::poll_proceed(context));
        let written = self
            .worker
            .with_frames(self.peer, |worker| self.poll_send(worker, context.waker(), slices));
        let written = ready!(written)?;
        budget.made_progress();
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_session(context, |session, _, waker| session.channel(self.id).poll_flush(waker))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_session(context, |session, _, waker| session.poll_shutdown(self.id, waker))
    }
}

impl<I: IfaceOps> Drop for Stream<I> {
    fn drop(&mut self) {
        let peer = self.peer;
        self.worker.streams().lock().tidy_after(peer, |session| match self.is_given {
            true => session.close(self.id),
            false => session.abandon(self.id),
        });
        self.worker.clean_up(move |worker| worker.send_frames(peer));
    }
}

impl<I: IfaceOps> fmt::Debug for Stream<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("peer", &self.peer).field("id", &self.id).finish()
    }
}
