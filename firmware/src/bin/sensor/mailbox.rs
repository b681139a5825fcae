//! Commands and their answers, one at a time, through one buffer.

use defmt::{unwrap, warn};
use rclink::storage::Storage;
use rclink::{Buffer, Filter, Finished, Peer, Request, Tag};
use static_cell::ConstStaticCell;

use crate::network::Worker;
use crate::protocol::{MAX_COMMAND, REFUSED};

/// What became of a command.
pub enum Answer {
    /// It has none.
    None,
    /// It is this many bytes, which have been written over the command.
    Bytes(usize),
    Refused,
}

/// The request that has the buffer: the receive of a command, or the send of its answer.
pub struct Mailbox(Request<Buffer>);

impl Mailbox {
    pub fn open(worker: &Worker) -> Self {
        static MEMORY: ConstStaticCell<Storage<MAX_COMMAND>> = ConstStaticCell::new(Storage::new());
        Self::listen(worker, MEMORY.take().lend())
    }

    fn listen(worker: &Worker, mut buffer: Buffer) -> Self {
        _ = buffer.set_len(MAX_COMMAND);
        // The sensor never has more than four of its eight requests running.
        Self(unwrap!(worker.with(|worker| worker.start_receive(Filter::ANY, buffer).ok())))
    }

    /// Waits for the request to end. If that brings a command from `host`, it gives `obey` the tag,
    /// the buffer and the length. Dropping the future loses nothing.
    pub async fn serve(
        &mut self,
        worker: &Worker,
        host: Peer,
        obey: impl FnOnce(Tag, &mut [u8], usize) -> Answer,
    ) {
        let Finished { status, envelope, data: mut buffer, .. } =
            unwrap!(worker.wait(self.0).await);
        // Only a receive has an envelope, and it fails if the command is too long.
        let answer = envelope.filter(|command| command.source == host).and_then(|command| {
            match status.map(|()| obey(command.tag, &mut buffer, command.len)) {
                Ok(Answer::None) => None,
                Ok(Answer::Bytes(len)) => Some((command.tag, len)),
                Ok(Answer::Refused) | Err(_) => {
                    warn!("refusing {}", command.tag);
                    Some((REFUSED, 0))
                }
            }
        });
        *self = match answer {
            Some((tag, len)) => {
                _ = buffer.set_len(len);
                let sending = worker.with(|worker| worker.start_send(host, tag, buffer));
                sending.map_or_else(|refused| Self::listen(worker, refused.returned), Self)
            }
            None => Self::listen(worker, buffer),
        };
    }
}
