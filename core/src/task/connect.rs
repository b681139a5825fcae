//! The [handshake](crate::handshake), over any asynchronous stream of bytes.

use core::future::poll_fn;
use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use super::future::{Procedure, Step};
use super::state::{State, Waiters};
use super::wait_queue::WaitQueue;
use super::{Lock, SharedWorker};
use crate::handshake::{ConnectError, Handshake, Stage};
use crate::ops::IfaceOps;
use crate::worker::Holding;
use crate::{Error, Instant, Peer, Worker};

/// A reliable stream, such as a TCP socket or a serial line. Each method gives how many bytes it
/// moved, and 0 only if the stream has ended or broken.
pub trait ByteStream {
    /// Reads into the start of `into`, which is not empty.
    fn poll_read(&mut self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<usize>;

    /// Sends the start of `bytes`, which is not empty. No flush follows.
    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<usize>;
}

/// # Connecting
///
/// The driver keeps their time, so they need no timer. One that fails or is dropped leaves nothing
/// in the worker. Their errors are those of [`Handshake::poll`].
impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    /// Connects to the worker that accepts at the other end of `stream`.
    pub async fn connect_over(
        &self,
        stream: &mut impl ByteStream,
        timeout: Duration,
    ) -> Result<Peer, ConnectError> {
        self.connect_on(Polled(stream), timeout).await
    }

    /// Accepts the worker that connects from the other end of `stream`.
    pub async fn accept_over(
        &self,
        stream: &mut impl ByteStream,
        timeout: Duration,
    ) -> Result<Peer, ConnectError> {
        self.accept_on(Polled(stream), timeout).await
    }

    /// Runs a handshake of the program's own, for its private data or to reject a client, until it
    /// is no longer [`Stage::Pending`]. It reads nothing beyond the handshake.
    pub async fn shake_hands(
        &self,
        handshake: &mut Handshake,
        stream: &mut impl ByteStream,
    ) -> Result<Stage<Peer>, ConnectError> {
        self.shake_hands_on(handshake, &mut Polled(stream)).await
    }

    pub(super) async fn connect_on(
        &self,
        mut stream: impl Exchange,
        timeout: Duration,
    ) -> Result<Peer, ConnectError> {
        let mut handshake = Handshake::client(&[], self.inspect(Worker::now) + timeout)?;
        let stage = self.shake_hands_on(&mut handshake, &mut stream).await?;
        if let Stage::Connected(peer) = stage { Ok(peer) } else { Err(ConnectError::OutOfTurn) }
    }

    pub(super) async fn accept_on(
        &self,
        mut stream: impl Exchange,
        timeout: Duration,
    ) -> Result<Peer, ConnectError> {
        let deadline = self.inspect(Worker::now) + timeout;
        let mut handshake = Handshake::server(deadline);
        loop {
            match self.shake_hands_on(&mut handshake, &mut stream).await? {
                Stage::Connected(peer) => return Ok(peer),
                _ => handshake.accept(&[], deadline)?,
            }
        }
    }

    pub(super) async fn shake_hands_on(
        &self,
        handshake: &mut Handshake,
        stream: &mut impl Exchange,
    ) -> Result<Stage<Peer>, ConnectError> {
        let mut attempt = Attempt::new(self, handshake);
        loop {
            if let Poll::Ready(outcome) = attempt.advance() {
                return outcome;
            }
            let mut alarm = pin!(attempt.alarm());
            let mut exchange = pin!(stream.exchange(attempt.handshake));
            let news = poll_fn(|context| match exchange.as_mut().poll(context) {
                Poll::Ready(()) => Poll::Ready(Ok(())),
                Poll::Pending => alarm.as_mut().poll(context),
            });
            news.await.map_err(|_| ConnectError::Disconnected)?;
        }
    }
}

