//! Which peers are in the middle of a write to this device's memory.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use rclink::device::{DeviceKey, MemorySlot, QpNumber, QpSlot};

use super::Shm;
use super::qp::Route;
use crate::link::{LinkId, Links, Status};
use crate::memory::Intent;
use crate::sync::fence;

/// How long the program's own call waits for a peer that is running, and has a write to finish.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub struct Writers {
    /// The QPs whose peers have written since the last look, or were writing then.
    recent: Vec<QpSlot>,
    /// What is left of QPs that were destroyed while their peers were writing.
    stragglers: Vec<(QpNumber, Route)>,
}

impl Writers {
    pub fn reserve(&mut self, qps: usize) {
        self.recent.reserve(qps);
    }

    pub fn forget(&mut self, slot: QpSlot) {
        self.recent.retain(|recent| *recent != slot);
    }
}

/// The key with which a QP's peer is writing, unless that is known to have gone.
fn intent(route: &Route, links: &mut Links) -> Option<DeviceKey> {
    let key = route.outgoing.ring.intent().key()?;
    links.get(route.link).filter(|link| link.status == Status::Open).map(|_| key)
}

impl Shm {
    /// The link of a peer that may yet write with `key`, which has been revoked.
    #[inline]
    pub(super) fn writer_with(&mut self, key: DeviceKey) -> Option<LinkId> {
        self.look_for_writer(key)?;
        // It may have died there.
        self.read_links();
        if self.links.has_news {
            self.expects_hello = true;
            self.wake_self();
        }
        self.look_for_writer(key)
    }

    fn look_for_writer(&mut self, key: DeviceKey) -> Option<LinkId> {
        let Self { writers: Writers { recent, stragglers }, qps, links, .. } = self;
        Intent::find_writers(&self.channels.doorbells().writers, |index| {
            if qps.get_mut(index).is_some_and(|qp| !std::mem::replace(&mut qp.has_writer, true)) {
                recent.push(QpSlot::new(index as u16));
            }
        });
        let mut found = None;
        let mut look = |route: &Route| {
            let intent = intent(route, links);
            found = found.or((intent == Some(key)).then_some(route.link));
            intent.is_some()
        };
        recent.retain(|slot| {
            let qp = &mut qps[slot.index()];
            qp.has_writer = qp.route.as_ref().is_some_and(&mut look);
            qp.has_writer
        });
        stragglers.iter().for_each(|(_, route)| _ = look(route));
        found
    }

    /// Revokes a registration, and waits for the writes that have begun, but not for a peer that
    /// has been stopped.
    #[cold]
    pub(super) fn outwait_writers(&mut self, slot: MemorySlot) {
        let (Some(key), started) = (self.registry.revoke(slot), Instant::now()) else { return };
        while let Some(id) = self.writer_with(key)
            && self.links.get(id).is_some_and(|link| !link.owner.is_stopped())
            && started.elapsed() < PATIENCE
        {
            thread::yield_now();
        }
    }

    /// Lets go of the route of a QP that has stopped, once its peer is not writing. A write that
    /// begins later sees that it has stopped.
    pub(super) fn release_when_unwritten(&mut self, number: QpNumber, route: Route) {
        fence(SeqCst);
        match intent(&route, &mut self.links) {
            Some(_) => self.writers.stragglers.push((number, route)),
            None => self.release_route(number, route),
        }
    }

    pub(super) fn release_stragglers(&mut self) {
        for index in (0..self.writers.stragglers.len()).rev() {
            let (number, route) = self.writers.stragglers.swap_remove(index);
            self.release_when_unwritten(number, route);
        }
    }
}
