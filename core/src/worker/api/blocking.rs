//! The calls that borrow plain slices, and so must see their request through.

use crate::ops::{IfaceOps, Waiting};
use crate::worker::{
    Envelope, Event, Label, Pack, Peer, ReceiveError, RegionKey, Returned, Unpack, Wanted, Worker,
};
use crate::{Atomic, Error, Wait, Word};

/// # Blocking calls
///
/// Each makes progress until it is over, and is refused as its non-blocking form is, except that
/// it waits instead of saying "try again". When `wait` runs out, the request is stopped as by a
/// [deadline](Self::set_deadline): the call gives [`Error::TimedOut`] or, if the request finishes
/// after all, its result. That can take up to `cancel_timeout` more.
///
/// Nothing touches a slice once its call has returned or unwound. Unwinding fails the peer.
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
        if self.send_short(to, label, bytes) {
            return Ok(());
        }
        self.send_lent(to, label, bytes, wait)
    }

    /// Sends what `source` packs: a list of slices, say.
    pub fn send_packed(
        &mut self,
        to: Peer,
        label: impl Into<Label>,
        source: &mut dyn Pack,
        wait: impl Wait,
    ) -> Result<(), Error> {
        self.send_lent(to, label.into(), source, wait)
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
        self.receive_lent(wanted.into(), into, wait)
    }

    /// Receives a message into `sink`: a list of slices, say.
    pub fn receive_unpacked(
        &mut self,
        wanted: impl Into<Wanted>,
        sink: &mut dyn Unpack,
        wait: impl Wait,
    ) -> Result<Envelope, ReceiveError> {
        self.receive_lent(wanted.into(), sink, wait)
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
        self.put_lent(to, key, offset, bytes, wait)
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
        self.get_lent(from, key, offset, into, wait)
    }

    /// Performs `atomic` as [`start_atomic`](Self::start_atomic) does, and returns the old value.
    pub fn atomic<W: Word + Returned>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: Atomic<W>,
        wait: impl Wait,
    ) -> Result<W, Error> {
        let start = |worker: &mut Self| Ok(worker.start_atomic(to, key, offset, atomic)?.0);
        self.see_through(wait, start).map(W::truncate)
    }

    /// Flushes a peer, as [`start_flush`](Self::start_flush) does.
    pub fn flush(&mut self, peer: Peer, wait: impl Wait) -> Result<(), Error> {
        self.see_through(wait, |worker| Ok(worker.start_flush(peer)?.0)).map(drop)
    }

    /// Flushes every peer, as [`poll_flush_all`](Self::poll_flush_all) does.
    pub fn flush_all(&mut self, wait: impl Wait) -> Result<(), Error> {
        let (mut waiting, mut events) = (Waiting::new(wait), 1);
        while !self.poll_flush_all() {
            waiting.pause(events, self)?;
            events = self.progress_outlined();
        }
        Ok(())
    }

    /// Makes progress until there is an [event](Self::next_event), and takes it.
    ///
    /// # Errors
    /// [`Error::TimedOut`].
    pub fn wait_event(&mut self, wait: impl Wait) -> Result<Event, Error> {
        let mut waiting = Waiting::new(wait);
        loop {
            let events = self.progress_outlined();
            match self.next_event() {
                Some(event) => return Ok(event),
                None => waiting.pause(events, self)?,
            }
        }
    }

    /// Closes a peer, as [`start_close`](Self::start_close) does. If the time runs out, it is aborted.
    pub fn close(&mut self, peer: Peer, wait: impl Wait) -> Result<(), Error> {
        let closed = self.see_through(wait, |worker| Ok(worker.start_close(peer)?.0));
        // The time may have run out while no request was free.
        closed
            .map(drop)
            .inspect_err(|&error| _ = (error == Error::TimedOut).then(|| self.abort(peer)))
    }
}
