//! Writing blocks of samples into the host's ring by RDMA.

use heapless::Deque;
use rclink::storage::Storage;
use rclink::{Buffer, Error, MemoryOps, Peer, RegionKey, Request, SetupError};
use static_cell::ConstStaticCell;

use crate::network::Worker;
use crate::protocol::{self, BLOCK_LEN};

/// One block is filled while the other is on its way.
const DEPTH: usize = 2;

/// The sensor's buffers. Each is either here or, while it is being written, in a request.
#[derive(Default)]
pub struct Blocks {
    free: Deque<Buffer, DEPTH>,
    writing: Deque<Request<Buffer>, DEPTH>,
}

impl Blocks {
    pub fn register(worker: &mut Worker) -> Result<Self, SetupError> {
        static MEMORY: ConstStaticCell<[Storage<BLOCK_LEN>; DEPTH]> =
            ConstStaticCell::new([const { Storage::new() }; _]);
        let mut blocks = Self::default();
        for memory in MEMORY.take() {
            let mut buffer = memory.lend();
            worker.register(&mut buffer)?;
            _ = blocks.free.push_back(buffer);
        }
        Ok(blocks)
    }

    /// Takes back the buffer of the oldest write, if that has ended, and says how it ended.
    pub fn reclaim(&mut self, worker: &mut Worker) -> Option<Result<(), Error>> {
        let finished = defmt::unwrap!(worker.take(*self.writing.front()?))?;
        self.writing.pop_front();
        _ = self.free.push_back(finished.data);
        Some(finished.status)
    }

    pub fn are_all_free(&self) -> bool {
        self.writing.is_empty()
    }
}

/// How far the stream into one ring has come, in blocks.
pub struct Stream {
    ring: RegionKey,
    offset: u64,
    granted: u32,
    started: u32,
    written: u32,
    announced: u32,
}

impl Stream {
    /// Gives `None` unless the ring holds a whole number of blocks.
    pub fn new(ring: RegionKey) -> Option<Self> {
        let stream = Self { ring, offset: 0, granted: 0, started: 0, written: 0, announced: 0 };
        ring.len().is_multiple_of(BLOCK_LEN as u64).then_some(stream)
    }

    pub const fn grant(&mut self, limit: u32) {
        self.granted = limit;
    }

    pub const fn written(&self) -> u32 {
        self.written
    }

    /// Does what can be done without waiting.
    pub fn advance(
        &mut self,
        worker: &mut Worker,
        host: Peer,
        blocks: &mut Blocks,
    ) -> Result<(), Error> {
        while let Some(status) = blocks.reclaim(worker) {
            status?;
            self.written = self.written.wrapping_add(1);
        }
        match self.announce(worker, host).and_then(|()| self.write(worker, host, blocks)) {
            Err(Error::TryAgain(_)) => Ok(()),
            result => result,
        }
    }

    fn announce(&mut self, worker: &mut Worker, host: Peer) -> Result<(), Error> {
        if self.announced != self.written {
            // The notice must not arrive before the samples are in place.
            worker.fence(host)?;
            worker.try_send(host, protocol::FILLED, &self.written.to_le_bytes())?;
            self.announced = self.written;
        }
        Ok(())
    }

    fn write(&mut self, worker: &mut Worker, host: Peer, blocks: &mut Blocks) -> Result<(), Error> {
        while self.started != self.granted
            && let Some(mut block) = blocks.free.pop_front()
        {
            protocol::sample(self.started, &mut block);
            match worker.start_put(host, &self.ring, self.offset, block) {
                Ok(request) => _ = blocks.writing.push_back(request),
                Err(refused) => {
                    _ = blocks.free.push_front(refused.returned);
                    return Err(refused.error);
                }
            }
            self.started = self.started.wrapping_add(1);
            self.offset += BLOCK_LEN as u64;
            if self.offset == self.ring.len() {
                self.offset = 0;
            }
        }
        Ok(())
    }
}
