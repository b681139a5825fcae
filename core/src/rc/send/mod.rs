//! Admitting work requests (WRs), and accounting for them.
//!
//! A data operation checks its arguments, is [admitted](RcIface::admit) and is posted. Only once
//! the device has accepted it does it take credits or count, so a refusal has nothing to undo.

mod control;

use super::RcIface;
use super::state::{Connection, Seq};
use crate::collections::{Slot, Token};
use crate::device::{DeviceOps, PostError, RemoteAddress, WorkFlags};
use crate::memory::RemoteKey;
use crate::ops::{AmId, Operations};
use crate::{Access, Error, Resource};

/// What a data operation takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Needs {
    pub wrs: u16,
    /// The bytes that its longest work request sends.
    pub len: usize,
    pub window: bool,
    pub send_buffer: bool,
    pub completions: usize,
    pub get: bool,
}

impl Needs {
    pub const ONE_WR: Self =
        Self { wrs: 1, len: 0, window: false, send_buffer: false, completions: 0, get: false };
}

#[inline]
pub(super) fn check_len(len: usize, limit: usize) -> Result<(), Error> {
    if len <= limit { Ok(()) } else { Err(Error::too_long(limit)) }
}

impl<D: DeviceOps> RcIface<D> {
    pub(super) fn require(&self, operation: Operations) -> Result<(), Error> {
        self.capabilities.operations.contains(operation).then_some(()).ok_or(Error::Unsupported)
    }

    /// Checks that the endpoint can have all of `needs` now, and returns the flags for its WRs.
    #[inline]
    pub(super) fn admit(&mut self, slot: Slot, needs: Needs) -> Result<WorkFlags, Error> {
        if let Some(resource) = self.shortage(slot, needs) {
            return Err(self.refuse(slot, resource));
        }
        let buffers = &self.send_buffers;
        let low_water = self.settings.buffer_share.low_water(buffers.capacity());
        let signal = needs.completions > 0
            || (needs.send_buffer && buffers.available() <= low_water + 1)
            || self.must_signal(slot, needs.wrs);
        let Connection { fence, burst, .. } = &mut self.connections[slot];
        let is_fenced = fence.is_due(self.fence_seq);
        fence.orders_put |= is_fenced;
        if is_fenced && !self.settings.device_fences && fence.last_fetch.is_some() {
            return Err(self.refuse(slot, Resource::Fence));
        }
        let mut flags = WorkFlags::empty();
        flags.set(WorkFlags::SIGNALED, signal);
        flags.set(WorkFlags::FENCE, is_fenced && self.settings.device_fences);
        flags.set(WorkFlags::SOLICITED, needs.window);
        if burst.is_limited() {
            self.admit_to_burst(slot, needs.wrs, needs.len)?;
            flags |= WorkFlags::SIGNALED;
        }
        Ok(flags)
    }

    /// Control traffic that waits for the next burst goes first, or a stream of data would starve it.
    #[cold]
    fn admit_to_burst(&mut self, slot: Slot, wrs: u16, len: usize) -> Result<(), Error> {
        let connection = &mut self.connections[slot];
        let is_admitted = connection.control.is_empty() && connection.join_burst(wrs, len);
        if is_admitted { Ok(()) } else { Err(self.refuse(slot, Resource::SendQueue)) }
    }

    fn shortage(&self, slot: Slot, needs: Needs) -> Option<Resource> {
        let (connection, settings) = (&self.connections[slot], &self.settings);
        let (buffers, completions) = (self.send_buffers.available(), self.operations.available());
        if self.is_behind_queue(slot) {
            Some(Resource::QueuedRequests)
        } else if self.credits.lacks_reads(connection.reads_held, needs.get) {
            Some(Resource::ReadCredits)
        } else if let Some(resource) = self.queue_shortage(slot, needs.wrs) {
            Some(resource)
        } else if needs.window && connection.window.is_closed() {
            Some(Resource::Window)
        } else if needs.send_buffer
            && !settings.buffer_share.allows(connection.send_buffers_held, 1, buffers)
        {
            Some(Resource::SendBuffers)
        } else if needs.completions > 0
            && !settings.completion_share.allows(
                connection.completions_held,
                needs.completions,
                completions,
            )
        {
            Some(Resource::Completions)
        } else {
            None
        }
    }

    /// Whether sending now would overtake a pending request.
    pub(super) fn is_behind_queue(&self, slot: Slot) -> bool {
        self.arbiter.queued(slot) > 0 && !self.arbiter.is_running(slot)
    }

    /// What is missing for `wrs` more in the device's queues, not counting the reserve.
    fn queue_shortage(&self, slot: Slot, wrs: u16) -> Option<Resource> {
        let outstanding = self.connections[slot].unreserved();
        if outstanding + wrs > self.settings.send_queue_len {
            Some(Resource::SendQueue)
        } else if !self.settings.cq_share.allows(
            outstanding,
            wrs.into(),
            self.credits.cq() as usize,
        ) {
            Some(Resource::CqCredits)
        } else {
            None
        }
    }

