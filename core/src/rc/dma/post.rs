//! Posting work requests (WRs) whose memory the device uses after the call.

use crate::collections::Slot;
use crate::device::{DeviceOps, Opcode, PostError, RemoteAddress, Sge, Work, WorkFlags};
use crate::rc::RcIface;
use crate::rc::state::Seq;
use crate::{Error, Resource};

/// A work request of control traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// A pure grant.
    Grant,
    EmptyWrite,
    /// Of the window in this slot of the registry.
    Invalidation(Slot),
}

impl<D: DeviceOps> RcIface<D> {
    /// Posts admitted WRs as one. The first takes the fence, and the last the other flags.
    ///
    /// # Safety
    /// As for [`DeviceOps::post`]: the caller keeps the SGEs' memory until the last WR ends.
    pub(super) unsafe fn post<const N: usize>(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        wrs: [(Opcode, &[Sge]); N],
    ) -> Result<Seq, Error> {
        let connection = &self.connections[slot];
        let batch: [Work<'_>; N] = core::array::from_fn(|index| {
            let first = if index == 0 { WorkFlags::FENCE } else { WorkFlags::empty() };
            let last = if index == N - 1 { !WorkFlags::FENCE } else { WorkFlags::empty() };
            let id = (connection.posted + (index as u16 + 1)).wr_id(connection.token_bits);
            Work::new(id, flags & (first | last), wrs[index].0, wrs[index].1)
        });
        // SAFETY: the caller's promise.
        match unsafe { self.device.post(slot.into(), &batch) } {
            Ok(()) => {
                let seq = self.posted_data(slot, N as u16, flags);
                if let Some((Opcode::Read(_) | Opcode::Atomic(..), _)) = wrs.last() {
                    self.connections[slot].fence.last_fetch = Some(seq);
                }
                Ok(seq)
            }
            Err(error) => Err(self.on_post_error(slot, error)),
        }
    }

    /// Posts control traffic. The caller accounts for it.
    pub(in crate::rc) fn post_control(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        control: Control,
    ) -> Result<(), PostError> {
        let connection = &self.connections[slot];
        let (id, grant) =
            ((connection.posted + 1).wr_id(connection.token_bits), [self.pinned.grant()]);
        let wr = match control {
            Control::Grant => Work::new(id, flags, Opcode::Send, &grant),
            Control::EmptyWrite => {
                Work::new(id, flags, Opcode::Write(RemoteAddress::default()), &[])
            }
            Control::Invalidation(window) => {
                Work::new(id, flags, Opcode::Invalidate(window.into()), &[])
            }
        };
        // SAFETY: the grant byte is never written after opening.
        unsafe { self.device.post(slot.into(), &[wr]) }
    }

    /// The send buffer that the next claim takes.
    pub(super) fn vacant_send_buffer(&mut self, slot: Slot) -> Result<Slot, Error> {
        self.send_buffers
            .next_vacant()
            .filter(|&buffer| {
                self.pinned.is_registered(buffer) || self.register_late_buffers().is_ok()
            })
            .ok_or_else(|| self.refuse(slot, Resource::SendBuffers))
    }
}
