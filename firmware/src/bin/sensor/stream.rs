//! Writing blocks of samples into the host's ring by RDMA.
//!
//! The sensor keeps its requests and waits for them. A future that owned a static buffer would lose
//! it when `select` dropped that future.

use core::future::pending;

use defmt::unwrap;
use embassy_futures::select::{Either, select};
use heapless::Deque;
use rclink::storage::Storage;
use rclink::{Buffer, Error, Finished, MemoryOps, Peer, Refused, RegionKey, Request, SetupError};
use static_cell::ConstStaticCell;

use crate::network::Worker;
use crate::protocol::{self, BLOCK_LEN};

/// One block is filled while the other is on its way.
const DEPTH: usize = 2;

/// The sensor's buffers: the blocks, and the notice that says how many have been written.
pub struct Buffers {
    blocks: Pool,
    notices: Pool,
}

impl Buffers {
    pub fn register(worker: &Worker) -> Result<Self, SetupError> {
        static BLOCKS: ConstStaticCell<[Storage<BLOCK_LEN>; DEPTH]> =
            ConstStaticCell::new([const { Storage::new() }; _]);
        static NOTICE: ConstStaticCell<[u8; 4]> = ConstStaticCell::new([0; _]);
        let mut buffers = Self { blocks: Pool::default(), notices: Pool::default() };
        for memory in BLOCKS.take() {
            let mut block = memory.lend();
            worker.with(|worker| worker.register(&mut block))?;
            _ = buffers.blocks.free.push_back(block);
        }
        _ = buffers.notices.free.push_back(Buffer::from_static(NOTICE.take()));
        Ok(buffers)
    }

    /// Waits for a buffer to come back, and gives the number of blocks that this has written.
    pub async fn reclaim(&mut self, worker: &Worker) -> Result<u32, Error> {
        match select(self.notices.reclaim(worker), self.blocks.reclaim(worker)).await {
            Either::First(status) => status.map(|()| 0),
            Either::Second(status) => status.map(|()| 1),
        }
    }

    pub fn are_all_free(&self) -> bool {
        self.blocks.running.is_empty() && self.notices.running.is_empty()
    }
}

/// Buffers of one kind. Each is either free, or in a request.
#[derive(Default)]
struct Pool {
    free: Deque<Buffer, DEPTH>,
    running: Deque<Request<Buffer>, DEPTH>,
}

impl Pool {
    /// Keeps a request that has just taken a free buffer, or takes that back if it was refused.
    fn keep(&mut self, started: Result<Request<Buffer>, Refused<Buffer>>) -> Result<(), Error> {
        started.map(|request| _ = self.running.push_back(request)).map_err(|refused| {
            _ = self.free.push_front(refused.returned);
            refused.error
        })
    }

    /// Waits for the oldest request, takes its buffer back, and says how it ended.
    async fn reclaim(&mut self, worker: &Worker) -> Result<(), Error> {
        let Some(&oldest) = self.running.front() else { return pending().await };
        let Finished { status, data, .. } = unwrap!(worker.wait(oldest).await);
        self.running.pop_front();
        _ = self.free.push_back(data);
        status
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

    /// Counts the blocks that have just been `written`, and starts what the free buffers allow.
    pub fn advance(
        &mut self,
        worker: &Worker,
        host: Peer,
        buffers: &mut Buffers,
        written: u32,
    ) -> Result<(), Error> {
        self.written = self.written.wrapping_add(written);
        self.announce(worker, host, &mut buffers.notices)?;
        self.write(worker, host, &mut buffers.blocks)
    }

    fn announce(&mut self, worker: &Worker, host: Peer, notices: &mut Pool) -> Result<(), Error> {
        if self.announced == self.written {
            return Ok(());
        }
        worker.with(|worker| {
            // The notice must not arrive before the samples are in place.
            worker.fence(host)?;
            let Some(mut notice) = notices.free.pop_front() else { return Ok(()) };
            notice.copy_from_slice(&self.written.to_le_bytes());
            self.announced = self.written;
            notices.keep(worker.start_send(host, protocol::FILLED, notice))
        })
    }

    fn write(&mut self, worker: &Worker, host: Peer, blocks: &mut Pool) -> Result<(), Error> {
        while self.started != self.granted
            && let Some(mut block) = blocks.free.pop_front()
        {
            protocol::sample(self.started, &mut block);
            blocks.keep(
                worker.with(|worker| worker.start_put(host, &self.ring, self.offset, block)),
            )?;
            self.started = self.started.wrapping_add(1);
            self.offset += BLOCK_LEN as u64;
            if self.offset == self.ring.len() {
                self.offset = 0;
            }
        }
        Ok(())
    }
}
