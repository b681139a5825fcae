//! A completion queue, polled in batches and handed out one entry at a time.

use core::ptr;

use rclink::SetupError;

use super::ENTRY_BYTES;
use super::events::Events;
use crate::error::Errno;
use crate::owned::Owned;
use crate::port::Port;
use crate::sys::*;

pub struct CompletionQueue {
    cq: Owned<ibv_cq>,
    poll: PollCq,
    notify: NotifyCq,
    /// The entries from `next` up to `len` have been polled, but not handed out.
    batch: Box<[ibv_wc]>,
    next: usize,
    len: usize,
    /// Whether the provider has refused a call.
    pub failed: bool,
}

impl CompletionQueue {
    /// # Safety
    /// The result is dropped before `port` and `events`.
    pub unsafe fn new(
        port: &Port,
        events: &Events,
        step: &'static str,
        depth: usize,
        batch: u16,
    ) -> Result<Self, SetupError> {
        let (library, context) = (&port.library, port.context.as_ptr());
        let entries = i32::try_from(depth).unwrap_or(i32::MAX);
        // SAFETY: the context and the channel are live, and outlive the queue.
        let cq = unsafe {
            let create =
                || (library.ibv_create_cq)(context, entries, ptr::null_mut(), events.channel(), 0);
            Owned::new(create, library.ibv_destroy_cq)
        };
        Ok(Self {
            cq: cq.map_err(|errno| errno.pinning(step, depth * ENTRY_BYTES))?,
            poll: port.provider.poll_cq,
            notify: port.provider.notify_cq,
            batch: vec![ibv_wc::default(); batch.max(1).into()].into(),
            next: 0,
            len: 0,
            failed: false,
        })
    }

    pub const fn as_ptr(&self) -> *mut ibv_cq {
        self.cq.as_ptr()
    }

    /// Takes the next entry, and says whether its batch has more. If its status is an error, only
    /// `wr_id`, `status` and `qp_num` mean anything.
    #[inline(always)]
    pub fn take(&mut self) -> Option<(&ibv_wc, bool)> {
        if !self.has_entries() {
            return None;
        }
        let entry = self.batch.get(self.next)?;
        self.next += 1;
        Some((entry, self.next < self.len))
    }

    /// Whether an entry is waiting. It polls if the batch is used up.
    #[inline(always)]
    pub fn has_entries(&mut self) -> bool {
        if self.next < self.len {
            return true;
        }
        // SAFETY: the queue is live, and the batch has room for this many entries.
        let count =
            unsafe { (self.poll)(self.as_ptr(), self.batch.len() as i32, self.batch.as_mut_ptr()) };
        if count > 0 {
            (self.next, self.len) = (0, count as usize);
        } else if count < 0 {
            core::hint::cold_path();
            self.failed = true;
        }
        count > 0
    }

    /// Asks for one event on the channel, at the next entry that is added.
    pub fn request_notification(&mut self) {
        let solicited_only = 0;
        // SAFETY: the queue is live.
        self.failed |= unsafe { (self.notify)(self.as_ptr(), solicited_only) } != 0;
    }

    pub fn close(self) -> Result<(), Errno> {
        self.cq.destroy()
    }
}
