//! A receive queue for each QP, with buffers of its own.
//!
//! A posted buffer cannot be taken back, so a shared pool would have to be split among all the QPs that
//! there might ever be. These are mapped and locked only for the QPs that exist. The iface reads a
//! message in place, and its buffer is posted again at the next poll.

use core::ptr::{self, NonNull};

use rclink::device::{Arrival, QpNumber, QpSlot, Queues};
use rclink::{Config, Fault, SetupError, SetupErrorKind};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use super::completions::CompletionQueue;
use super::qp_table::QpTable;
use super::receive::message_len;
use super::too_large;
use crate::error::Errno;
use crate::port::Port;
use crate::sys::*;

/// The least and the most buffers of a QP. It has the most if all the QPs' would take no more than
/// half of the memory that may be locked.
const MIN_DEPTH: usize = 8;
const MAX_DEPTH: usize = 32;
/// A buffer starts this far into a cache line, so that the payload behind its first byte is aligned.
const LEAD: usize = 7;

/// What a receive's `wr_id` holds.
#[derive(Clone, Copy)]
struct BufferId {
    /// A destroyed QP may leave completions behind, which must not pass for those of its successor.
    serial: u32,
    qp: QpSlot,
    index: u16,
}

impl BufferId {
    fn to_bits(self) -> u64 {
        u64::from(self.serial) << 32 | u64::from(self.qp.get()) << 16 | u64::from(self.index)
    }

    const fn from_bits(bits: u64) -> Self {
        Self {
            serial: (bits >> 32) as u32,
            qp: QpSlot::new((bits >> 16) as u16),
            index: bits as u16,
        }
    }
}

struct Mapping(NonNull<[u8]>);

impl Mapping {
    fn new(len: usize) -> Result<Self, Errno> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the system chooses the address.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE) }?;
        let start = NonNull::new(start.cast()).ok_or(Errno(libc::ENOMEM))?;
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing refers to it. A device that still has it registered keeps its own pages.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// One QP's buffers. The fields are in the order in which they must be dropped.
struct Buffers {
    region: Owned<ibv_mr>,
    mapping: Mapping,
    serial: u32,
}

pub struct PerQpQueues {
    post: PostReceive<ibv_qp>,
    pub depth: u16,
    buffer_len: usize,
    rights: u32,
    qps: Box<[Option<Buffers>]>,
    serial: u32,
    /// The buffer of the latest message, which the iface may still be reading.
    in_hand: Option<BufferId>,
}

impl PerQpQueues {
    /// A buffer can have a completion from a destroyed QP, and another from its successor.
    pub const COMPLETIONS_PER_BUFFER: usize = 2;

    pub fn new(port: &Port, config: &Config, sizes: &Queues) -> Result<Self, SetupError> {
        let remedy = "the device's provider lacks it";
        let no_post = SetupError::new(SetupErrorKind::Unsupported, "ibv_post_recv", remedy);
        let post = port.context.provider().post_recv.ok_or(no_post)?;

        let (qps, buffer_len) = (sizes.qps.max(1), config.segment_size as usize);
        let most_buffers = port.limits.max_cqe as usize / Self::COMPLETIONS_PER_BUFFER;
        if qps > most_buffers {
            return Err(too_large("max_endpoints", qps as u64, (qps - most_buffers) as u64));
        }
        let lockable = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        let affordable =
            (lockable / 2 / qps as u64 / buffer_len as u64).min(MAX_DEPTH as u64) as usize;
        let limits = [sizes.receive_depth, most_buffers / qps, port.limits.max_qp_wr as usize];
        let depth = limits.into_iter().fold(affordable.max(MIN_DEPTH), usize::min) as u16;
        let relaxed = if config.relaxed_ordering { IBV_ACCESS_RELAXED_ORDERING } else { 0 };
        let (qps, rights) =
            ((0..sizes.qps).map(|_| None).collect(), IBV_ACCESS_LOCAL_WRITE | relaxed);
        Ok(Self { post, depth, buffer_len, rights, qps, serial: 0, in_hand: None })
    }

    const fn stride(&self) -> usize {
        (LEAD + self.buffer_len).next_multiple_of(64)
    }

