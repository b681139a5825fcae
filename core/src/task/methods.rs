//! The operations of a [`SharedWorker`].

use core::future::poll_fn;
use core::task::{Poll, Waker};

use super::errand::{Errand, Step};
use super::hub::Hub;
use super::line::Line;
use super::matching::{Match, Receiver};
use super::requests::{Lane, Operation};
use super::{Incoming, Lock, SharedWorker};
use crate::ops::IfaceOps;
use crate::{
    Atomic, Buffer, Envelope, Error, Event, Filter, Finished, Label, Peer, ReceiveError, RegionKey,
    Request, Resource, Returned, Wanted, Word,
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
    /// If it is dropped, the message is sent whole or, if it was still waiting for a request, not
    /// at all.
    pub async fn send(
        &self,
        to: Peer,
        label: impl Into<Label>,
        buffer: &mut Buffer,
    ) -> Result<(), Error> {
        self.perform(to, Operation::Send(label.into()), Some(buffer)).await.map(drop)
    }

    /// [`Worker::try_send`](crate::Worker::try_send), unless it would overtake a future.
    pub fn try_send(&self, to: Peer, label: impl Into<Label>, bytes: &[u8]) -> Result<(), Error> {
        let label = label.into();
        self.act(|hub| {
            hub.status?;
            if hub.requests.has_waiting(Lane { peer: to, is_inbound: false }) {
                return Err(Error::TryAgain(Resource::QueuedRequests));
            }
            hub.stirred().try_send(to, label, bytes)
        })
    }

    /// Receives a message into the start of `buffer`, whose length is the room and does not change.
    /// Receives match in the order of their first polls, and hold no request until they have.
    ///
    /// If it is dropped, its message goes to the next receive that accepts it, ahead of later ones.
    /// If the data was on its way, the buffer stays with the message. That next receive copies from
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
        self.incoming(wanted).await?.receive(buffer).await
    }

    /// The first half of [`receive`](Self::receive): waits for a message, and sets it aside.
    pub async fn incoming(&self, wanted: impl Into<Wanted>) -> Result<Incoming<'_, I, L>, Error> {
        let wanted = wanted.into();
        let filter = if let Wanted::Matching(filter) = wanted { filter } else { Filter::ANY };
        let receiver = Receiver { filter, message: None };
        let message = self.run(Match(wanted), filter.key(), receiver).await?;
        Ok(Incoming { shared: self, message })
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
        self.perform(to, Operation::Put(*key, offset), Some(buffer)).await.map(drop)
    }

    /// Fills `buffer`, of any size.
    pub async fn get(
        &self,
        from: Peer,
        key: &RegionKey,
        offset: u64,
        buffer: &mut Buffer,
    ) -> Result<(), Error> {
        self.perform(from, Operation::Get(*key, offset), Some(buffer)).await.map(drop)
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
        let operation = Operation::Atomic(*key, offset, atomic.into());
        self.perform(to, operation, None).await.map(W::truncate)
    }

    /// Flushes a peer, as [`Worker::start_flush`](crate::Worker::start_flush) does.
    pub async fn flush(&self, peer: Peer) -> Result<(), Error> {
        self.perform(peer, Operation::Flush, None).await.map(drop)
    }

    /// Closes a peer, as [`Worker::start_close`](crate::Worker::start_close) does. Dropping it
    /// after its first poll aborts the peer, so the peer is gone either way.
    pub async fn close(&self, peer: Peer) -> Result<(), Error> {
        self.perform(peer, Operation::Close, None).await.map(drop)
    }

    /// Waits for the next event. Each goes to one task, and none to a future that is dropped.
    ///
    /// # Errors
    /// Only once the worker has been [stopped](Self::stop).
    pub async fn next_event(&self) -> Result<Event, Error> {
        self.run(Listen, (), ()).await
    }

    /// Waits for a request that was started [with](Self::with) the worker, and takes it. If this is
    /// dropped, the request goes on and the handle is still good.
    pub async fn wait<T: Returned>(&self, request: Request<T>) -> Result<Finished<T>, Error> {
        poll_fn(|context| {
            self.act(|hub| match hub.worker.take(request)? {
                Some(finished) => Poll::Ready(Ok(finished)),
                None => {
                    hub.status?;
                    hub.worker.set_waker(request, context.waker())?;
                    Poll::Pending
                }
            })
        })
        .await
    }
}

struct Listen;

impl<I: IfaceOps> Errand<I> for Listen {
    type Key = ();
    type Note = ();
    type Output = Result<Event, Error>;

    fn line(hub: &mut Hub<I>) -> &mut Line<(), ()> {
        &mut hub.listeners
    }

    fn step(&mut self, (): &mut (), hub: &mut Hub<I>, _: &Waker) -> Step<Self::Output> {
        match (hub.worker.next_event(), hub.status) {
            (Some(event), _) => Step::Done(Ok(event)),
            (None, Err(error)) => Step::Done(Err(error)),
            (None, Ok(())) => Step::Queue,
        }
    }
}
