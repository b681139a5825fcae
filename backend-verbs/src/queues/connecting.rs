//! Connecting a QP, now or as soon as its peer's link-layer address is known.

use core::time::Duration;

use rclink::device::{Path, QpSlot, Resolution};
use rclink::{Fault, Instant, SetupError, SetupErrorKind};

use super::OpenQueues;
use crate::port::Port;
use crate::sys::*;

/// How long connecting waits for a search to end. A neighbour that is up answers well within this.
/// Its QP is then ready at once, as it must be if the program goes on to compute.
const PROMPT_ANSWER: Duration = Duration::from_millis(10);
/// The time between two looks at a search, while connecting waits and afterwards.
const GLANCE: Duration = Duration::from_micros(100);
const POLL_PERIOD: Duration = Duration::from_millis(1);

const UNANSWERED: SetupError = SetupError::new(
    SetupErrorKind::Unreachable,
    "finding the peer's Ethernet address",
    "nothing answered ARP; check the route to the peer, and gid_index",
);

/// The QPs that wait for a search.
#[derive(Default)]
pub struct Unresolved {
    qps: Vec<(QpSlot, Path)>,
    pub next_look: Option<Instant>,
}

impl OpenQueues {
    /// Connects a new QP, which then lives until it is destroyed. Gives `None` if that is left to
    /// [`finish_connecting`](Self::finish_connecting).
    pub fn connect_qp(
        &mut self,
        port: &Port,
        slot: QpSlot,
        path: &Path,
    ) -> Result<Option<*mut ibv_qp>, SetupError> {
        self.require_health("connecting a queue pair")?;
        self.qps.check_new(slot)?;
        let route = &mut self.qps.template.route;
        route.find_again(port)?;
        route.to(&path.device)?;
        let Some(ip) = route.neighbour(&path.device) else {
            return self.connect_resolved(slot, path).map(Some);
        };
        loop {
            let route = &mut self.qps.template.route;
            match route.resolve(&path.device) {
                Resolution::Pending
                    if route.neighbours.age(ip).is_some_and(|age| age < PROMPT_ANSWER) =>
                {
                    std::thread::sleep(GLANCE);
                }
                Resolution::Pending => break,
                Resolution::Failed => {
                    route.neighbours.forget(ip);
                    return Err(UNANSWERED);
                }
                _ => return self.connect_resolved(slot, path).map(Some),
            }
        }
        self.qps.await_resolution(slot);
        self.unresolved.qps.retain(|&(other, _)| other != slot);
        self.unresolved.qps.push((slot, *path));
        self.unresolved.next_look = Some(super::AT_ONCE);
        Ok(None)
    }

    fn connect_resolved(&mut self, slot: QpSlot, path: &Path) -> Result<*mut ibv_qp, SetupError> {
        let qp = self.qps.connect(slot, path)?;
        if let Some(queues) = self.receives.per_qp() {
            queues.admit(slot, &mut self.qps);
        }
        Ok(qp)
    }

    /// Connects or fails each QP whose search has ended, and gives those that it has connected to
    /// `on_connected`.
    pub fn finish_connecting(
        &mut self,
        now: Instant,
        mut on_connected: impl FnMut(QpSlot, *mut ibv_qp),
    ) {
        self.qps.template.route.neighbours.expire();
        if self.unresolved.next_look.is_none_or(|due| now < due) {
            return;
        }
        let mut qps = core::mem::take(&mut self.unresolved.qps);
        qps.retain(|&(slot, path)| {
            if !self.qps.is_resolving(slot) {
                return false;
            }
            let connected = match self.qps.template.route.resolve(&path.device) {
                Resolution::Pending => return true,
                Resolution::Failed => Err(UNANSWERED),
                _ => self.connect_resolved(slot, &path),
            };
            match connected {
                Ok(qp) => on_connected(slot, qp),
                Err(_) => self.qps.fail(slot, Fault::Unreachable),
            }
            false
        });
        self.unresolved =
            Unresolved { next_look: (!qps.is_empty()).then(|| now + POLL_PERIOD), qps };
    }
}
