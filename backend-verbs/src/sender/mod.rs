//! Turning work requests into `ibv_post_send` calls.

mod chain;

use core::ptr::{self, NonNull};
use core::{mem, slice};

use chain::Chain;
use rclink::Fault;
use rclink::device::{Inline, PostError, QpSlot, Work, WorkFlags};

use crate::error::Errno;
use crate::sys::*;

/// The most inline bytes that are used, whatever a device grants.
pub const MAX_INLINE: u32 = 1024;
/// Only a device that grants this many inline bytes takes the direct path, so a length that is
/// known to be within it costs no compare.
const SMALL_INLINE: u32 = 32;

const REFUSED: PostError = PostError::Failed(Fault::LocalOperation);

const _: () = assert!(
    WorkFlags::FENCE.bits() as u32 == IBV_SEND_FENCE
        && WorkFlags::SIGNALED.bits() as u32 == IBV_SEND_SIGNALED
        && WorkFlags::SOLICITED.bits() as u32 == IBV_SEND_SOLICITED
);

/// What every QP's send queue takes in one work request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendLimits {
    /// At most [`MAX_INLINE`].
    pub inline: u32,
    pub sges: u8,
}

/// The requests for an inline work request, built once. Both point at `sge`, which points at
/// `bytes`.
#[repr(C, align(64))]
struct Staging {
    send: ibv_send_wr,
    write: ibv_send_wr,
    sge: ibv_sge,
    /// Where the provider names the request that it refused.
    refused: *mut ibv_send_wr,
    bytes: [u8; MAX_INLINE as usize],
}

/// The send side of every QP. It exists before the device is open, with no slots, so that an
/// inline post need not ask whether it is.
pub struct Sender {
    post_send: PostSend,
    /// A leaked box, since it points into itself.
    staging: NonNull<Staging>,
    limits: SendLimits,
    /// The QP in each slot, while it is connected and has lost no work.
    qps: Box<[Option<NonNull<ibv_qp>>]>,
    /// The length of `qps`, or zero while the direct path is shut: one compare checks both.
    direct_slots: usize,
    held: bool,
    /// Empty between calls, unless the doorbell is held.
    chain: Chain,
    /// QPs that are full until they are attached.
    connecting: Vec<QpSlot>,
    /// QPs that lost work which had been accepted. Each appears once.
    broken: Vec<QpSlot>,
    /// Whether a post has been [`PostError::Full`] since this was last cleared.
    pub was_full: bool,
}

impl Sender {
    /// A sender with no slots.
    pub fn closed(post_send: PostSend) -> Self {
        Self::new(post_send, 0, SendLimits::default())
    }

    pub fn new(post_send: PostSend, slots: usize, limits: SendLimits) -> Self {
        let limits = SendLimits { inline: limits.inline.min(MAX_INLINE), ..limits };
        let request = |opcode| ibv_send_wr { opcode, num_sge: 1, ..Default::default() };
        let staging = NonNull::from(Box::leak(Box::new(Staging {
            send: request(IBV_WR_SEND),
            write: request(IBV_WR_RDMA_WRITE),
            sge: ibv_sge::default(),
            refused: ptr::null_mut(),
            bytes: [0; _],
        })));
        let this = staging.as_ptr();
        // SAFETY: the allocation is new, and nothing else refers to it.
        unsafe {
            (*this).send.sg_list = &raw mut (*this).sge;
            (*this).write.sg_list = &raw mut (*this).sge;
            (*this).sge.addr = (&raw mut (*this).bytes).expose_provenance() as u64;
        }
        let mut sender = Self {
            post_send,
            staging,
            limits,
            qps: vec![None; slots].into(),
            direct_slots: 0,
            held: false,
            chain: Chain::new(limits),
            connecting: Vec::with_capacity(slots),
            broken: Vec::with_capacity(slots),
            was_full: false,
        };
        sender.set_held(false);
        sender
    }

    /// Forgets every QP and all collected work, without allocating.
    pub fn close(&mut self) {
        self.qps.fill(None);
        self.chain.clear();
        self.broken.clear();
        self.connecting.clear();
    }

