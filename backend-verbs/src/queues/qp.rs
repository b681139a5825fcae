//! Creating queue pairs, and moving them between states.

use rclink::device::{AckTimeout, Path, Psn, QpSlot, RnrTimer};
use rclink::{Config, SetupError, SetupErrorKind};

use super::{ENTRY_BYTES, too_large};
use crate::error::Errno;
use crate::port::{Port, Quirks, Route};
use crate::sender::{MAX_INLINE, SendLimits};
use crate::sys::*;

const CREATING: &str = "creating a queue pair (tx_queue_len)";

/// What all QPs of a device have in common.
pub struct QpTemplate {
    pub route: Route,
    /// What the device grants. It is often more than it was asked for.
    pub limits: SendLimits,
    request: ibv_qp_cap,
    quirks: Quirks,
    remote_rights: u32,
    timeout: AckTimeout,
    retry_count: u8,
    rnr_timer: RnrTimer,
    rnr_retry_count: u8,
}

impl QpTemplate {
    /// Finds out what the device grants, by creating QPs.
    pub fn probe(
        port: &Port,
        parents: QpParents<'_>,
        route: Route,
        config: &Config,
        depth: usize,
    ) -> Result<Self, SetupError> {
        let max_recv_wr = match parents.receives {
            ReceiveSource::Shared(_) => 0,
            ReceiveSource::Own { depth } => depth,
        };
        let request = ibv_qp_cap {
            max_send_wr: u32::try_from(depth).unwrap_or(u32::MAX),
            max_send_sge: config.tx_min_sge.clamp(1, port.max_spans()).into(),
            max_inline_data: MAX_INLINE.min(config.tx_min_inline.into()),
            max_recv_wr,
            max_recv_sge: max_recv_wr.min(1),
        };
        // A driver with no atomics may refuse the right to them.
        let atomic = if port.has_atomics() { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let mut template = Self {
            route,
            limits: SendLimits::default(),
            request,
            quirks: port.quirks,
            remote_rights: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomic,
            timeout: AckTimeout::nearest(config.timeout),
            retry_count: config.retry_count,
            rnr_timer: RnrTimer::nearest(config.rnr_timeout),
            rnr_retry_count: config.rnr_retry_count,
        };
        let granted = template.negotiate(parents, config)?;
        template.limits = SendLimits {
            inline: granted.max_inline_data.min(MAX_INLINE),
            sges: granted.max_send_sge.clamp(1, port.max_spans().into()) as u8,
        };
        template.check(&granted)?;
        Ok(template)
    }

    /// Lowers the request until it succeeds. No query gives the inline limit, and a driver may
    /// take fewer SGEs in a deep queue than it advertises.
    fn negotiate(
        &mut self,
        parents: QpParents<'_>,
        config: &Config,
    ) -> Result<ibv_qp_cap, SetupError> {
        let wanted = self.request;
        let attempt = |cap| parents.create_qp(cap, u16::MAX.into()).map(|(_, granted)| granted);
        if let Ok(granted) = attempt(wanted) {
            return Ok(granted);
        }
        let mut cap = ibv_qp_cap { max_inline_data: 0, ..wanted };
        while let Err(errno) = attempt(cap) {
            if cap.max_send_sge > 1 {
                cap.max_send_sge -= 1;
                continue;
            }
            // mlx5 reports its depth in blocks, and a work request takes several.
            let fits = |max_send_wr| attempt(ibv_qp_cap { max_send_wr, ..cap }).is_ok();
            return Err(match errno {
                Errno(libc::EINVAL | 0) if fits(1) => {
                    let excess = cap.max_send_wr - largest(1, cap.max_send_wr, fits);
                    too_large("tx_queue_len", config.tx_queue_len.into(), excess.into())
                }
                _ => self.creation_error(errno),
            });
        }
        let fits = |max_inline_data| attempt(ibv_qp_cap { max_inline_data, ..cap }).is_ok();
        self.request =
            ibv_qp_cap { max_inline_data: largest(0, wanted.max_inline_data, fits), ..cap };
        attempt(self.request).map_err(|errno| self.creation_error(errno))
    }

    fn creation_error(&self, errno: Errno) -> SetupError {
        let ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data, max_recv_wr, .. } =
            self.request;
        let payload = (max_send_sge as usize * size_of::<ibv_sge>()).max(max_inline_data as usize);
        let entry = (self.quirks.send_entry_header + payload + size_of::<u32>())
            .next_multiple_of(ENTRY_BYTES);
        // Providers round a queue up to a power of two.
        let sends = (max_send_wr as usize * entry).next_power_of_two();
        errno.pinning(CREATING, sends + max_recv_wr as usize * ENTRY_BYTES)
    }

