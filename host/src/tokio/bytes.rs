//! Messages in plain slices and vectors.

use rclink::transport::IfaceOps;
use rclink::{Buffer, Envelope, Error, Invalid, Label, Peer, ReceiveError, Wanted};

use super::Worker;
use crate::{AllocMethod, Allocator};

/// Longer messages seldom arrive unannounced, so their vector is not zeroed just to try.
const LIKELY_HERE: usize = 128 * 1024;

/// # Slices and vectors
impl<I: IfaceOps> Worker<I> {
    /// Sends a copy of `bytes`, of any size. It is otherwise [`send`](rclink::task::SharedWorker::send).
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
        let mut buffer = scratch(bytes.len()).ok_or(refusal)?;
        buffer.copy_from_slice(bytes);
        self.send(to, label, &mut buffer).await
    }

    /// Receives a message of up to `limit` bytes into a vector of its length. It is otherwise
    /// [`receive`](rclink::task::SharedWorker::receive), and loses nothing if it is dropped.
    ///
    /// # Errors
    /// [`Error::Truncated`] for a message that is longer, or that there is no memory for. It is
    /// discarded, and the error has its envelope.
    pub async fn receive_bytes(
        &self,
        wanted: impl Into<Wanted>,
        limit: usize,
    ) -> Result<(Envelope, Vec<u8>), ReceiveError> {
        let wanted = wanted.into();
        loop {
            match self.read_bytes(wanted, limit).await {
                // Its sender has cancelled that message or has stopped, so the next one is wanted.
                Err(ReceiveError { error: Error::Withdrawn, .. })
                    if matches!(wanted, Wanted::Matching(_)) => {}
                result => return result,
            }
        }
    }

    async fn read_bytes(
        &self,
        wanted: Wanted,
        limit: usize,
    ) -> Result<(Envelope, Vec<u8>), ReceiveError> {
        let mut incoming = self.incoming(wanted).await?;
        let (envelope, mut bytes) = (incoming.envelope(), Vec::new());
        let has_room = envelope.len <= limit && bytes.try_reserve_exact(envelope.len).is_ok();
        if has_room && envelope.len <= LIKELY_HERE {
            bytes.resize(envelope.len, 0);
            incoming = match incoming.try_read(&mut bytes) {
                Ok(read) => return read.map(|envelope| (envelope, bytes)),
                Err(incoming) => incoming,
            };
        }
        let Some(mut buffer) = has_room.then(|| scratch(envelope.len)).flatten() else {
            incoming.discard();
            let mut failure = ReceiveError::from(Error::Truncated);
            failure.envelope = Some(envelope);
            return Err(failure);
        };
        incoming.receive_or_yield(&mut buffer).await?;
        buffer[..].clone_into(&mut bytes);
        Ok((envelope, bytes))
    }
}

/// A buffer for one transfer. The global allocator recycles its memory, as a mapping would not.
fn scratch(len: usize) -> Option<Buffer> {
    Allocator::new(&[AllocMethod::Heap]).allocate(len).ok()
}
