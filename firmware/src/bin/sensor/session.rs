//! One connection to the host: its commands, and the stream that they start.

use core::convert::Infallible;

use board::stack;
use defmt::info;
use embassy_futures::select::{Either3, select3};
use rclink::{Error, Event, Peer, RegionKey, Tag};

use crate::mailbox::{Answer, Mailbox};
use crate::network::Worker;
use crate::protocol::{ECHO, GRANT, HALT, STATUS, STREAM};
use crate::stream::{Buffers, Stream};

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

    /// Serves the host until the connection ends, and says why it has.
    pub async fn serve(
        &mut self,
        worker: &Worker,
        mailbox: &mut Mailbox,
        buffers: &mut Buffers,
    ) -> Result<Infallible, Error> {
        let host = self.host;
        loop {
            let command =
                mailbox.serve(worker, host, |tag, buffer, len| self.obey(tag, buffer, len));
            let news = select3(worker.next_event(), buffers.reclaim(worker), command).await;
            let written = match news {
                Either3::First(event) => check(worker, host, event?).map(|()| 0)?,
                Either3::Second(written) => written?,
                Either3::Third(()) => 0,
            };
            if let Some(stream) = &mut self.stream {
                stream.advance(worker, host, buffers, written)?;
            }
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

/// Gives an error if `event` is the end of the connection to `host`.
fn check(worker: &Worker, host: Peer, event: Event) -> Result<(), Error> {
    match event {
        Event::PeerEnded(peer, error) if peer == host => Err(error),
        Event::ActiveMessage(message) => worker.with(|worker| worker.discard(message)),
        _ => Ok(()),
    }
}
