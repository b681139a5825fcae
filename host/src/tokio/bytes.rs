//! Messages in plain slices and vectors.

use std::ptr::NonNull;

use rclink::task::Elastic;
use rclink::transport::IfaceOps;
use rclink::{Envelope, Error, Invalid, Label, Peer, ReceiveError, Wanted};

use super::Worker;

/// # Slices and vectors
impl<I: IfaceOps> Worker<I> {
    /// Sends a copy of `bytes`, of any size. It is otherwise
    /// [`send_owned`](rclink::task::SharedWorker::send_owned), which needs no copy.
    ///
    /// # Errors
    /// If a copy is needed and there is no memory for it, the refusal of `try_send`.
    pub async fn send_bytes(
        &self,
        to: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        use Invalid::{NoProtocol, TooLong};
        let label = label.into();
        let refusal = match self.try_send(to, label, bytes) {
            Err(error @ (Error::TryAgain(_) | Error::Invalid(TooLong { .. } | NoProtocol))) => {
                error
            }
            ended => return ended,
        };
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len()).map_err(|_| refusal)?;
        copy.extend_from_slice(bytes);
        self.send_owned(to, label, copy).await.map(drop)
    }

    /// Receives a message of up to `limit` bytes straight into a new vector of its length. It is
    /// otherwise [`receive`](rclink::task::SharedWorker::receive), and loses nothing if it is
    /// dropped. `Bytes::from` takes the vector with no copy.
    ///
    /// # Errors
    /// [`Error::Truncated`] for a message that is longer, or that there is no memory for. It is
    /// discarded, and the error has its envelope.
    pub async fn receive_bytes(
        &self,
        wanted: impl Into<Wanted>,
        limit: usize,
    ) -> Result<(Envelope, Vec<u8>), ReceiveError> {
        let room = || NewVec { bytes: Vec::new(), limit };
        let (envelope, NewVec { mut bytes, .. }) =
            self.receive_elastic(wanted.into(), room).await?;
        // SAFETY: room was made for this length, and a receive that succeeds has written all of it.
        unsafe { bytes.set_len(envelope.len) };
        Ok((envelope, bytes))
    }
}

/// A vector that is allocated once its message has matched. It stays empty until that has come.
struct NewVec {
    bytes: Vec<u8>,
    limit: usize,
}

// SAFETY: the room is the spare capacity of a vector that nothing else uses.
unsafe impl Elastic for NewVec {
    fn make_room(&mut self, len: usize) -> Option<NonNull<u8>> {
        if len > self.limit {
            return None;
        }
        if self.bytes.capacity() != len {
            // What it has was for a message that has been withdrawn, and is not worth moving.
            self.bytes = Vec::new();
            self.bytes.try_reserve_exact(len).ok()?;
        }
        NonNull::new(self.bytes.as_mut_ptr())
    }
}