    /// Maps and registers the buffers of a new QP.
    pub fn provide(&mut self, pd: &Owned<ibv_pd>, qp: QpSlot) -> Result<(), SetupError> {
        let len = self.stride() * usize::from(self.depth);
        let failure =
            |errno: Errno| errno.pinning("registering a queue pair's receive buffers", len);
        let mapping = Mapping::new(len).map_err(failure)?;
        // SAFETY: the mapping is for the device alone, and outlives the region.
        let region = unsafe { pd.register(mapping.0, mapping.0.addr().get() as u64, self.rights) };
        self.serial = self.serial.wrapping_add(1);
        let buffers = Buffers { region: region.map_err(failure)?, mapping, serial: self.serial };
        self.qps[qp.index()] = Some(buffers);
        Ok(())
    }

    /// Fills the queue of a QP that has just been connected.
    pub fn admit(&mut self, qp: QpSlot, qps: &mut QpTable) {
        let Some(&Buffers { serial, .. }) = self.qps[qp.index()].as_ref() else { return };
        (0..self.depth).for_each(|index| self.post(BufferId { serial, qp, index }, qps));
    }

    /// Frees the buffers of a QP that has been destroyed.
    pub fn reclaim(&mut self, qp: QpSlot) {
        self.qps[qp.index()] = None;
    }

    /// A buffer's start and local key, unless its QP is gone.
    fn find(&self, id: BufferId) -> Option<(NonNull<u8>, u32)> {
        let buffers = self.qps.get(id.qp.index())?.as_ref();
        let buffers =
            buffers.filter(|buffers| buffers.serial == id.serial && id.index < self.depth)?;
        // SAFETY: the mapping has a stride for each index below the depth.
        let start = unsafe {
            buffers.mapping.0.cast::<u8>().add(usize::from(id.index) * self.stride() + LEAD)
        };
        Some((start, buffers.region.keys().0))
    }

    fn post(&mut self, id: BufferId, qps: &mut QpTable) {
        let (Some((start, lkey)), Some(qp)) = (self.find(id), qps.connected(id.qp)) else { return };
        let addr = start.as_ptr().expose_provenance() as u64;
        let mut sge = ibv_sge { addr, length: self.buffer_len as u32, lkey };
        let mut request = ibv_recv_wr {
            wr_id: id.to_bits(),
            next: ptr::null_mut(),
            sg_list: &raw mut sge,
            num_sge: 1,
        };
        // SAFETY: the QP is live, and nothing else uses the buffer until it is reported.
        if unsafe { (self.post)(qp.as_ptr(), &mut request, &mut ptr::null_mut()) } != 0 {
            qps.fail(id.qp, Fault::Device);
        }
    }

    /// Posts the buffer of the latest message again.
    pub fn repost(&mut self, qps: &mut QpTable) {
        if let Some(id) = self.in_hand.take() {
            self.post(id, qps);
        }
    }

    /// Takes the next arrival. It gives `None` only if `cq` is empty, as teardown relies on.
    #[inline(never)]
    pub fn poll(&mut self, cq: &mut CompletionQueue, qps: &mut QpTable) -> Option<Arrival> {
        self.repost(qps);
        loop {
            let (entry, more) = cq.take()?;
            let (id, qp) = (BufferId::from_bits(entry.wr_id), QpNumber::new(entry.qp_num));
            let Some((start, _)) = self.find(id) else { continue };
            match message_len(entry, self.buffer_len) {
                Ok(len) => {
                    self.in_hand = Some(id);
                    return Some(Arrival::message(
                        qp,
                        None,
                        NonNull::slice_from_raw_parts(start, len),
                        more,
                    ));
                }
                // To report a flush would hide the cause, which a send or an event gives.
                Err(Fault::Flushed) => qps.last_receive_taken(id.qp),
                Err(fault) => return Some(Arrival::failed(qp, None, fault)),
            }
        }
    }

    pub fn close(self) -> Result<(), Errno> {
        self.qps
            .into_iter()
            .flatten()
            .map(|buffers| buffers.region.destroy())
            .fold(Ok(()), Result::and)
    }
}
