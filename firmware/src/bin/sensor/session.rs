//! One connection to the host: its commands, and the stream that they start.

use board::stack;
use defmt::info;
use rclink::{Error, Event, Peer, RegionKey, Tag};

use crate::mailbox::{Answer, Mailbox};
use crate::network::Worker;
use crate::protocol::{ECHO, GRANT, HALT, STATUS, STREAM};
use crate::stream::{Blocks, Stream};

pub struct Session {
    host: Peer,
    stream: Option<Stream>,
    /// The host wants no further call.
    pub is_last: bool,
}

impl Session {
    pub const fn new(host: Peer) -> Self {
        Self { host, stream: None, is_last: false }
    }

    /// Does what can be done without waiting. An error is the end of the connection.
    pub fn serve(
        &mut self,
        worker: &mut Worker,
        mailbox: &mut Mailbox,
        blocks: &mut Blocks,
    ) -> Result<(), Error> {
        mailbox.serve(worker, self.host, |tag, buffer, len| self.obey(tag, buffer, len));
        match worker.next_event() {
            Some(Event::PeerEnded(_, error)) => return Err(error),
            Some(Event::ActiveMessage(message)) => worker.discard(message)?,
            _ => {}
        }
        match &mut self.stream {
            Some(stream) => stream.advance(worker, self.host, blocks),
            None => Ok(()),
        }
    }

    fn obey(&mut self, command: Tag, buffer: &mut [u8], len: usize) -> Answer {
        match (command, &buffer[..len], &mut self.stream) {
            (STREAM, key, stream @ None) => {
                *stream = RegionKey::from_bytes(key).ok().and_then(Stream::new);
                if stream.is_none() {
                    return Answer::Refused;
                }
                info!("streaming");
                Answer::Bytes(0)
            }
            (GRANT, &[a, b, c, d], Some(stream)) => {
                stream.grant(u32::from_le_bytes([a, b, c, d]));
                Answer::None
            }
            (ECHO, ..) => Answer::Bytes(len),
            (STATUS, [], stream) => {
                let written = stream.as_ref().map_or(0, Stream::written);
                let status = [written, stack::peak() as u32].map(u32::to_le_bytes);
                buffer[..size_of_val(&status)].copy_from_slice(status.as_flattened());
                Answer::Bytes(size_of_val(&status))
            }
            (HALT, [], _) => {
                self.is_last = true;
                Answer::Bytes(0)
            }
            _ => Answer::Refused,
        }
    }
}
