//! Two connected workers on one thread, and the ways to move bytes between them.

use std::{mem, thread};

use anyhow::{Result, ensure};
use rclink::prelude::*;
use rclink::{Access, Atomic, Buffer, Peer, Refused, Region, RegionKey, Request, Tag, Wait};
use rclink_host::{Iface, Worker};

use crate::settings;
use crate::wait::PATIENCE;

const PIECE: Tag = Tag(1);

/// The most bytes moved at once, which bounds the memory that is registered.
pub const MAX_PIECE: usize = 1 << 20;

/// An initiator, which starts every transfer, and its target.
pub struct Courier {
    initiator: Worker,
    target: Worker,
    to_target: Peer,
    /// The initiator's memory, for both puts and gets.
    buffer: Buffer,
    /// The target's memory, for tagged messages.
    room: Buffer,
    put_area: Exposed,
    get_area: Exposed,
    counter: Exposed,
}

/// Memory of the target's, and the initiator's key to it.
struct Exposed {
    region: Region,
    key: RegionKey,
}

impl Exposed {
    fn new(owner: &mut Worker, len: usize, access: Access) -> Result<Self> {
        let mut region = Region::new(settings::allocator().allocate_for(owner, len)?);
        let key = owner.expose(&mut region, access)?;
        Ok(Self { region, key })
    }
}

impl Courier {
    pub fn new([initiator, target]: [Iface; 2]) -> Result<Self> {
        let allocator = settings::allocator();
        let mut initiator = allocator.worker_on([initiator], &settings::config())?;
        let mut target = allocator.worker_on([target], &settings::config())?;
        let (to_target, _) = rclink_host::connect_workers(&mut initiator, &mut target)?;
        Ok(Self {
            to_target,
            buffer: allocator.allocate_for(&mut initiator, MAX_PIECE)?,
            room: allocator.allocate_for(&mut target, MAX_PIECE)?,
            put_area: Exposed::new(&mut target, MAX_PIECE, Access::WRITE)?,
            get_area: Exposed::new(&mut target, MAX_PIECE, Access::READ)?,
            counter: Exposed::new(&mut target, size_of::<u64>(), Access::ATOMIC)?,
            initiator,
            target,
        })
    }

    /// Sends `piece` as one message, by whichever protocol suits its size.
    pub fn send(&mut self, piece: &[u8], arrived: &mut Vec<u8>) -> Result<()> {
        let Self { initiator, target, to_target, room, .. } = self;
        let receive = target.start_receive(PIECE, mem::take(room)).map_err(|no| no.error)?;
        initiator.send(*to_target, PIECE, piece, driving(target))?;
        let finished = target.wait(receive, driving(initiator))?;
        let len = finished.envelope.map_or(0, |envelope| envelope.len);
        *room = finished.into_result()?;
        arrived.extend_from_slice(&room[..len]);
        Ok(())
    }

    /// Writes `piece` into the target's memory.
    pub fn put(&mut self, piece: &[u8], arrived: &mut Vec<u8>) -> Result<()> {
        self.buffer.set_len(piece.len())?;
        self.buffer.copy_from_slice(piece);
        let (to, key) = (self.to_target, self.put_area.key);
        self.lend_buffer(|initiator, buffer| initiator.start_put(to, &key, 0, buffer))?;
        self.initiator.flush(to, driving(&mut self.target))?;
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
        self.lend_buffer(|initiator, buffer| initiator.start_get(from, &key, 0, buffer))?;
        arrived.extend_from_slice(&self.buffer);
        Ok(())
    }

    /// Adds one to the target's counter so many `times`, and returns what the target then sees.
    pub fn count(&mut self, times: u64) -> Result<u64> {
        let Self { initiator, target, to_target, counter, .. } = self;
        for expected in 0..times {
            let add = initiator.start_atomic(*to_target, &counter.key, 0, Atomic::Add(1u64))?;
            let old = initiator.wait(add, driving(target))?.into_result()?;
            ensure!(old == expected, "a fetch-add found {old} in place of {expected}");
        }
        Ok(counter.region.load(0)?)
    }

    /// Runs a request, which has the buffer until it ends.
    fn lend_buffer(
        &mut self,
        start: impl FnOnce(&mut Worker, Buffer) -> Result<Request<Buffer>, Refused<Buffer>>,
    ) -> Result<()> {
        let request =
            start(&mut self.initiator, mem::take(&mut self.buffer)).map_err(|no| no.error)?;
        self.buffer = self.initiator.wait(request, driving(&mut self.target))?.into_result()?;
        Ok(())
    }
}

/// A wait that gives the other worker its turn and, if that is idle too, the driver.
fn driving(other: &mut Worker) -> impl Wait {
    (PATIENCE, || {
        if other.progress() == 0 {
            thread::yield_now();
        }
    })
}
