//! The calls that borrow plain slices, and so must see their request through.

use core::mem::transmute;
use core::ptr::NonNull;

use crate::ops::IfaceOps;
use crate::worker::data::Lent;
use crate::worker::peer::Teardown;
use crate::worker::{
    Envelope, Event, Label, Pack, Peer, ReceiveError, RegionKey, Request, Sink, Source, Unpack,
    Wanted, Worker,
};
use crate::{Atomic, Error, Refused, Wait, Word};

/// # Blocking calls
///
/// Each makes progress until it is over, or if some is due, and is refused as its non-blocking form is, except that
/// it waits instead of saying "try again", and needs a peer that is connected. When `wait` runs
/// out, the request is stopped as by a [deadline](Self::set_deadline), and the call gives
/// [`Error::TimedOut`] or [`Error::LimitReached`]. The latter comes at once for a receive that names
/// a peer which can send nothing until another of its messages is received.
///
/// Nothing touches a slice once its call has returned or unwound. So if the device is in the middle
/// of a transfer on the slice, the call sees that through. If the transfer stalls for
/// `cancel_timeout`, or the call unwinds, the peer is failed.
impl<I: IfaceOps> Worker<I> {
    /// Sends `bytes`, of any size, as [`start_send`](Self::start_send) does.
    #[inline]
    pub fn send(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        let label = label.into();
        if self.send_if_copied(to, label, bytes) {
            self.progress_if_due();
            return Ok(());
        }
        // SAFETY: a send only reads its data, and this call frees the request.
        self.send_lent(to, label, unsafe { Lent::new(NonNull::from(bytes)) }, wait)
    }

    /// Sends what `source` packs: a header and a payload as a list of slices, say.
    pub fn send_packed(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        source: &mut dyn Pack,
        wait: impl Wait,
    ) -> Result<(), Error> {
        // SAFETY: this call frees the request, so the erased lifetime is never outlived.
        let source = unsafe {
            Lent::new(transmute::<NonNull<dyn Pack + '_>, NonNull<dyn Pack>>(source.into()))
        };
        self.send_lent(to, label.into(), source, wait)
    }

    fn send_lent(
        &mut self,
        to: Peer,
        label: Label,
        data: impl Source,
        wait: impl Wait,
    ) -> Result<(), Error> {
        self.check_usable(to)?;
        self.see_through(data, wait, |worker, data| worker.start_send(to, label, data))?.status
    }

    /// Receives a message into the start of `into`, as [`start_receive`](Self::start_receive) does.
    ///
    /// # Errors
    /// [`Error::Truncated`] for a message that is too long, which fills `into`. The error has its
    /// envelope.
    pub fn receive(
        &mut self,
        wanted: impl Into<Wanted>,
        into: &mut [u8],
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        let wanted = wanted.into();
        let must_wait = matches!(wanted, Wanted::Matching(filter) if self.state.must_wait(filter));
        if !must_wait
            && let Some(message) = self.look_for(&wanted)?
            && let Some(received) = self.state.read_stored(message, into)
        {
            self.run_deferred_work();
            self.progress_if_due();
            return received;
        }
        // SAFETY: the borrow is exclusive, and this call frees the request.
        self.receive_lent(wanted, unsafe { Lent::new(NonNull::from(into)) }, wait)
    }

    /// Receives a message into `sink`: a list of slices, say.
    pub fn receive_unpacked(
        &mut self,
        wanted: impl Into<Wanted>,
        sink: &mut dyn Unpack,
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        // SAFETY: this call frees the request, so the erased lifetime is never outlived.
        let sink = unsafe {
            Lent::new(transmute::<NonNull<dyn Unpack + '_>, NonNull<dyn Unpack>>(sink.into()))
        };
        self.receive_lent(wanted.into(), sink, wait)
    }

    fn receive_lent(
        &mut self,
        wanted: Wanted,
        data: impl Sink,
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        let finished =
            self.see_through(data, wait, |worker, data| worker.start_receive(wanted, data))?;
        ReceiveError::check(finished.status, finished.envelope)
    }

    /// Writes `bytes`, of any size, as [`start_put`](Self::start_put) does.
    pub fn put(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        bytes: &[u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        self.check_usable(to)?;
        // SAFETY: a put only reads its data, and this call frees the request.
        let data = unsafe { Lent::new(NonNull::from(bytes)) };
        self.see_through(data, wait, |worker, data| worker.start_put(to, key, offset, data))?.status
    }

    /// Fills `into`, of any size.
    pub fn get(
        &mut self,
        from: Peer,
        key: &RegionKey,
        offset: u64,
        into: &mut [u8],
        wait: impl Wait,
    ) -> Result<(), Error> {
        self.check_usable(from)?;
        // SAFETY: the borrow is exclusive, and this call frees the request.
        let data = unsafe { Lent::new(NonNull::from(into)) };
        self.see_through(data, wait, |worker, data| worker.start_get(from, key, offset, data))?
            .status
    }

    /// Performs `atomic` as [`start_atomic`](Self::start_atomic) does, and returns the old value.
    pub fn atomic<W: Word>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: Atomic<W>,
        wait: impl Wait,
    ) -> Result<W, Error> {
        self.check_usable(to)?;
        self.block_on(wait, |worker| worker.start_atomic(to, key, offset, atomic))
    }

    /// Flushes a peer, as [`start_flush`](Self::start_flush) does.
    pub fn flush(&mut self, peer: Peer, wait: impl Wait) -> Result<(), Error> {
        self.check_usable(peer)?;
        self.block_on(wait, |worker| worker.start_flush(peer))
    }

    /// Flushes every peer, as [`poll_flush_all`](Self::poll_flush_all) does.
    pub fn flush_all(&mut self, wait: impl Wait) -> Result<(), Error> {
        self.progress_until(|worker| worker.poll_flush_all().then_some(()), wait)
    }

    /// Makes progress until there is an [event](Self::next_event), and takes it.
    ///
    /// # Errors
    /// [`Error::TimedOut`].
    pub fn wait_event(&mut self, wait: impl Wait) -> Result<Event, Error> {
        self.progress();
        self.progress_until(Self::next_event, wait)
    }

    /// Closes a peer, as [`start_close`](Self::start_close) does. If the time runs out, the
    /// other side sees a failure.
    pub fn close(&mut self, peer: Peer, wait: impl Wait) -> Result<(), Error> {
        let closed = self.block_on(wait, |worker| worker.start_close(peer));
        // The time ran out while no request was free.
        if let Err(Error::LimitReached(_)) = closed {
            self.remove(peer, Teardown::Abort);
        }
        closed
    }

    /// Sees a request through that has no data of the program's.
    fn block_on<T: 'static>(
        &mut self,
        wait: impl Wait,
        mut start: impl FnMut(&mut Self) -> Result<Request<T>, Error>,
    ) -> Result<T, Error> {
        let start = |worker: &mut Self, returned| {
            start(worker).map_err(|error| Refused { error, returned })
        };
        self.see_through((), wait, start)?.into_result()
    }
}