/// Either kind of stream, as a handshake uses it.
pub(super) trait Exchange {
    /// Ends when some of the handshake's bytes have moved, or the stream has ended.
    async fn exchange(&mut self, handshake: &mut Handshake);
}

struct Polled<'a, S>(&'a mut S);

impl<S: ByteStream> Exchange for Polled<'_, S> {
    async fn exchange(&mut self, handshake: &mut Handshake) {
        poll_fn(|context| match write_and_read(handshake, self.0, context) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }
}

/// Writes and reads once, and returns whether either got anywhere.
fn write_and_read(
    handshake: &mut Handshake,
    stream: &mut impl ByteStream,
    context: &mut Context<'_>,
) -> bool {
    let mut has_written = false;
    handshake.drain(|bytes| {
        let Poll::Ready(len) = stream.poll_write(context, bytes) else { return 0 };
        has_written = true;
        // Reading finds that the stream has broken, after any last words that it brought.
        if len == 0 { bytes.len() } else { len }
    });
    let mut block = [0; 64];
    let wanted = handshake.wanted().min(block.len());
    match (wanted > 0).then(|| stream.poll_read(context, &mut block[..wanted])) {
        Some(Poll::Ready(0)) => handshake.hang_up(),
        Some(Poll::Ready(len)) => _ = handshake.feed(&block[..len.min(wanted)]),
        _ => return has_written,
    }
    true
}

/// A handshake that a future is running. It is given up if the future is dropped.
struct Attempt<'a, I: IfaceOps, L: Lock> {
    shared: &'a SharedWorker<I, L>,
    handshake: &'a mut Handshake,
    is_under_way: bool,
}

impl<'a, I: IfaceOps, L: Lock> Attempt<'a, I, L> {
    const fn new(shared: &'a SharedWorker<I, L>, handshake: &'a mut Handshake) -> Self {
        Self { shared, handshake, is_under_way: true }
    }

    /// Takes the handshake as far as it can go without the stream.
    fn advance(&mut self) -> Poll<Result<Stage<Peer>, ConnectError>> {
        let stage = self.shared.with(|worker| self.handshake.poll(worker, worker.now()));
        self.is_under_way = stage == Ok(Stage::Pending);
        if self.is_under_way { Poll::Pending } else { Poll::Ready(stage) }
    }

    /// Ends when the handshake must advance although no bytes have moved, or the worker has stopped.
    fn alarm(&self) -> impl Future<Output = Result<(), Error>> + use<'a, I, L> {
        let deadline = self.handshake.next_deadline().unwrap_or(Instant::from_nanos(u64::MAX));
        self.shared.run(Sleep, deadline)
    }
}

impl<I: IfaceOps, L: Lock> Drop for Attempt<'_, I, L> {
    fn drop(&mut self) {
        if self.is_under_way {
            let peer = self.handshake.give_up().map(Holding::Peer);
            self.shared.leave(|waiters, worker| _ = peer.map(|peer| waiters.release(worker, peer)));
        }
    }
}

/// Waits until a time, by the worker's clock.
struct Sleep;

impl<I: IfaceOps> Procedure<I> for Sleep {
    type Value = Instant;
    type Output = Result<(), Error>;

    fn queue(waiters: &mut Waiters) -> &mut WaitQueue<Instant> {
        &mut waiters.sleepers
    }

    fn step(&mut self, time: &mut Instant, state: &mut State<I>, _: &Waker) -> Step<Self::Output> {
        state.waiters.next_alarm = Instant::earliest(state.waiters.next_alarm, Some(*time));
        state.waiters.wake_driver();
        let is_over = state.worker.now() >= *time || state.status.is_err();
        if is_over { Step::Done(state.status) } else { Step::Queue }
    }

    /// The alarm goes off at once, and is set again for the sleepers that are left.
    fn quit(&mut self, _: &mut Instant, waiters: &mut Waiters, _: Option<&mut Worker<I>>) {
        waiters.next_alarm = Some(Instant::default());
    }
}
