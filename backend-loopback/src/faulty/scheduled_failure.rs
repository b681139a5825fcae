//! An error in the middle of a run of send or receive completions.

use rclink::Fault;
use rclink::device::{Arrival, QpNumber, QpSlot, SendCompletion, WrId};

use super::Countdown;

/// A QP with a work request that will be reported as failed.
///
/// The victim is posted, so that its completion shows when the earlier work requests have finished.
/// The works after it never reach the device, as they would not after a real failure.
#[derive(Debug, Default)]
pub struct ScheduledFailure {
    pub countdown: Countdown<Fault>,
    slot: Option<QpSlot>,
    victim: Option<(WrId, Fault)>,
    followers: heapless::Deque<WrId, 32>,
}

impl ScheduledFailure {
    /// Notes a signalled work request that the device took.
    pub fn posted(&mut self, slot: QpSlot, id: WrId) {
        if self.slot.is_none()
            && let Some(fault) = self.countdown.step()
        {
            self.slot = Some(slot);
            self.victim = Some((id, fault));
        }
    }

    pub fn is(&self, slot: QpSlot) -> bool {
        self.slot == Some(slot)
    }

    pub const fn awaits_victim(&self) -> bool {
        self.victim.is_some()
    }

    /// Takes all of `ids` in the device's place, or none if there is no room.
    pub fn swallow(&mut self, ids: impl ExactSizeIterator<Item = WrId>) -> bool {
        let fits = ids.len() <= self.followers.capacity() - self.followers.len();
        if fits {
            self.followers.extend(ids);
        }
        fits
    }

    /// Fails `completion` if it is the victim's, and then names the QP to stop.
    pub fn strike(&mut self, completion: &mut SendCompletion) -> Option<QpSlot> {
        let (_, fault) = self.victim.take_if(|(id, _)| *id == completion.id)?;
        completion.status = completion.status.and(Err(fault));
        self.slot
    }

    pub fn has_flushed(&self) -> bool {
        self.victim.is_none() && !self.followers.is_empty()
    }

    /// The next work request after the victim, once the victim has been reported.
    pub fn next_flushed(&mut self) -> Option<SendCompletion> {
        if self.awaits_victim() {
            return None;
        }
        let id = self.followers.pop_front();
        if id.is_none() {
            self.slot = None;
        }
        Some(SendCompletion::new(id?, Err(Fault::Flushed)))
    }

    pub fn destroyed(&mut self, slot: QpSlot) {
        if self.is(slot) {
            self.forget_wrs();
        }
    }

    pub fn forget_wrs(&mut self) {
        self.slot = None;
        self.victim = None;
        self.followers.clear();
    }
}

/// A QP on which a receive has been reported as failed.
#[derive(Debug, Default)]
pub struct SpoiledQp {
    pub countdown: Countdown<Fault>,
    number: Option<QpNumber>,
}

impl SpoiledQp {
    pub const fn is_set(&self) -> bool {
        self.countdown.is_running() || self.number.is_some()
    }

    pub fn filter(&mut self, arrival: Arrival) -> Arrival {
        let fault = if self.number == Some(arrival.qp) {
            Fault::Flushed
        } else if let Some(fault) = self.countdown.step() {
            self.number = Some(arrival.qp);
            fault
        } else {
            return arrival;
        };
        Arrival::failed(arrival.qp, arrival.buffer, fault)
    }

    /// A new QP may have the spoiled one's number.
    pub fn created(&mut self, number: QpNumber) {
        self.number.take_if(|spoiled| *spoiled == number);
    }
}
