//! Closing an endpoint, which loses nothing that the program has been told is sent.

use std::collections::BTreeSet;
use std::time::Duration;

use rclink::{Peer, Traffic};

use super::operation::Stage;
use super::{Endpoint, Side};
use crate::domain::{Domain, EndpointId, State};

impl Endpoint {
    /// The operations that have not ended are dropped with no completion, as fi_endpoint(3) allows. The
    /// domain's other endpoints go on meanwhile, since they may be its peers.
    pub fn close(domain: &Domain, id: EndpointId) {
        let patience = domain.with(|state| state.endpoints[id.0].stop_operations());
        let wait_until = |limit, is_done: &dyn Fn(&Self) -> bool| {
            let poll = |state: &mut State| is_done(&state.endpoints[id.0]).then_some(());
            if domain.wait(Some(limit), poll).is_none() {
                log::warn!("an endpoint is closed before its peers have taken all that it sent");
            }
        };
        wait_until(patience, &|endpoint| !endpoint.owes_operations());
        // A peer that does not let go of a cancelled operation's memory is not waited for.
        let limit = domain.with(|state| {
            let endpoint = &mut state.endpoints[id.0];
            if endpoint.has_lent_memory() { *endpoint.worker.linger() } else { patience }
        });
        let peers = domain.with(|state| state.endpoints[id.0].close_peers());
        wait_until(limit, &|endpoint| {
            peers.iter().all(|&peer| endpoint.worker.snapshot().peer(peer).is_none())
        });
        domain.with(|state| state.endpoints.remove(id.0).drop_worker());
    }

    /// Gives how long the rest may take.
    fn stop_operations(&mut self) -> Duration {
        self.log_traffic();
        self.setup.transmit = Side::default();
        self.setup.receive = Side::default();
        self.setup.counters = Default::default();
        self.multi_receives.stop();
        for (_, operation) in &self.operations {
            let _ = match operation.stage {
                Stage::Sending { request, is_owed: false, .. } => self.worker.cancel(request),
                Stage::Receiving(request) => self.worker.cancel(request),
                _ => Ok(()),
            };
        }
        self.patience
    }

    /// Whether an operation is under way that the program may take for done, since its success is never reported.
    fn owes_operations(&self) -> bool {
        self.operations.iter().any(|(_, operation)| match operation.stage {
            Stage::Sending { is_owed, .. } => is_owed,
            Stage::Transferring(_) | Stage::Flushing(_) | Stage::Atomic(_) => !operation.reports,
            _ => false,
        })
    }

    fn has_lent_memory(&self) -> bool {
        self.operations.iter().any(|(_, operation)| operation.stage.lends_memory())
    }

    fn close_peers(&mut self) -> Vec<Peer> {
        let peers = Vec::from_iter(self.worker.snapshot().peers().map(|state| state.peer));
        for &peer in &peers {
            let _ = self.worker.start_close(peer).and_then(|close| self.worker.abandon(close));
        }
        peers
    }

    fn drop_worker(mut self) {
        *self.worker.linger() = Duration::ZERO;
        drop(self.worker);
        // A peer that has stopped may still be able to reach the memory of these.
        self.operations.drain().filter(|it| it.stage.lends_memory()).for_each(std::mem::forget);
    }

    fn log_traffic(&self) {
        let snapshot = self.worker.snapshot();
        let Traffic { sent_messages, sent_bytes, received_messages, received_bytes, .. } =
            snapshot.traffic();
        let choices = snapshot.peers().filter_map(|state| self.worker.devices(state.peer).ok());
        let backends = Vec::from_iter(BTreeSet::from_iter(choices.map(|choice| choice.backend())));
        log::info!(
            "sent {sent_messages} messages and {sent_bytes} bytes, \
             received {received_messages} messages and {received_bytes} bytes, over {}",
            if backends.is_empty() { "none".to_owned() } else { backends.join(",") },
        );
    }
}
