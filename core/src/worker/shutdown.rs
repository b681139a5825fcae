//! Dropping a worker: sending what it has accepted, and letting go of the requests' data.

use core::time::Duration;

use super::Worker;
use super::request::Stage;
use super::state::State;
use crate::LogLevel;
use crate::ops::{Awaited, IfaceOps};
use crate::unwind::guarded;

/// Real time passes by more than this in this many polls. A clock that does not is a test's, and
/// might never reach the deadline.
const LEAST_TIME: Duration = Duration::from_micros(100);
const POLLS: u32 = 10_000;

impl<I: IfaceOps> Worker<I> {
    /// Whether every send, put and atomic to a connected peer has ended or been stopped, and all that
    /// was sent has arrived. Call it between calls of `progress`.
    pub fn poll_drained(&mut self) -> bool {
        let State { peers, requests, .. } = &self.state;
        let live = peers
            .ids()
            .map(|id| &peers[id])
            .filter(|peer| peer.connection.is_some() || peer.is_lazy());
        let has_frames = peers.ids().any(|id| peers[id].service.frames.is_waiting());
        let is_sending = live.flat_map(|peer| peer.requests.iter(requests)).any(|id| {
            matches!(&requests[id].stage, Stage::Active(active)
                if active.stop_reason.is_none() && !active.op.is_receive())
        });
        !is_sending && !has_frames && self.poll_flush_all()
    }

    /// How long dropping the worker may take, which is `cancel_timeout` at first.
    pub const fn linger(&mut self) -> &mut Duration {
        &mut self.state.linger
    }

    pub(super) fn shut_down(&mut self) {
        // In a forked child, the connections are the parent's.
        if !self.ifaces.iter().any(I::is_inherited) {
            guarded(self, Self::drain, Self::release_requests);
        }
        self.release_requests();
    }

    fn drain(&mut self) {
        let mut before = self.now();
        let deadline = before + self.state.linger;
        loop {
            for _ in 0..POLLS {
                if self.now() >= deadline {
                    return self.warn_undrained();
                } else if self.poll_drained() {
                    return;
                }
                if self.progress() == 0 {
                    self.clock().yield_now();
                }
            }
            if core::mem::replace(&mut before, self.now()) + LEAST_TIME > before {
                return;
            }
        }
    }

    fn warn_undrained(&self) {
        if !self.state.linger.is_zero() {
            log!(
                LogLevel::Warn,
                "a worker was dropped before its peers had taken all that it sent; close them first",
            );
        }
    }

    /// Leaks the data that a device or a peer could still reach, and finishes the datatypes.
    fn release_requests(&mut self) {
        let mut next = self.state.requests.next_used(None);
        while let Some(id) = next {
            let is_unreachable = self.state.let_go(id, &mut self.ifaces);
            let request = &mut self.state.requests[id];
            if !is_unreachable {
                request.data.forget();
            } else if core::mem::take(&mut request.attach().needs_finish) {
                request.data.finish();
            }
            next = self.state.requests.next_used(next);
        }
    }
}
