//! The end of a QP, which on a NIC takes time and loses what has not been waited for.

use rclink::Fault;
use rclink::device::{Arrival, Opcode};

use crate::fabric::Switch;
use crate::port::Port;
use crate::queue_pair::{QueuePair, State};

impl Switch {
    /// Fails a QP, part of the way through any message that is coming to it.
    pub(crate) fn stop(&self, port: &Port, qp: &QueuePair) {
        self.sort_wire();
        let is_sending = |_, peer: &QueuePair| {
            peer.state.get() == State::Connected
                && peer.backlog.front().is_some_and(|first| first.opcode() == Opcode::Send)
        };
        if qp.state.get() == State::Connected && self.with_peer(qp, is_sending) == Some(true) {
            qp.half_filled.set(port.take_receive_buffer());
            port.is_draining.update(|is_draining| is_draining || qp.half_filled.get().is_some());
        }
        self.fail(qp);
    }

    /// Hands back the buffers that the stopped QPs of `port` were filling.
    pub(crate) fn finish_draining(&self, port: &Port) {
        if !port.is_draining.take() {
            return;
        }
        for qp in port.qps.iter() {
            if let Some(buffer) = qp.half_filled.take() {
                let number = qp.identity.get().number;
                port.arrivals.push(Arrival::failed(number, Some(buffer), Fault::Flushed));
            }
        }
    }

    /// Destroys a QP, and drops its work with no completions.
    pub(crate) fn vacate(&self, port: &Port, qp: &QueuePair) {
        if qp.state.get() == State::Vacant {
            return;
        }
        self.sort_wire();
        self.active.retain(|active| !core::ptr::eq(&*active, qp));
        while let Some(request) = qp.backlog.pop() {
            port.free_requests.push(request);
        }
        self.fail(qp);
        qp.state.set(State::Vacant);
        qp.remote.set(None);
        qp.retry.set(None);
        qp.room.set(0);
        qp.unreported.set(0);

        let identity = qp.identity.get();
        qp.half_filled.set(None);
        port.arrivals.retain(|arrival| arrival.qp != identity.number);
        // mlx5 and bnxt_re discard these too. Soft-RoCE leaves them, taking up room.
        if identity.first_psn.get().is_multiple_of(2) {
            port.reports.retain(|report| report.qp != identity);
        }
    }
}
