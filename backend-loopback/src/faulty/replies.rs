//! Turning the replies to atomics big-endian.

use rclink::Fault;
use rclink::device::{
    DeviceKey, MemorySlot, Opcode, PostError, QpSlot, SendCompletion, Sge, Work, WorkFlags, WrId,
};

/// The most atomics in flight, and the most works in a batch that has one.
const CAPACITY: usize = 32;

/// The atomics whose replies have yet to be rewritten.
///
/// Each is posted signalled, so that its own completion says when the reply is in place.
#[derive(Debug, Default)]
pub struct Replies {
    enabled: bool,
    /// The first registration, which is the iface's own and takes all its replies.
    home: Option<(MemorySlot, DeviceKey)>,
    awaited: heapless::Vec<Reply, CAPACITY>,
}

#[derive(Debug)]
struct Reply {
    slot: QpSlot,
    id: WrId,
    sge: Sge,
    /// The iface asked for this completion.
    wanted: bool,
    /// Its QP has been destroyed, so the SGE is no longer ours to rewrite.
    is_orphan: bool,
}

fn reply_sge(work: &Work<'_>) -> Option<Sge> {
    work.spans.first().copied().filter(|_| matches!(work.opcode, Opcode::Atomic(..)))
}

impl Replies {
    pub const fn enable(&mut self) {
        self.enabled = true;
    }

    pub const fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn any_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn concerns(&self, batch: &[Work<'_>]) -> bool {
        self.enabled && batch.iter().any(|work| reply_sge(work).is_some())
    }

    /// The batch to post instead of `batch`.
    pub fn signaled<'a>(
        &self,
        batch: &[Work<'a>],
    ) -> Result<heapless::Vec<Work<'a>, CAPACITY>, PostError> {
        const REFUSED: PostError = PostError::Failed(Fault::LocalOperation);
        let mut signaled = heapless::Vec::from_slice(batch).map_err(|_| REFUSED)?;
        let mut room = CAPACITY - self.awaited.len();
        for work in &mut signaled {
            let Some(sge) = reply_sge(work) else { continue };
            if self.home.is_none_or(|(_, key)| key != sge.key) {
                return Err(REFUSED);
            }
            room = room.checked_sub(1).ok_or(PostError::Full)?;
            work.flags |= WorkFlags::SIGNALED;
        }
        Ok(signaled)
    }

    /// Notes that the device took what [`signaled`](Self::signaled) made of `batch`.
    pub fn posted(&mut self, slot: QpSlot, batch: &[Work<'_>]) {
        self.awaited.extend(batch.iter().filter_map(|work| {
            let wanted = work.flags.contains(WorkFlags::SIGNALED);
            Some(Reply { slot, id: work.id, sge: reply_sge(work)?, wanted, is_orphan: false })
        }));
    }

    /// Rewrites the reply that `completion` announces, if any. Returns whether to report it.
    pub fn complete(&mut self, completion: &mut SendCompletion) -> bool {
        let Some(index) = self.awaited.iter().position(|reply| reply.id == completion.id) else {
            return true;
        };
        let Reply { sge, wanted, is_orphan, .. } = self.awaited.remove(index);
        if is_orphan {
            completion.status = completion.status.and(Err(Fault::Flushed));
        }
        if completion.status.is_ok() && cfg!(target_endian = "little") {
            // SAFETY: the wrapped device has just written this SGE, so it is in the home
            // registration, which has not ended since. The work request has not been reported and
            // its QP exists, so nothing else touches the SGE yet.
            unsafe { core::slice::from_raw_parts_mut(sge.start.as_ptr(), sge.len as usize) }
                .reverse();
        }
        wanted || completion.status.is_err()
    }

    pub fn registered(&mut self, slot: MemorySlot, key: DeviceKey) {
        self.home.get_or_insert((slot, key));
    }

    pub fn deregistered(&mut self, slot: MemorySlot) {
        if self.home.is_some_and(|(home, _)| home == slot) {
            self.closed();
        }
    }

    pub fn destroyed(&mut self, slot: QpSlot) {
        self.awaited.iter_mut().for_each(|reply| reply.is_orphan |= reply.slot == slot);
    }

    /// The device has no completion left, so none will come for a QP that has been destroyed.
    pub fn saw_empty(&mut self) {
        self.awaited.retain(|reply| !reply.is_orphan);
    }

    pub fn closed(&mut self) {
        self.home = None;
        self.awaited.clear();
    }
}
