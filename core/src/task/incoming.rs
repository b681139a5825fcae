//! A message that has been matched, and not yet received.

use core::fmt;
use core::mem::forget;

use super::cargo::Home;
use super::job::Operation;
use super::{Lock, SharedWorker};
use crate::ops::IfaceOps;
use crate::{Buffer, Claimed, Envelope, Filter, ReceiveError};

/// A message that is set aside for one task, which can look at its length before it finds room.
///
/// Dropping it puts the message back in its place, for the next receive.
#[must_use = "receive it or discard it, or the next receive gets it"]
pub struct Incoming<'a, I: IfaceOps, L: Lock> {
    pub(super) shared: &'a SharedWorker<I, L>,
    pub(super) message: Claimed,
    pub(super) filter: Option<Filter>,
}

impl<I: IfaceOps, L: Lock> Incoming<'_, I, L> {
    /// Its sender, tag and length.
    pub const fn envelope(&self) -> Envelope {
        self.message.envelope
    }

    /// Receives it into `buffer`, as [`SharedWorker::receive`] does.
    pub async fn receive(mut self, buffer: &mut Buffer) -> Result<Envelope, ReceiveError> {
        self.filter = None;
        self.receive_or_yield(buffer).await
    }

    /// The same, for a server that no client may hold up. If it was found by a filter that names no
    /// peer, and its sender falls silent while other messages wait, it is put back and this gives
    /// [`Withdrawn`](crate::Error::Withdrawn).
    pub async fn receive_or_yield(self, buffer: &mut Buffer) -> Result<Envelope, ReceiveError> {
        let operation = Operation::Receive(self.message, self.filter);
        let receiving = self.shared.perform(operation, Home::Buffer(buffer));
        // The operation has the message now, and puts it back if it is dropped.
        forget(self);
        receiving.await?.envelope()
    }

    /// Receives it into a plain slice, if all its data is here already.
    ///
    /// # Errors
    /// The outer one hands it back, to be [received](Self::receive) into a buffer.
    pub fn try_read(self, into: &mut [u8]) -> Result<Result<Envelope, ReceiveError>, Self> {
        match self.shared.with(|worker| worker.read_reserved(self.message, into)) {
            Some(result) => {
                forget(self);
                Ok(result)
            }
            None => Err(self),
        }
    }

    /// Drops the message. To its sender, it has been received.
    pub fn discard(self) {
        self.shared.with(|worker| worker.discard_reserved(self.message));
        forget(self);
    }
}

impl<I: IfaceOps, L: Lock> Drop for Incoming<'_, I, L> {
    fn drop(&mut self) {
        self.shared.leave(|waiters, worker| _ = waiters.release(worker, self.message.into()));
    }
}

impl<I: IfaceOps, L: Lock> fmt::Debug for Incoming<'_, I, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Incoming").field(&self.envelope()).finish()
    }
}
