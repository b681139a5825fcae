//! The NICs that the fake imitates, as rdma-core 56 and Linux 6.12 drive them. Limits that come
//! from firmware are plausible values.

use super::Nic;
use crate::sys::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Model {
    /// Only what the manual says.
    #[default]
    Manual,
    Mlx5,
    BnxtRe,
    /// The E810, which has no shared receive queue and no atomics.
    Irdma,
    /// It has a shared receive queue, and never says that a QP has taken its last buffer.
    Qedr,
}

impl Model {
    pub fn adjust(self, limits: &mut ibv_device_attr) {
        if matches!(self, Self::Mlx5 | Self::BnxtRe | Self::Irdma) {
            limits.device_cap_flags |= IBV_DEVICE_MEM_WINDOW_TYPE_2B;
            limits.max_mw = 1 << 16;
        }
        match self {
            Self::Manual => {}
            Self::Qedr => limits.vendor_id = 0x1077,
            Self::Mlx5 => {
                limits.vendor_id = 0x2c9;
                limits.max_sge_rd = 30;
                limits.max_qp_wr = 1 << 15;
                limits.max_srq_wr = (1 << 15) - 1;
            }
            Self::BnxtRe => {
                limits.vendor_id = 0x14e4;
                limits.max_sge = 6;
                limits.max_sge_rd = 6;
                limits.max_qp_rd_atom = 126;
                limits.max_qp_init_rd_atom = 126;
                limits.atomic_cap = IBV_ATOMIC_GLOB;
            }
            Self::Irdma => {
                limits.vendor_id = 0x8086;
                limits.atomic_cap = IBV_ATOMIC_NONE;
                limits.max_srq = 0;
                limits.max_srq_wr = 0;
            }
        }
    }

    /// The memory that a QP locks, given what it was granted.
    pub const fn locked_by_qp(self, cap: ibv_qp_cap) -> usize {
        match self {
            Self::Mlx5 => {
                (cap.max_send_wr * (cap.max_inline_data + 196)).next_power_of_two() as usize
            }
            _ => cap.max_send_wr as usize * 64,
        }
    }

    /// How many reads and atomics a QP serves, when it is asked for `depth`. mlx5 rounded it down from
    /// about Linux 5.8 until 6.12.
    pub const fn reads_served(self, depth: u8) -> u8 {
        if matches!(self, Self::Mlx5) { 1 << depth.ilog2() } else { depth }
    }

    /// How many reads and atomics a QP keeps on the wire, when it is asked for `depth`.
    pub const fn reads_on_the_wire(self, depth: u8) -> u8 {
        if matches!(self, Self::Mlx5) { depth.next_power_of_two() } else { depth }
    }
}

impl Nic {
    pub fn imitate(&mut self, model: Model) {
        self.model = model;
        model.adjust(&mut self.limits);
    }

    /// What a QP that asks for `cap` gets, or the `errno` that it leaves.
    pub(super) fn grant(&self, cap: ibv_qp_cap) -> Result<ibv_qp_cap, i32> {
        let ibv_qp_cap {
            max_send_wr: work_requests,
            max_send_sge: sges,
            max_inline_data: inline,
            ..
        } = cap;
        let is_advertised = work_requests.max(cap.max_recv_wr) <= self.limits.max_qp_wr as u32
            && sges <= self.max_cap.max_send_sge.min(self.limits.max_sge as u32);
        match self.model {
            Model::BnxtRe if !is_advertised || inline > 96 => Err(0),
            _ if !is_advertised || inline > self.max_cap.max_inline_data => Err(libc::EINVAL),
            Model::Mlx5 => {
                const HEADERS: u32 = 192;
                let size = (HEADERS + (16 * sges).max(4 + inline)).next_multiple_of(64);
                let bytes = (work_requests * size).next_power_of_two();
                let (max_send_wr, max_inline_data) = (bytes / size, size - HEADERS - 4);
                let fits = bytes / 64 <= self.limits.max_qp_wr as u32;
                fits.then_some(ibv_qp_cap { max_send_wr, max_inline_data, ..cap })
                    .ok_or(libc::EINVAL)
            }
            _ => Ok(self.granted_cap.unwrap_or(cap)),
        }
    }
}
