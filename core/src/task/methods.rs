//! The operations of a [`SharedWorker`].

use core::future::poll_fn;
use core::task::{Poll, Waker};

use super::cargo::Home;
use super::future::{Procedure, Step};
use super::job::Operation;
use super::operation::Outcome;
use super::state::{State, Waiters};
use super::wait_queue::WaitQueue;
use super::{Incoming, Lock, SharedWorker};
use crate::ops::IfaceOps;
use crate::worker::{Elastic, Parcel};
use crate::{
    Atomic, Buffer, Envelope, Error, Event, Finished, Label, Peer, ReceiveError, RegionKey,
    Request, Resource, Returned, Source, Wanted, Word,
};

/// # Operations
///
/// Each is refused as its non-blocking form on [`Worker`](crate::Worker) is, except that it waits
/// instead of saying "try again". One peer's start in the order of their first polls.
///
/// A `&mut Buffer` is moved into the worker, and is back when the future ends, on failure too.
/// A future that is dropped after its operation has started, and before that has ended, leaves an
/// empty buffer in its place.
impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    /// Sends `buffer`, of any size. It ends when the buffer is no longer needed.
    ///
    /// If it is dropped, the message is withdrawn, unless it is on its way to a receive or to the
    /// peer's unexpected queue. So it is received whole or not at all.
    pub async fn send(
        &self,
        to: Peer,
        label: impl Into<Label>,
        buffer: &mut Buffer,
    ) -> Result<(), Error> {
        self.complete(Operation::Send(to, label.into()), Home::Buffer(buffer)).await.map(drop)
    }

    /// Sends a `Vec`, a `Bytes` or any other [`Source`] as it is, with no staging copy, and gives it
    /// back. It is otherwise [`send`](Self::send).
    ///
    /// If it fails or is dropped, `data` is dropped as soon as the device has finished with it.
    pub async fn send_owned<D: Source>(
        &self,
        to: Peer,
        label: impl Into<Label>,
        data: D,
    ) -> Result<D, Error> {
        let mut parcel = Parcel::outgoing(data);
        self.complete(Operation::Send(to, label.into()), Home::Parcel(&mut parcel)).await?;
        parcel.open().ok_or(Error::Canceled)
    }

    /// [`Worker::try_send`](crate::Worker::try_send), unless it would overtake a future.
    pub fn try_send(&self, to: Peer, label: impl Into<Label>, bytes: &[u8]) -> Result<(), Error> {
        let label = label.into();
        self.act(|state| {
            state.status?;
            if state.has_waiting(Some(to)) {
                return Err(Error::TryAgain(Resource::QueuedRequests));
            }
            let sent = state.worker.try_send(to, label, bytes);
            state.after_send(to);
            sent
        })
    }

    /// Receives a message into the start of `buffer`, whose length is the room and does not change.
    /// Its first poll posts the receive.
    ///
    /// If it is dropped, its message goes to the next receive that accepts it, ahead of later ones.
    /// If a large message was on its way, the buffer stays with the message. That next receive copies from
    /// it or, if its own buffer is empty, gets it instead: so a loop can pass the same variable
    /// again.
    ///
    /// # Errors
    /// [`Error::Truncated`] for a message that is too long, which fills the buffer. A buffer with no
    /// capacity is refused as [`Invalid::TooLong`](crate::Invalid::TooLong), and the message stays.
    pub async fn receive(
        &self,
        wanted: impl Into<Wanted>,
        buffer: &mut Buffer,
    ) -> Result<Envelope, ReceiveError> {
        self.perform(Operation::Match(wanted.into()), Home::Buffer(buffer)).await?.envelope()
    }

    /// Receives a message into room that is made for it once it has matched. On success, all the
    /// bytes of the room that this gives have been written. It may be that of a dropped future.
    ///
    /// # Errors
    /// [`Error::Truncated`] for a message that the room refuses, which is discarded.
    #[doc(hidden)]
    pub async fn receive_elastic<E: Elastic>(
        &self,
        wanted: Wanted,
        new_room: impl Fn() -> E,
    ) -> Result<(Envelope, E), ReceiveError> {
        loop {
            let mut parcel = Parcel::elastic(new_room());
            let envelope = match self
                .perform(Operation::Match(wanted), Home::Parcel(&mut parcel))
                .await
            {
                Err(ReceiveError { error: Error::Withdrawn, .. }) if wanted.filter().is_some() => {
                    continue;
                }
                outcome => outcome?.envelope()?,
            };
            return Ok((envelope, parcel.open_elastic().ok_or(Error::Canceled)?));
        }
    }

    /// The first half of [`receive`](Self::receive): waits for a message, and sets it aside.
    pub async fn incoming(&self, wanted: impl Into<Wanted>) -> Result<Incoming<'_, I, L>, Error> {
        let wanted = wanted.into();
        match self.perform(Operation::Match(wanted), Home::None).await? {
            Outcome::Reserved(message) => {
                Ok(Incoming { shared: self, message, filter: wanted.filter() })
            }
            _ => Err(Error::Canceled),
        }
    }

    /// Writes `buffer`, as [`Worker::start_put`](crate::Worker::start_put) does. It is dropped as a
    /// send is.
    pub async fn put(
        &self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        buffer: &mut Buffer,
    ) -> Result<(), Error> {
        self.complete(Operation::Put(to, *key, offset), Home::Buffer(buffer)).await.map(drop)
    }

    /// Fills `buffer`, of any size.
    pub async fn get(
        &self,
        from: Peer,
        key: &RegionKey,
        offset: u64,
        buffer: &mut Buffer,
    ) -> Result<(), Error> {
        self.complete(Operation::Get(from, *key, offset), Home::Buffer(buffer)).await.map(drop)
    }

    /// Performs `atomic` as [`Worker::start_atomic`](crate::Worker::start_atomic) does, and gives
    /// the old value. It is dropped as a send is.
    pub async fn atomic<W: Word>(
        &self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<W, Error> {
        let operation = Operation::Atomic(to, *key, offset, atomic.into());
        self.complete(operation, Home::None).await.map(W::truncate)
    }

    /// Flushes a peer, as [`Worker::start_flush`](crate::Worker::start_flush) does.
    pub async fn flush(&self, peer: Peer) -> Result<(), Error> {
        self.complete(Operation::Flush(peer), Home::None).await.map(drop)
    }

    /// Closes a peer, as [`Worker::start_close`](crate::Worker::start_close) does. Dropping it
    /// after its first poll ends the connection at once, so the peer is gone either way.
    pub async fn close(&self, peer: Peer) -> Result<(), Error> {
        self.complete(Operation::Close(peer), Home::None).await.map(drop)
    }

    /// Performs an operation other than a receive, and gives an atomic's old value.
    async fn complete(&self, operation: Operation, home: Home<'_>) -> Result<u64, Error> {
        Ok(if let Outcome::Value(value) = self.perform(operation, home).await? { value } else { 0 })
    }

    /// Waits for the next event. Each goes to one task, and none to a future that is dropped.
    ///
    /// # Errors
    /// Only once the worker has been [stopped](Self::stop).
    pub async fn next_event(&self) -> Result<Event, Error> {
        self.run(Listen, ()).await
    }

    /// Waits for a request that was started [with](Self::with) the worker, and takes it. If this is
    /// dropped, the request goes on and the handle is still good.
    pub async fn wait<T: Returned>(&self, request: Request<T>) -> Result<Finished<T>, Error> {
        poll_fn(|context| {
            self.act(|state| match state.worker.take(request)? {
                Some(finished) => Poll::Ready(Ok(finished)),
                None => {
                    state.status?;
                    state.worker.set_waker(request, context.waker())?;
                    Poll::Pending
                }
            })
        })
        .await
    }
}

struct Listen;

impl<I: IfaceOps> Procedure<I> for Listen {
    type Value = ();
    type Output = Result<Event, Error>;

    fn queue(waiters: &mut Waiters) -> &mut WaitQueue<()> {
        &mut waiters.listeners
    }

    fn step(&mut self, (): &mut (), state: &mut State<I>, _: &Waker) -> Step<Self::Output> {
        match (state.worker.next_event(), state.status) {
            (Some(event), _) => Step::Done(Ok(event)),
            (None, Err(error)) => Step::Done(Err(error)),
            (None, Ok(())) => Step::Queue,
        }
    }
}
