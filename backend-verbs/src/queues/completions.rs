//! A completion queue, polled in batches and handed out one entry at a time.

use rclink::SetupError;

use super::ENTRY_BYTES;
use crate::error::Errno;
use crate::sys::*;

pub struct CompletionQueue {
    pub cq: Cq,
    /// The entries from `next` up to `len` have been polled, but not handed out.
    batch: Box<[ibv_wc]>,
    next: usize,
    len: usize,
    /// Whether the provider has refused a call.
    pub failed: bool,
}

impl CompletionQueue {
    pub fn new(
        channel: &Channel,
        step: &'static str,
        depth: usize,
        batch: u16,
    ) -> Result<Self, SetupError> {
        let cq = channel.create_cq(i32::try_from(depth).unwrap_or(i32::MAX)).and_then(Cq::new);
        Ok(Self {
            cq: cq.map_err(|errno| errno.pinning(step, depth * ENTRY_BYTES))?,
            batch: vec![ibv_wc::default(); batch.max(1).into()].into(),
            next: 0,
            len: 0,
            failed: false,
        })
    }

    /// Takes the next entry, and says whether its batch has more. If its status is an error, only
    /// `wr_id`, `status` and `qp_num` mean anything.
    #[inline]
    pub fn take(&mut self) -> Option<(&ibv_wc, bool)> {
        if !self.has_entries() {
            return None;
        }
        let entry = self.batch.get(self.next)?;
        self.next += 1;
        Some((entry, self.next < self.len))
    }

    /// Whether the batch has another entry, and that is for this QP.
    #[inline]
    pub fn is_next_of(&self, qp: u32) -> bool {
        self.batch.get(self.next..self.len).and_then(<[_]>::first).is_some_and(|it| it.qp_num == qp)
    }

    /// Takes the entries for the QP of the latest one until `take` gives `false`, from this batch and
    /// the next.
    #[inline(always)]
    pub fn take_while_same_qp(&mut self, mut take: impl FnMut(&ibv_wc) -> bool) {
        let Some(&ibv_wc { qp_num, .. }) = self.batch.get(self.next.wrapping_sub(1)) else {
            return;
        };
        for may_poll in [true, false] {
            let mut rest = self.batch.get(self.next..self.len).unwrap_or_default();
            while let [entry, behind @ ..] = rest
                && entry.qp_num == qp_num
                && take(entry)
            {
                rest = behind;
            }
            self.next = self.len - rest.len();
            // A batch that was not full has emptied the queue.
            if !(may_poll && self.next == self.batch.len() && self.has_entries()) {
                return;
            }
        }
    }

    /// Whether an entry is waiting. It polls if the batch is used up.
    #[inline]
    pub fn has_entries(&mut self) -> bool {
        if self.next < self.len {
            return true;
        }
        let count = self.cq.poll(&mut self.batch);
        if count > 0 {
            self.next = 0;
            self.len = count as usize;
        } else if count < 0 {
            core::hint::cold_path();
            self.failed = true;
        }
        count > 0
    }

    /// Asks for one event on the channel, at the next entry that is added.
    pub fn request_notification(&mut self) {
        self.failed |= self.cq.request_notification().is_err();
    }

    pub fn close(self) -> Result<(), Errno> {
        self.cq.object.destroy()
    }
}
