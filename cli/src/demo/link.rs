//! Two connected endpoints on one thread, and the ways to move bytes between them.

use std::mem;

use anyhow::{Context as _, Result, ensure};
use rclink::prelude::*;
use rclink::transport::{AmId, Completion, Context, Endpoint, Message, Outcome, RemoteKey};
use rclink::{Access, Atomic, Buffer, Error, Refused, Region};
use rclink_host::Iface;

use crate::settings;
use crate::wait::{Spin, accepted};

const PIECE: AmId = AmId::of::<0>();

/// The most bytes moved at once, which bounds the memory that is registered.
const MAX_PIECE: usize = 1 << 20;

/// An initiator, which starts every operation, and its target.
pub struct Link {
    initiator: Iface,
    target: Iface,
    to_target: Endpoint,
    to_initiator: Endpoint,
    max_message: usize,
    /// The initiator's memory, for both puts and gets.
    buffer: Buffer,
    put_area: Exposed,
    get_area: Exposed,
    counter: Exposed,
    /// What the target has received by active message.
    inbox: Vec<u8>,
    messages_received: usize,
}

/// Memory of the target's, and the initiator's key to it.
struct Exposed {
    region: Region,
    key: RemoteKey,
}

impl Exposed {
    fn new(owner: &mut Iface, len: usize, access: Access) -> Result<Self> {
        let mut region = Region::new(settings::allocator().allocate_for(owner, len)?);
        let key = owner.expose(&mut region, access)?;
        Ok(Self { region, key })
    }
}

impl Link {
    pub fn new([mut initiator, mut target]: [Iface; 2]) -> Result<Self> {
        let (to_target, to_initiator) = rclink_host::connect_ifaces(&mut initiator, &mut target)?;
        let limits = initiator.endpoint_capabilities(to_target)?;
        let piece = MAX_PIECE.min(limits.max_put_zcopy).min(limits.max_get_zcopy);
        ensure!(piece > 0, "the demo needs a device that can put and get");
        Ok(Self {
            to_target,
            to_initiator,
            max_message: limits.max_am_bcopy,
            buffer: settings::allocator().allocate_for(&mut initiator, piece)?,
            put_area: Exposed::new(&mut target, piece, Access::WRITE)?,
            get_area: Exposed::new(&mut target, piece, Access::READ)?,
            counter: Exposed::new(&mut target, size_of::<u64>(), Access::ATOMIC)?,
            inbox: Vec::with_capacity(piece),
            messages_received: 0,
            initiator,
            target,
        })
    }

    /// The most bytes that the methods below take at once.
    pub fn max_piece(&self) -> usize {
        self.put_area.region.len()
    }

    /// Sends `piece` as active messages of one segment each.
    pub fn send(&mut self, piece: &[u8], arrived: &mut Vec<u8>) -> Result<()> {
        let mut messages_sent = self.messages_received;
        for part in piece.chunks(self.max_message).chain(piece.is_empty().then_some(piece)) {
            let fill = |segment: &mut [u8]| segment.copy_from_slice(part);
            self.retry(|link| link.initiator.am_bcopy(link.to_target, PIECE, part.len(), fill))?;
            messages_sent += 1;
        }
        self.until(|link| Ok((link.messages_received >= messages_sent).then_some(())))?;
        arrived.append(&mut self.inbox);
        Ok(())
    }

    /// Writes `piece` into the target's memory.
    pub fn put(&mut self, piece: &[u8], arrived: &mut Vec<u8>) -> Result<()> {
        self.buffer.set_len(piece.len())?;
        self.buffer.copy_from_slice(piece);
        let (to, key) = (self.to_target, self.put_area.key);
        self.lend_buffer(|initiator, buffer| initiator.put_zcopy(to, key, buffer))?;
        arrived.resize(piece.len(), 0);
        Ok(self.put_area.region.read(0, arrived)?)
    }

    /// Reads `piece` out of the target's memory.
    pub fn get(&mut self, piece: &[u8], arrived: &mut Vec<u8>) -> Result<()> {
        self.get_area.region.write(0, piece)?;
        self.buffer.set_len(piece.len())?;
        // The put left this very piece here, which would hide a get that did nothing.
        self.buffer.fill(0xa5);
        let (from, key) = (self.to_target, self.get_area.key);
        self.lend_buffer(|initiator, buffer| initiator.get_zcopy(from, key, buffer))?;
        arrived.extend_from_slice(&self.buffer);
        Ok(())
    }

    /// Adds one to the target's counter so many `times`, and returns what the target then sees.
    pub fn count(&mut self, times: u64) -> Result<u64> {
        let (to, key) = (self.to_target, self.counter.key);
        for expected in 0..times {
            let add = self.retry(|link| link.initiator.atomic_fetch(to, key, Atomic::Add(1u64)))?;
            let old = self.outcome(add)?.value()?;
            ensure!(old == expected, "a fetch-add found {old} in place of {expected}");
        }
        Ok(self.counter.region.load(0)?)
    }

    /// Runs a zero-copy operation, which has the buffer until it ends or is refused.
    fn lend_buffer(
        &mut self,
        post: impl Fn(&mut Iface, Buffer) -> Result<Completion, Refused<Buffer>>,
    ) -> Result<()> {
        let completion = self.retry(|link| {
            post(&mut link.initiator, mem::take(&mut link.buffer)).map_err(|refused| {
                link.buffer = refused.returned;
                refused.error
            })
        })?;
        let outcome = self.outcome(completion)?;
        outcome.status()?;
        self.buffer = outcome.into_buffer().context("the operation kept its buffer")?;
        Ok(())
    }

    fn outcome(&mut self, completion: Completion) -> Result<Outcome<'_>> {
        self.until(|link| Ok(link.initiator.is_finished(completion)?.then_some(())))?;
        self.initiator.take(completion)?.context("the operation has no outcome")
    }

    fn retry<T>(&mut self, mut post: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<T> {
        self.until(|link| accepted(post(link)))
    }

    /// Makes progress at both ends until `poll` gives something.
    fn until<T>(&mut self, mut poll: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let mut spin = Spin::default();
        loop {
            if let Some(value) = poll(self)? {
                return Ok(value);
            }
            self.initiator.progress(&mut ());
            self.target.progress(&mut |_: &mut Context<Iface>, message: Message| {
                self.inbox.extend_from_slice(message.payload);
                self.messages_received += 1;
            });
            if spin.is_tired() {
                self.initiator.status(self.to_target)?;
                self.target.status(self.to_initiator)?;
                spin.rest()?;
            }
        }
    }
}
