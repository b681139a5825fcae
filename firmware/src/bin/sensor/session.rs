//! One connection to the host: its commands, and the stream that they start.

use core::ops::ControlFlow;
use core::time::Duration;

use board::{clock, stack};
use defmt::{info, warn};
use rclink::{Claimed, Error, Event, Filter, Peer, RegionKey, Tag};

use crate::dialer::Dialer;
use crate::network::Worker;
use crate::protocol::{ECHO, GRANT, HALT, MAX_COMMAND, REFUSED, STATUS, STREAM};
use crate::stream::{Blocks, Stream};

/// How a blocking call waits.
const WAIT: (Duration, fn()) = (Duration::from_secs(60), clock::doze);

pub struct Session<'a> {
    host: Peer,
    blocks: &'a mut Blocks,
    stream: Option<Stream>,
    afterwards: ControlFlow<()>,
}

impl<'a> Session<'a> {
    pub const fn new(host: Peer, blocks: &'a mut Blocks) -> Self {
        Self { host, blocks, stream: None, afterwards: ControlFlow::Continue(()) }
    }

    /// Serves the host until it closes or fails, and says whether to call it again.
    pub fn run(mut self, worker: &mut Worker, dialer: &mut Dialer) -> ControlFlow<()> {
        let ending = loop {
            dialer.turn(worker);
            if let Err(error) = self.serve(worker) {
                break error;
            }
        };
        info!("the connection has ended, after {} blocks: {}", self.written(), ending);

        // Every write that is still running ends now, and gives its buffer back.
        _ = worker.abort(self.host);
        while !self.blocks.are_all_free() {
            dialer.turn(worker);
            self.blocks.reclaim(worker);
        }
        self.afterwards
    }

    fn serve(&mut self, worker: &mut Worker) -> Result<(), Error> {
        while let Some(command) = worker.claim(Filter::ANY) {
            self.obey(worker, command)?;
        }
        match worker.next_event() {
            Some(Event::PeerEnded(_, error)) => return Err(error),
            Some(Event::ActiveMessage(message)) => worker.discard(message)?,
            _ => {}
        }
        match &mut self.stream {
            Some(stream) => stream.advance(worker, self.host, self.blocks),
            None => Ok(()),
        }
    }

    fn obey(&mut self, worker: &mut Worker, command: Claimed) -> Result<(), Error> {
        let (host, tag) = (self.host, command.envelope.tag);
        let mut room = [0; MAX_COMMAND];
        let Some(body) = room.get_mut(..command.envelope.len) else {
            worker.discard(command)?;
            return self.refuse(worker, tag);
        };
        worker.receive(command, body, WAIT)?;

        match (tag, &*body, &mut self.stream) {
            (STREAM, key, stream @ None) => {
                *stream = RegionKey::from_bytes(key).ok().and_then(Stream::new);
                if stream.is_none() {
                    return self.refuse(worker, tag);
                }
                info!("streaming");
                worker.send(host, tag, &[], WAIT)
            }
            (GRANT, &[a, b, c, d], Some(stream)) => {
                stream.grant(u32::from_le_bytes([a, b, c, d]));
                Ok(())
            }
            (ECHO, body, _) => worker.send(host, tag, body, WAIT),
            (STATUS, [], _) => {
                let status = [self.written(), stack::peak() as u32].map(u32::to_le_bytes);
                worker.send(host, tag, status.as_flattened(), WAIT)
            }
            (HALT, [], _) => {
                self.afterwards = ControlFlow::Break(());
                worker.send(host, tag, &[], WAIT)
            }
            _ => self.refuse(worker, tag),
        }
    }

    fn refuse(&self, worker: &mut Worker, command: Tag) -> Result<(), Error> {
        warn!("refusing {}", command);
        worker.send(self.host, REFUSED, &[], WAIT)
    }

    fn written(&self) -> u32 {
        self.stream.as_ref().map_or(0, Stream::written)
    }
}
