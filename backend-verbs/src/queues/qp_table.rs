//! The life of each queue pair: new, resolving, connected, draining, drained.
//!
//! A QP that is destroyed too early takes buffers of the shared receive queue with it. So a stopped
//! QP counts as drained only when all of those that it took are in the completion queue. A QP
//! with its own receive queue loses no buffer, and waits only for its last messages.

use core::hash::BuildHasher;
use core::time::Duration;
use std::collections::VecDeque;
use std::hash::RandomState;

use rclink::device::{DeviceEvent, LinkKind, Path, Psn, QpIdentity, QpNumber, QpSlot};
use rclink::{Fault, Instant, SetupError, ucx};

use super::AT_ONCE;
use super::qp::QpTemplate;
use crate::error::{Errno, invalid};
use crate::sys::*;

const NOT_NEW: SetupError = invalid("connecting a queue pair", "the slot holds no new queue pair");

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    /// It is to be connected once its peer's link-layer address is known.
    Resolving,
    Connected,
    /// In its error state since the last tick.
    Stopped,
    /// It may take receive buffers until then.
    Settling(Instant),
    Drained,
}

struct Qp {
    handle: Owned<ibv_qp>,
    first_psn: Psn,
    state: State,
    /// The device can say so before it is stopped, if the QP fails by itself.
    took_last_receive: bool,
}

pub struct QpTable {
    slots: Box<[Option<Qp>]>,
    pub template: QpTemplate,
    /// How long a stopped QP waits to hear that it has taken its last receive buffer.
    grace: Duration,
    /// The QPs that are stopped but not drained.
    draining: Vec<QpSlot>,
    /// Failures to report, at most one for each QP.
    failures: VecDeque<(QpSlot, Fault)>,
}

impl QpTable {
    pub fn new(template: QpTemplate, slots: usize, grace: Duration) -> Self {
        Self {
            slots: (0..slots).map(|_| None).collect(),
            template,
            grace,
            draining: Vec::with_capacity(slots),
            failures: VecDeque::with_capacity(slots),
        }
    }

    fn get(&self, slot: QpSlot) -> Option<&Qp> {
        self.slots.get(slot.index())?.as_ref()
    }

    pub fn connected(&self, slot: QpSlot) -> Option<&Owned<ibv_qp>> {
        self.get(slot).filter(|qp| qp.state == State::Connected).map(|qp| &qp.handle)
    }

    pub fn create(
        &mut self,
        parents: QpParents<'_>,
        slot: QpSlot,
    ) -> Result<QpIdentity, SetupError> {
        let Some(place @ None) = self.slots.get_mut(slot.index()) else {
            return Err(invalid(
                "creating a queue pair",
                "the slot is in use, or beyond max_endpoints",
            ));
        };
        let handle = self.template.create(parents, slot)?;
        let number = handle.number();
        // Packets of an earlier QP with this number then fall outside the new one's window.
        let first_psn = Psn::new(RandomState::new().hash_one(number) as u32);
        *place = Some(Qp { handle, first_psn, state: State::New, took_last_receive: false });
        Ok(QpIdentity::new(QpNumber::new(number), first_psn))
    }

    /// Connects a new QP, which then lives until [`destroy`](Self::destroy) or the table's end.
    pub fn connect(&mut self, slot: QpSlot, path: &Path) -> Result<*mut ibv_qp, SetupError> {
        let Some(Some(qp @ Qp { state: State::New | State::Resolving, .. })) =
            self.slots.get_mut(slot.index())
        else {
            return Err(NOT_NEW);
        };
        let to_ucx = path.device.kind() == LinkKind::UCX;
        let first_psn = if to_ucx { ucx::FIRST_PSN } else { qp.first_psn };
        self.template.connect(&qp.handle, first_psn, path)?;
        qp.state = State::Connected;
        Ok(qp.handle.as_ptr())
    }

    pub fn stop(&mut self, slot: QpSlot) {
        let Some(Some(qp)) = self.slots.get_mut(slot.index()) else { return };
        match qp.state {
            // It has had no work and no buffers, and a QP in reset cannot enter its error state.
            State::New | State::Resolving => qp.state = State::Drained,
            State::Connected => {
                // If the device refuses, the grace runs out and destroying the QP ends its work.
                let _ = qp.handle.enter(IBV_QPS_ERR);
                qp.state = State::Stopped;
                self.draining.push(slot);
            }
            _ => {}
        }
    }

    pub fn check_new(&self, slot: QpSlot) -> Result<(), SetupError> {
        self.get(slot).filter(|qp| qp.state == State::New).map(drop).ok_or(NOT_NEW)
    }

    pub fn await_resolution(&mut self, slot: QpSlot) {
        self.slots[slot.index()].iter_mut().for_each(|qp| qp.state = State::Resolving);
    }

    pub fn is_resolving(&self, slot: QpSlot) -> bool {
        self.get(slot).is_some_and(|qp| qp.state == State::Resolving)
    }

    /// Stops a QP that the iface takes to be connected, and has that reported.
    pub fn fail(&mut self, slot: QpSlot, fault: Fault) {
        if self.connected(slot).is_some() || self.is_resolving(slot) {
            self.stop(slot);
            self.failures.push_back((slot, fault));
        }
    }

    pub fn has_failure(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn take_failure(&mut self) -> Option<DeviceEvent> {
        self.failures.pop_front().map(|(slot, fault)| DeviceEvent::QpFailed(slot, fault))
    }

    /// This is not reported as a failure, or it would hide the cause that a completion gives.
    pub fn last_receive_taken(&mut self, slot: QpSlot) {
        if let Some(Some(qp)) = self.slots.get_mut(slot.index()) {
            qp.took_last_receive = true;
        }
    }

    pub fn advance_drains(&mut self, now: Instant) {
        self.draining.retain(|slot| {
            let Some(qp) = &mut self.slots[slot.index()] else { return false };
            if qp.state == State::Stopped {
                qp.state = State::Settling(now + self.grace);
            }
            if matches!(qp.state, State::Settling(until) if qp.took_last_receive || now >= until) {
                qp.state = State::Drained;
            }
            qp.state != State::Drained
        });
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadline = |qp: &Qp| match qp.state {
            State::Settling(until) if !qp.took_last_receive => until,
            _ => AT_ONCE,
        };
        self.draining.iter().filter_map(|&slot| self.get(slot)).map(deadline).min()
    }

    pub fn is_drained(&self, slot: QpSlot) -> bool {
        self.get(slot).is_none_or(|qp| qp.state == State::Drained)
    }

    /// After a failure the slot stays in use, and the call can be repeated.
    pub fn destroy(&mut self, slot: QpSlot, channel: &Channel) -> Result<(), SetupError> {
        const STEP: &str = "destroying a queue pair";
        let qp = self.slots.get_mut(slot.index()).and_then(Option::take);
        let qp = qp.ok_or(invalid(STEP, "the slot holds none"))?;
        if let Err((handle, errno)) = qp.handle.release(channel) {
            self.slots[slot.index()] = Some(Qp { handle, ..qp });
            return Err(errno.during(STEP));
        }
        self.draining.retain(|&other| other != slot);
        self.failures.retain(|&(other, _)| other != slot);
        Ok(())
    }

    pub fn close(self) -> Result<(), Errno> {
        self.slots.into_iter().flatten().map(|qp| qp.handle.destroy()).fold(Ok(()), Result::and)
    }
}