    /// Lets `slot` post to `qp`.
    ///
    /// # Safety
    /// `qp` is connected, takes this sender's limits, and lives until it is detached.
    pub unsafe fn attach(&mut self, slot: QpSlot, qp: *mut ibv_qp) {
        self.detach(slot);
        if let Some(entry) = self.qps.get_mut(slot.index()) {
            *entry = NonNull::new(qp);
        }
    }

    /// Has posts to `slot` try again, until it is attached or detached.
    pub fn await_attachment(&mut self, slot: QpSlot) {
        self.connecting.push(slot);
    }

    /// Refuses further posts to `slot`. Work collected for it must have been started.
    pub fn detach(&mut self, slot: QpSlot) {
        self.connecting.retain(|&other| other != slot);
        if let Some(entry) = self.qps.get_mut(slot.index()) {
            *entry = None;
        }
    }

    fn qp(&self, slot: QpSlot) -> Result<NonNull<ibv_qp>, PostError> {
        let refusal = || if self.connecting.contains(&slot) { PostError::Full } else { REFUSED };
        self.qps.get(slot.index()).copied().flatten().ok_or_else(refusal)
    }

    #[inline(always)]
    pub fn post_inline(
        &mut self,
        slot: QpSlot,
        work: Inline,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        // Zero wraps round, and is refused too: some NICs read a length of zero as 2 GiB.
        let exceeds = |limit: u32| work.len.wrapping_sub(1) >= limit as usize;
        if exceeds(SMALL_INLINE) {
            core::hint::cold_path();
            if exceeds(self.limits.inline) {
                return Err(REFUSED);
            }
        }
        let (staging, qps) = (self.staging.as_ptr(), self.qps.as_ptr());
        // SAFETY: only this sender uses the staging area, and the length fits its bytes. No state
        // has changed if `fill` unwinds. `direct_slots` is at most the length of `qps`, whose
        // entries are live.
        unsafe {
            fill(slice::from_raw_parts_mut((&raw mut (*staging).bytes).cast(), work.len));
            let request = match work.target {
                None => &raw mut (*staging).send,
                Some(target) => {
                    (*staging).write.wr.rdma.remote_addr = target.address;
                    (*staging).write.wr.rdma.rkey = target.key.get();
                    &raw mut (*staging).write
                }
            };
            (*request).wr_id = work.id.get();
            (*request).send_flags = u32::from(work.flags.bits()) | IBV_SEND_INLINE;
            (*staging).sge.length = work.len as u32;
            if slot.index() < self.direct_slots
                && let Some(qp) = *qps.add(slot.index())
            {
                return self.post_staged(qp, request);
            }
        }
        self.post_staged_indirectly(slot, work.target.is_some())
    }

    /// # Safety
    /// `qp` is one of `qps`, and `request` is a staged one that is within the limits.
    #[inline(always)]
    unsafe fn post_staged(
        &mut self,
        qp: NonNull<ibv_qp>,
        request: *mut ibv_send_wr,
    ) -> Result<(), PostError> {
        let staging = self.staging.as_ptr();
        // SAFETY: the caller's promise.
        match unsafe { (self.post_send)(qp.as_ptr(), request, &raw mut (*staging).refused) } {
            0 => Ok(()),
            status => Err(self.staged_refusal(status)),
        }
    }

    #[cold]
    #[inline(never)]
    fn staged_refusal(&mut self, status: i32) -> PostError {
        // SAFETY: only this sender uses the staging area.
        let refused = unsafe { mem::take(&mut (*self.staging.as_ptr()).refused) };
        // A provider that names no request failed after queueing it, so a retry would repeat it.
        if refused.is_null() { PostError::Failed(Fault::Device) } else { self.refusal(status) }
    }

