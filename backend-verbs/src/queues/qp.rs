//! Creating queue pairs, and moving them between states.

use core::ptr;

use rclink::device::{AckTimeout, Path, Psn, QpSlot, RnrTimer};
use rclink::{Config, SetupError, SetupErrorKind};

use super::ENTRY_BYTES;
use crate::error::Errno;
use crate::owned::Owned;
use crate::port::{Port, Route};
use crate::sender::{MAX_INLINE, SendLimits};
use crate::sys::*;

const CREATING: &str = "creating a queue pair (tx_queue_len)";

/// What all QPs of a device have in common.
pub struct QpTemplate {
    pub route: Route,
    /// What the device grants. It is often more than it was asked for.
    pub limits: SendLimits,
    library: Functions,
    pd: *mut ibv_pd,
    request: ibv_qp_init_attr,
    remote_rights: u32,
    timeout: AckTimeout,
    retry_count: u8,
    rnr_timer: RnrTimer,
    rnr_retry_count: u8,
}

impl QpTemplate {
    /// Finds out what the device grants, by creating QPs on the `shared` queues.
    ///
    /// # Safety
    /// The template and its QPs are dropped before `pd` and the `shared` queues.
    pub unsafe fn probe(
        port: &Port,
        pd: &Owned<ibv_pd>,
        shared: ibv_qp_init_attr,
        route: Route,
        config: &Config,
        depth: usize,
    ) -> Result<Self, SetupError> {
        let cap = ibv_qp_cap {
            max_send_wr: u32::try_from(depth).unwrap_or(u32::MAX),
            max_send_sge: config.tx_min_sge.clamp(1, port.max_spans()).into(),
            max_inline_data: MAX_INLINE.min(config.tx_min_inline.into()),
            ..Default::default()
        };
        // A driver with no atomics may refuse the right to them.
        let atomic = if port.has_atomics() { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let mut template = Self {
            route,
            limits: SendLimits::default(),
            library: port.library,
            pd: pd.as_ptr(),
            request: ibv_qp_init_attr { cap, qp_type: IBV_QPT_RC, ..shared },
            remote_rights: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomic,
            timeout: AckTimeout::nearest(config.timeout),
            retry_count: config.retry_count,
            rnr_timer: RnrTimer::nearest(config.rnr_timeout),
            rnr_retry_count: config.rnr_retry_count,
        };
        let granted = template.negotiate().map_err(|errno| template.creation_error(errno))?;
        template.limits = SendLimits {
            inline: granted.max_inline_data.min(MAX_INLINE),
            spans: granted.max_send_sge.clamp(1, port.max_spans().into()) as u8,
        };
        template.check(&granted)?;
        Ok(template)
    }

    /// Lowers the request until it succeeds. No query gives the inline limit, and a driver may
    /// take fewer spans in a deep queue than it advertises.
    fn negotiate(&mut self) -> Result<ibv_qp_cap, Errno> {
        let wanted = self.request.cap;
        let attempt =
            |cap| self.create_with(cap, QpSlot::new(u16::MAX)).map(|(_, granted)| granted);
        if let Ok(granted) = attempt(wanted) {
            return Ok(granted);
        }
        let mut cap = ibv_qp_cap { max_inline_data: 0, ..wanted };
        let mut granted = loop {
            match attempt(cap) {
                Ok(granted) => break granted,
                Err(errno) if cap.max_send_sge == 1 => return Err(errno),
                Err(_) => cap.max_send_sge -= 1,
            }
        };
        let mut too_much = wanted.max_inline_data + 1;
        while cap.max_inline_data + 1 < too_much {
            let larger =
                ibv_qp_cap { max_inline_data: cap.max_inline_data.midpoint(too_much), ..cap };
            match attempt(larger) {
                Ok(more) => (cap, granted) = (larger, more),
                Err(_) => too_much = larger.max_inline_data,
            }
        }
        self.request.cap = cap;
        Ok(granted)
    }

    fn create_with(
        &self,
        cap: ibv_qp_cap,
        slot: QpSlot,
    ) -> Result<(Owned<ibv_qp>, ibv_qp_cap), Errno> {
        // Asynchronous events find their way back to the slot through this.
        let qp_context = ptr::without_provenance_mut(slot.index());
        let mut request = ibv_qp_init_attr { cap, qp_context, ..self.request };
        let library = &self.library;
        // SAFETY: `probe` was promised that the domain and the queues outlive the QP.
        let qp = unsafe {
            Owned::new(|| (library.ibv_create_qp)(self.pd, &mut request), library.ibv_destroy_qp)
        }?;
        Ok((qp, request.cap))
    }

    fn creation_error(&self, errno: Errno) -> SetupError {
        let ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data, .. } = self.request.cap;
        let payload = (max_send_sge as usize * size_of::<ibv_sge>()).max(max_inline_data as usize);
        errno.pinning(CREATING, max_send_wr as usize * (ENTRY_BYTES + payload))
    }

    fn check(&self, granted: &ibv_qp_cap) -> Result<(), SetupError> {
        let enough = granted.max_send_wr >= self.request.cap.max_send_wr
            && granted.max_send_sge >= self.limits.spans.into()
            && granted.max_inline_data >= self.limits.inline;
        let remedy = "the device granted a smaller send queue; lower tx_queue_len or tx_min_inline";
        enough.then_some(()).ok_or(SetupError::new(SetupErrorKind::Exhausted, CREATING, remedy))
    }

    /// Creates a QP in its reset state.
    pub fn create(&self, slot: QpSlot) -> Result<Owned<ibv_qp>, SetupError> {
        let (qp, granted) =
            self.create_with(self.request.cap, slot).map_err(|errno| self.creation_error(errno))?;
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
            max_rd_atomic: path.read_depth,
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
            if let Err(errno) = self.modify(qp, ibv_qp_attr { qp_state, ..attributes }, mask) {
                // If this fails too, the next attempt fails at its first step.
                let _ = self.enter(qp, IBV_QPS_RESET);
                return Err(errno.during(step));
            }
        }
        Ok(())
    }

    /// Moves a QP to a state that takes no attributes: reset or error.
    pub fn enter(&self, qp: &Owned<ibv_qp>, qp_state: ibv_qp_state) -> Result<(), Errno> {
        self.modify(qp, ibv_qp_attr { qp_state, ..Default::default() }, 0)
    }

    fn modify(
        &self,
        qp: &Owned<ibv_qp>,
        mut attributes: ibv_qp_attr,
        mask: u32,
    ) -> Result<(), Errno> {
        let mask = (mask | IBV_QP_STATE).cast_signed();
        // SAFETY: the QP is live.
        Errno::check(unsafe { (self.library.ibv_modify_qp)(qp.as_ptr(), &mut attributes, mask) })
    }
}