    fn check(&self, granted: &ibv_qp_cap) -> Result<(), SetupError> {
        let enough = granted.max_send_wr >= self.request.max_send_wr
            && granted.max_send_sge >= self.limits.sges.into()
            && granted.max_inline_data >= self.limits.inline;
        let remedy = "the device granted a smaller send queue; lower tx_queue_len or tx_min_inline";
        enough.then_some(()).ok_or(SetupError::new(SetupErrorKind::Exhausted, CREATING, remedy))
    }

    /// Creates a QP in its reset state.
    pub fn create(
        &self,
        parents: QpParents<'_>,
        slot: QpSlot,
    ) -> Result<Owned<ibv_qp>, SetupError> {
        let created = parents.create_qp(self.request, slot.index());
        let (qp, granted) = created.map_err(|errno| self.creation_error(errno))?;
        self.check(&granted).map(|()| qp)
    }

    /// Takes a QP from reset to ready-to-send, or else back to reset.
    pub fn connect(
        &self,
        qp: &Owned<ibv_qp>,
        first_psn: Psn,
        path: &Path,
    ) -> Result<(), SetupError> {
        const INIT: u32 = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        const RECEIVE: u32 = IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER;
        const SEND: u32 = IBV_QP_SQ_PSN
            | IBV_QP_MAX_QP_RD_ATOMIC
            | IBV_QP_TIMEOUT
            | IBV_QP_RETRY_CNT
            | IBV_QP_RNR_RETRY;
        let attributes = ibv_qp_attr {
            pkey_index: self.route.pkey_index,
            port_num: self.route.port,
            qp_access_flags: self.remote_rights,
            ah_attr: self.route.to(&path.device)?,
            path_mtu: path.mtu.code().into(),
            dest_qp_num: path.qp.number.get(),
            rq_psn: path.qp.first_psn.get(),
            max_dest_rd_atomic: path.read_depth,
            min_rnr_timer: self.rnr_timer.code(),
            sq_psn: first_psn.get(),
            max_rd_atomic: path.initiator_depth,
            timeout: self.timeout.code(),
            retry_cnt: self.retry_count,
            rnr_retry: self.rnr_retry_count,
            ..Default::default()
        };
        for (step, qp_state, mask) in [
            ("initialising a queue pair", IBV_QPS_INIT, INIT),
            ("connecting a queue pair to receive", IBV_QPS_RTR, RECEIVE),
            ("connecting a queue pair to send", IBV_QPS_RTS, SEND),
        ] {
            if let Err(errno) = qp.modify(ibv_qp_attr { qp_state, ..attributes }, mask) {
                // If this fails too, the next attempt fails at its first step.
                let _ = qp.enter(IBV_QPS_RESET);
                return Err(errno.during(step));
            }
        }
        Ok(())
    }
}

/// The largest value up to `most` that `fits`, given that `least` does.
fn largest(mut least: u32, mut most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    while least < most {
        let middle = most - (most - least) / 2;
        if fits(middle) { least = middle } else { most = middle - 1 }
    }
    least
}
