//! Sending messages.

use std::time::{Duration, Instant};

use rclink::{Error, Invalid, Label, Peer, Resource, Tag};

use super::memory::Memory;
use super::operation::{Operation, Stage};
use super::{Call, Endpoint, Route, UNTAGGED};
use crate::abi::*;
use crate::domain::Shared;
use crate::errno::{Result, ensure};
use crate::queue::Completion;

/// An inject that has no credits gives `FI_EAGAIN`, so that it never depends on a later call. But a peer
/// that returns none for this long has filled its budget, and waits for something behind the inject.
const CREDIT_PATIENCE: Duration = Duration::from_millis(100);

/// The completions that wait until the peer has the message.
const ACKNOWLEDGED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

/// What a send's call and tag make of it.
#[derive(Clone, Copy)]
struct Outgoing {
    label: Label,
    /// The flags of its completion.
    kind: u64,
    reports: bool,
}

impl Endpoint {
    /// As [`send`](Self::send), if the message needs no request and nothing is wrong. Returns whether
    /// it has gone.
    #[inline(always)]
    pub fn send_at_once(&mut self, shared: &mut Shared, call: Call<'_>, tag: Option<u64>) -> bool {
        let Some(&Some(route)) = self.routes.get(call.address.index()) else { return false };
        let Ok(outgoing) = self.outgoing(call, tag) else { return false };
        self.try_send(shared, call, route, outgoing) == Some(Ok(()))
    }

    /// Sends a message, which is untagged if it has no `tag`.
    pub fn send(&mut self, shared: &mut Shared, call: Call<'_>, tag: Option<u64>) -> Result {
        let outgoing = self.outgoing(call, tag)?;
        let is_inject = call.flags & FI_INJECT != 0;
        ensure(!is_inject || call.parts.len() <= self.inject_size, FI_EMSGSIZE)?;
        let route = self.route(shared, call.address)?;
        match self.try_send(shared, call, route, outgoing) {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) if is_inject && !self.may_queue_inject(error) => {
                self.refuse(shared, Completion::new(call.context, outgoing.kind), error)
            }
            _ => self.start_send(shared, call, route, outgoing),
        }
    }

    #[inline(always)]
    fn outgoing(&self, call: Call<'_>, tag: Option<u64>) -> Result<Outgoing> {
        ensure(tag.unwrap_or(0) & UNTAGGED == 0, FI_EINVAL)?;
        let kind = FI_SEND | if tag.is_some() { FI_TAGGED } else { FI_MSG };
        let tag = Tag(tag.unwrap_or(UNTAGGED));
        let needs_match = call.flags & FI_MATCH_COMPLETE != 0;
        let label = if needs_match { Label::synchronous(tag) } else { tag.into() };
        let label = call.remote_data().map_or(label, |data| label.with_data(data));
        let reports = !call.is_silent && self.setup.transmit.reports(call.flags);
        Ok(Outgoing { label, kind, reports })
    }

    /// Sends with no request, unless the message is one that should have one.
    #[inline(always)]
    fn try_send(
        &mut self,
        shared: &mut Shared,
        call: Call<'_>,
        route: Route,
        Outgoing { label, kind, reports }: Outgoing,
    ) -> Option<std::result::Result<(), Error>> {
        // On a socket, a send that has a request can share its system call with others.
        let is_for_now =
            route.is_shared_memory || call.flags & (FI_INJECT | ACKNOWLEDGED) == FI_INJECT;
        let bytes = call.parts.bytes().filter(|bytes| bytes.len() <= self.inject_size)?;
        if !is_for_now || call.flags & FI_MATCH_COMPLETE != 0 {
            return None;
        }
        let sent = self.worker.try_send(route.peer, label, bytes);
        if sent.is_ok() {
            self.refused_since = None;
            self.report(shared, Completion::new(call.context, kind), reports);
        }
        Some(sent)
    }

    /// Whether an inject that has been refused with `error` is to be copied, and sent later.
    #[cold]
    fn may_queue_inject(&mut self, error: Error) -> bool {
        match error {
            // The peer's segments are shorter than ours.
            Error::Invalid(Invalid::TooLong { .. }) => true,
            Error::TryAgain(Resource::PeerCredits | Resource::QueuedRequests) => {
                self.refused_since.get_or_insert_with(Instant::now).elapsed() >= CREDIT_PATIENCE
            }
            _ => false,
        }
    }

    fn start_send(
        &mut self,
        shared: &mut Shared,
        call: Call<'_>,
        route: Route,
        Outgoing { label, kind, reports }: Outgoing,
    ) -> Result {
        let needs_match = call.flags & FI_MATCH_COMPLETE != 0;
        let needs_flush = !self.is_on_shared_memory(call, route)
            && call.flags & ACKNOWLEDGED != 0
            && !needs_match;
        let memory = Memory::outgoing(call.parts, call.flags & FI_INJECT != 0)?;
        // SAFETY: the operation keeps the memory until its request has been taken.
        match self.worker.start_send(route.peer, label, unsafe { memory.source() }) {
            Ok(request) => {
                let to_flush: Option<Peer> = needs_flush.then_some(route.peer);
                let is_owed = !reports && !needs_match && memory.len() <= self.inject_size;
                let stage = Stage::Sending { request, to_flush, is_owed };
                self.track(
                    request,
                    Operation { context: call.context, kind, reports, memory, stage },
                );
                Ok(())
            }
            Err(refused) => self.refuse(shared, Completion::new(call.context, kind), refused.error),
        }
    }

    /// Finds that out once the peer is connected.
    fn is_on_shared_memory(&mut self, call: Call<'_>, route: Route) -> bool {
        let is_so = route.is_shared_memory
            || self.worker.devices(route.peer).is_ok_and(|choice| choice.backend() == "shm");
        self.routes[call.address.index()] = Some(Route { is_shared_memory: is_so, ..route });
        is_so
    }
}
