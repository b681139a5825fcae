//! What the manual demands of a request. Breaking any of it fails the test.

use super::Nic;
use crate::sys::*;

impl Nic {
    /// Whether a region has the bytes and `rights`. Its local key is one below its remote key.
    pub(super) fn allows(&self, remote_key: u32, address: u64, len: usize, rights: u32) -> bool {
        self.ranges.get(&remote_key).is_some_and(|(range, _)| {
            let is_within = range.start <= address && address + len as u64 <= range.end;
            is_within && self.rights[&remote_key] & rights == rights
        })
    }

    /// The address in this process of an IOVA of the region with this remote key. Any other key's
    /// addresses are this process's.
    pub(super) fn translate(&self, remote_key: u32, iova: u64) -> u64 {
        self.ranges.get(&remote_key).map_or(iova, |(range, start)| iova - range.start + start)
    }

    pub(super) fn check_sge(&mut self, sge: &ibv_sge, rights: u32) -> Result<(), i32> {
        let is_allowed = self.allows(sge.lkey + 1, sge.addr, sge.length as usize, rights);
        self.require(is_allowed, "a span outside its region")
    }

    pub(super) fn check_send(
        &mut self,
        cap: ibv_qp_cap,
        request: &ibv_send_wr,
        sges: &[ibv_sge],
    ) -> Result<(), i32> {
        match request.opcode {
            // SAFETY: it checks that the objects are live before it reads them.
            IBV_WR_BIND_MW => return unsafe { self.check_bind(request) },
            IBV_WR_LOCAL_INV => return Ok(()),
            _ => {}
        }
        let has = |flag| request.send_flags & flag != 0;
        let len: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
        let is_fetch = !matches!(request.opcode, IBV_WR_SEND | IBV_WR_RDMA_WRITE);
        self.require(sges.len() <= cap.max_send_sge as usize, "too many spans")?;
        self.require(sges.iter().all(|sge| sge.length > 0), "an empty span")?;
        self.require(len <= self.port.max_msg_sz.into(), "too long a message")?;
        self.require(!has(IBV_SEND_SOLICITED) || request.opcode == IBV_WR_SEND, "soliciting")?;
        if request.opcode == IBV_WR_RDMA_READ {
            let limit = self.limits.max_sge_rd as usize;
            self.require(limit == 0 || sges.len() <= limit, "too many spans for a read")?;
        } else if is_fetch {
            self.require(self.limits.atomic_cap != IBV_ATOMIC_NONE, "atomics that are absent")?;
            let is_word = matches!(sges, [sge] if sge.length == 8 && sge.addr % 8 == 0);
            self.require(is_word, "a reply that is not one aligned word")?;
        }
        if has(IBV_SEND_INLINE) {
            self.require(!is_fetch, "an inline read or atomic")?;
            return self.require(len <= cap.max_inline_data.into(), "too many inline bytes");
        }
        let rights = if is_fetch { IBV_ACCESS_LOCAL_WRITE } else { 0 };
        sges.iter().try_for_each(|sge| self.check_sge(sge, rights))
    }

    pub(super) fn check_transition(
        &mut self,
        from: ibv_qp_state,
        new: &ibv_qp_attr,
        mask: u32,
    ) -> Result<(), i32> {
        let to = new.qp_state;
        let allowed =
            to == IBV_QPS_RESET || to == from + 1 || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
        self.require(allowed, "a change of state that the specification forbids")?;
        let (route, limits) = (&new.ah_attr, &self.limits);
        let (required, is_valid) = match to {
            IBV_QPS_INIT => (
                IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                usize::from(new.pkey_index) < self.pkeys.len()
                    && (new.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC == 0
                        || limits.atomic_cap != IBV_ATOMIC_NONE),
            ),
            IBV_QPS_RTR => (
                (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
                    | (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
                new.path_mtu <= self.port.active_mtu
                    && i32::from(new.max_dest_rd_atomic) <= limits.max_qp_rd_atom
                    && (new.rq_psn | new.dest_qp_num) >> 24 == 0
                    && match route.is_global {
                        0 => u32::from(self.port.link_layer) != IBV_LINK_LAYER_ETHERNET,
                        _ => self.gids.contains_key(&route.grh.sgid_index.into()),
                    },
            ),
            IBV_QPS_RTS => (
                (IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
                    | (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY),
                i32::from(new.max_rd_atomic) <= limits.max_qp_init_rd_atom
                    && (new.sq_psn >> 24, new.timeout >> 5) == (0, 0)
                    && new.retry_cnt.max(new.rnr_retry) <= 7,
            ),
            _ => (0, true),
        };
        self.require(mask == required | IBV_QP_STATE, "the wrong attributes for a state")?;
        self.require(is_valid, "an attribute beyond the device's limits")
    }
}
