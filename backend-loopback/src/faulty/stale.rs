//! Completions that outlive their QP.

use rclink::Fault;
use rclink::device::{QpSlot, SendCompletion, WrId};

/// The ids of the last work requests posted, and of the last that belonged to destroyed QPs.
#[derive(Debug, Default)]
pub struct Stale {
    recent: heapless::Vec<(QpSlot, WrId), REMEMBERED>,
    orphans: heapless::Vec<WrId, REMEMBERED>,
    replaying: Option<Result<(), Fault>>,
}

const REMEMBERED: usize = 16;

fn remember<T>(list: &mut heapless::Vec<T, REMEMBERED>, item: T) {
    if list.is_full() {
        list.remove(0);
    }
    list.extend([item]);
}

impl Stale {
    pub fn posted(&mut self, slot: QpSlot, id: WrId) {
        // To replay an id that is in use again would hand its memory back too early.
        self.orphans.retain(|orphan| *orphan != id);
        self.recent.retain(|(_, earlier)| *earlier != id);
        remember(&mut self.recent, (slot, id));
    }

    pub fn destroyed(&mut self, slot: QpSlot) {
        self.recent.retain(|&(owner, id)| {
            if owner == slot {
                remember(&mut self.orphans, id);
            }
            owner != slot
        });
    }

    pub fn forget_wrs(&mut self) {
        self.recent.clear();
        self.orphans.clear();
    }

    pub const fn replay(&mut self, status: Result<(), Fault>) {
        self.replaying = Some(status);
    }

    pub fn has_next(&self) -> bool {
        self.replaying.is_some() && !self.orphans.is_empty()
    }

    pub fn next(&mut self) -> Option<SendCompletion> {
        if self.orphans.is_empty() {
            self.replaying = None;
        }
        self.replaying.map(|status| SendCompletion::new(self.orphans.remove(0), status))
    }
}