    /// For an empty slot, a held doorbell, or a device with few inline bytes.
    #[cold]
    #[inline(never)]
    fn post_staged_indirectly(&mut self, slot: QpSlot, is_write: bool) -> Result<(), PostError> {
        let (qp, staging) = (self.qp(slot)?, self.staging.as_ptr());
        // SAFETY: only this sender uses the staging area, and the length is checked before use.
        unsafe {
            let request =
                if is_write { &raw mut (*staging).write } else { &raw mut (*staging).send };
            let len = (*staging).sge.length;
            if len > self.limits.inline {
                return Err(REFUSED);
            }
            if !self.held {
                return self.post_staged(qp, request);
            }
            self.make_room();
            self.chain.push_inline(slot, &*request, &(*staging).bytes, len as usize);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`DeviceOps::post`](rclink::device::DeviceOps::post).
    #[inline]
    pub unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        let qp = self.qp(slot)?;
        if !batch.iter().all(|work| self.chain.can_express(work)) {
            return Err(REFUSED);
        }
        for work in batch {
            self.make_room();
            self.chain.push(slot, work);
        }
        if self.held {
            return Ok(());
        }
        if batch.len() > Chain::CAPACITY {
            // Its first part has gone already, so it cannot be refused.
            self.start_collected();
            return Ok(());
        }
        let Some((_, first)) = self.chain.runs().next() else { return Ok(()) };
        let mut refused = ptr::null_mut();
        // SAFETY: the QP is live, the chain is well formed, and the caller vouches for the SGEs.
        let status = unsafe { (self.post_send)(qp.as_ptr(), first, &mut refused) };
        self.chain.clear();
        match status {
            0 => {}
            _ if refused == first => return Err(self.refusal(status)),
            // Some of it may be running, and cannot be taken back.
            _ => {
                self.detach(slot);
                self.broken.push(slot);
            }
        }
        Ok(())
    }

    /// Posts a request with no SGEs at once, behind any that have been collected.
    ///
    /// # Safety
    /// The objects that it names are live.
    pub unsafe fn post_alone(
        &mut self,
        slot: QpSlot,
        request: &mut ibv_send_wr,
    ) -> Result<(), PostError> {
        self.start_collected();
        let (qp, mut refused) = (self.qp(slot)?, ptr::null_mut());
        // SAFETY: the QP is live, and the caller vouches for the rest.
        match unsafe { (self.post_send)(qp.as_ptr(), request, &mut refused) } {
            0 => Ok(()),
            _ if refused.is_null() => Err(PostError::Failed(Fault::Device)),
            status => Err(self.refusal(status)),
        }
    }

    #[cold]
    #[inline(never)]
    fn refusal(&mut self, status: i32) -> PostError {
        match Errno::check(status) {
            Err(Errno(libc::ENOMEM)) => {
                self.was_full = true;
                PostError::Full
            }
            Err(Errno(libc::EIO | libc::ENODEV)) => PostError::Failed(Fault::Device),
            _ => REFUSED,
        }
    }

    pub fn hold(&mut self) {
        self.set_held(true);
    }

    #[inline]
    fn set_held(&mut self, held: bool) {
        let is_direct = !held && self.limits.inline >= SMALL_INLINE;
        self.held = held;
        self.direct_slots = if is_direct { self.qps.len() } else { 0 };
    }

    /// Starts what was collected, and stops collecting.
    #[inline]
    pub fn ring(&mut self) {
        if self.held {
            self.start_collected();
            self.set_held(false);
        }
    }

    fn make_room(&mut self) {
        if self.chain.is_full() {
            self.start_collected();
        }
    }

    /// Posts each run of work requests for one QP in one call.
    #[inline(never)]
    pub fn start_collected(&mut self) {
        for (slot, first) in self.chain.runs() {
            let entry = &mut self.qps[slot.index()];
            let Some(qp) = *entry else { continue };
            // SAFETY: the QP is live, the chain is well formed, and `post` was promised the SGEs.
            if unsafe { (self.post_send)(qp.as_ptr(), first, &mut ptr::null_mut()) } != 0 {
                // Later work requests must not reach the peer across the gap.
                *entry = None;
                self.broken.push(slot);
            }
        }
        self.chain.clear();
    }

    pub fn has_broken(&self) -> bool {
        !self.broken.is_empty()
    }

    /// Takes a QP that lost work which had been accepted.
    pub fn take_broken(&mut self) -> Option<QpSlot> {
        self.broken.pop()
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::leak`, and providers keep no pointer to a request.
        drop(unsafe { Box::from_raw(self.staging.as_ptr()) });
    }
}
