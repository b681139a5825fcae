//! A send, from its start until its turn comes and a protocol takes it over.

use super::Op;
use super::eager::EagerSend;
use super::fragments::Gathering;

use crate::features::HAS_RNDV;
use crate::ops::{EndpointOps, IfaceOps};
use crate::proto::{Family, Operation, Restrictions};
use crate::worker::budget::Credits;
use crate::worker::label::{Class, Label};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::storage::RequestId;
use crate::{CargoFeature, Error, RendezvousScheme};

#[derive(Clone, Copy, Debug)]
pub struct Send {
    pub label: Label,
    /// Other requests to its peer were running when it started.
    pub is_pipelined: bool,
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Waits for the credits that the best protocol needs, and hands the send to that.
    pub(super) fn begin_send(&mut self, id: RequestId, send: Send) -> Result<Step, Error> {
        let Send { label, is_pipelined } = send;
        let is_synchronous = label.class == Class::Synchronous;
        let operation = if is_synchronous { Operation::SynchronousSend } else { Operation::Send };
        let len = self.state.requests[id].data.len();
        let rendezvous = self.connection().protocols.require(CargoFeature::Rndv);
        if is_synchronous || len > self.connection().limits.eager_limit() as usize {
            rendezvous?;
        }
        let (credits, is_out_of_cells) = (self.peer().credits, self.peer().is_out_of_cells);
        if credits.messages == 0 {
            self.peer().await_credits();
            return Ok(Step::Held);
        }
        let lacks_cells = credits.cells < Credits::for_eager(len).cells;
        let mut restrictions = Restrictions::empty();
        restrictions
            .set(Restrictions::NO_EAGER, lacks_cells && is_out_of_cells && rendezvous.is_ok());
        let op = loop {
            match self.choose(id, operation, is_pipelined, restrictions)?.family {
                Family::Rendezvous(_) if !HAS_RNDV => {
                    return Err(Error::MissingFeature(CargoFeature::Rndv));
                }
                Family::Rendezvous(RendezvousScheme::Messages) if self.had_better_expose(id) => {
                    break self.begin_rndv_send(id, label, RendezvousScheme::Get);
                }
                Family::Rendezvous(scheme) if self.had_better_copy(scheme, len) => {
                    restrictions |= Restrictions::NO_REGISTERING
                }
                Family::Rendezvous(RendezvousScheme::Get | RendezvousScheme::Put)
                    if self.awaits_lanes(id, operation, len) =>
                {
                    return Ok(Step::Held);
                }
                Family::Rendezvous(scheme) => break self.begin_rndv_send(id, label, scheme),
                _ if lacks_cells => {
                    self.peer().await_credits();
                    return Ok(Step::Held);
                }
                Family::ZeroCopy if !self.register(id, 0..len, None) => {
                    restrictions |= Restrictions::NO_REGISTERING
                }
                Family::ZeroCopy => {
                    break Op::EagerSend(EagerSend::new(label, Gathering::ZeroCopy));
                }
                _ => break Op::EagerSend(EagerSend::new(label, self.copying(id))),
            }
        };
        self.peer().traffic.count_sent(len);
        self.state.active(id).op = op;
        if self.state.active(id).lane.is_primary() {
            super::step(self, id)
        } else {
            Ok(Step::Advanced)
        }
    }

    /// Whether a wake-up costs more than the schemes of rendezvous differ by. That is so where the
    /// CPUs copy and the program sleeps, which the cost model does not know of.
    pub(super) fn spares_wakeups(&self) -> bool {
        !crate::IS_MICROCONTROLLER
            && self.state.sleeps_eagerly
            && self.state.config.rendezvous_scheme == RendezvousScheme::Auto
            && self.iface.capabilities().performance.cpu_copies
    }

    /// Whether to offer a get in place of messages, whose RTR would wake both sides once more.
    fn had_better_expose(&self, id: RequestId) -> bool {
        let data = &self.state.requests[id].data;
        self.spares_wakeups() && data.len() > 0 && data.contiguous().is_some() && !data.is_lent()
    }

    /// Whether the device overrules the cost model's choice of `scheme`, which no setting has forced.
    fn had_better_copy(&mut self, scheme: RendezvousScheme, len: usize) -> bool {
        scheme != RendezvousScheme::Messages
            && self.state.config.rendezvous_scheme == RendezvousScheme::Auto
            && self.iface.prefers_messages(self.lane.endpoint, len)
    }
}