    fn must_signal(&self, slot: Slot, wrs: u16) -> bool {
        self.connections[slot].needs_signal(wrs, &self.settings) || self.credits.is_scarce(wrs)
    }

    /// Counts a refusal, and sees to it that what is missing will come back.
    #[cold]
    pub(super) fn refuse(&mut self, slot: Slot, resource: Resource) -> Error {
        let counters = &mut self.connections[slot].counters;
        counters.no_res += 1;
        match resource {
            Resource::Window => counters.fc_no_credit += 1,
            Resource::CqCredits => self.counters.no_cqe += 1,
            Resource::ReadCredits => self.counters.no_reads += 1,
            Resource::SendBuffers => self.counters.tx_no_desc += 1,
            _ => {}
        }
        if let Resource::SendBuffers | Resource::Completions | Resource::PendingRequests = resource
        {
            self.warn_pool_empty(resource);
        }
        if let Resource::SendQueue | Resource::CqCredits | Resource::SendBuffers | Resource::Fence =
            resource
        {
            self.request_acknowledgement(slot);
        }
        self.last_refusal = Some((slot, resource));
        // The sender is waiting now, so completions should not wait for a lull in messages.
        self.sends_due = true;
        Error::TryAgain(resource)
    }

    #[cold]
    pub(super) fn on_post_error(&mut self, slot: Slot, error: PostError) -> Error {
        match error {
            PostError::Full => {
                let connection = &mut self.connections[slot];
                connection.device_full = true;
                connection.end_run();
                self.refuse(slot, Resource::Device)
            }
            PostError::Failed(fault) => self.fail(slot, fault),
        }
    }

    /// As [`posted`](Self::posted), for data: that satisfies a fence, and shows there is no stall.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn posted_data(&mut self, slot: Slot, wrs: u16, flags: WorkFlags) -> Seq {
        let connection = &mut self.connections[slot];
        connection.fence.seq = self.fence_seq;
        connection.device_full = false;
        if !connection.window.is_closed() {
            connection.sweeps_blocked = 0;
        }
        self.posted(slot, wrs, flags)
    }

    /// Accounts for work requests that the device has taken, and returns the number of the last.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn posted(&mut self, slot: Slot, wrs: u16, flags: WorkFlags) -> Seq {
        self.credits.take_cq(wrs);
        self.busy.add(slot);
        let connection = &mut self.connections[slot];
        self.sends_due |= connection.record_posted(wrs, flags, &self.settings);
        connection.posted
    }

    /// The first byte of the endpoint's next message.
    pub(super) fn am_header(&self, slot: Slot, id: AmId) -> u8 {
        id.get() | self.connections[slot].window.next_bits()
    }

    pub(super) fn check_put(&self, key: &RemoteKey, len: usize, limit: usize) -> Result<(), Error> {
        self.require(Operations::PUT)?;
        check_len(len, limit)?;
        Ok(key.permit(Access::WRITE, len)?)
    }

    pub(super) fn check_get(&self, key: &RemoteKey, len: usize, limit: usize) -> Result<(), Error> {
        self.require(Operations::GET)?;
        check_len(len, limit)?;
        Ok(key.permit(Access::READ, len)?)
    }

    /// Where an admitted put goes.
    pub(super) fn put_target(&self, slot: Slot, key: &RemoteKey) -> RemoteAddress {
        key.target(self.connections[slot].fence.orders_put)
    }

    pub(super) fn sent_put(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        connection.fence.orders_put = false;
        connection.counters.put += 1;
    }

    pub(super) fn sent_get(&mut self, slot: Slot, operation: Slot, len: usize) {
        self.operations[operation].read_credits = len as u32;
        self.credits.reads -= len as i64;
        self.connections[slot].reads_held += len as i64;
        self.connections[slot].counters.get += 1;
    }

    /// The operation that [`track`](Self::track) takes next.
    pub(super) fn vacant_operation(&self) -> Result<Slot, Error> {
        self.operations.next_vacant().ok_or(Error::TryAgain(Resource::Completions))
    }

    /// Queues an operation that was admitted with `entries` completions, to end with WR `seq`.
    pub(super) fn track(&mut self, slot: Slot, seq: Seq, entries: usize) -> Result<Token, Error> {
        let (token, operation) =
            self.operations.claim().ok_or(Error::TryAgain(Resource::Completions))?;
        operation.seq = seq;
        let connection = &mut self.connections[slot];
        connection.operations.push_back(&mut self.operations, token.slot());
        connection.completions_held += entries as u16;
        Ok(token)
    }
}
