//! Receiving messages, and peeking at them.

use rclink::{Error, Filter, Invalid, Peer, Tag, Wanted};

use super::memory::Memory;
use super::operation::{Ending, Operation, OperationId, Stage};
use super::{Call, Endpoint, UNTAGGED};
use crate::abi::*;
use crate::domain::Shared;
use crate::errno::{Errno, INVALID, Result, ensure};
use crate::queue::{Completion, Failure};
use crate::vector::Address;

const TAGGED_RECEIVE: u64 = FI_RECV | FI_TAGGED;

/// Whether a receive from one peer has failed only because that has closed. An MPI program may still
/// cancel such a receive, so it is no error.
pub(super) const fn is_orphaned(error: Error) -> bool {
    matches!(error, Error::Closed | Error::Invalid(Invalid::StaleHandle))
}

impl Endpoint {
    #[inline(always)]
    pub fn receive_tagged(
        &mut self,
        shared: &mut Shared,
        call: Call<'_>,
        tag: u64,
        ignore: u64,
    ) -> Result {
        if call.flags & (FI_PEEK | FI_CLAIM | FI_DISCARD) != 0 {
            return self.peek_or_claim(shared, call, tag, ignore);
        }
        let filter = self.tagged_filter(shared, call.address, tag, ignore)?;
        let reports = self.setup.receive.reports(call.flags);
        if let Some(piece) = call.parts.single()
            // SAFETY: the operation is kept until its request has been taken.
            && let Ok(request) = self.worker.start_receive(filter, unsafe { Memory::in_place(piece).sink() })
        {
            // It is built in its place, since a copy would have to wait for the stores of its fields.
            let id = OperationId(self.operations.insert(Operation::BLANK));
            let operation = &mut self.operations[id.0];
            operation.context = call.context;
            operation.kind = TAGGED_RECEIVE;
            operation.reports = reports;
            operation.memory = Memory::in_place(piece);
            operation.stage = Stage::Receiving(request);
            self.follow(request, id);
            return Ok(());
        }
        self.receive_otherwise(shared, call, filter)
    }

    /// Starts a tagged receive into several buffers, or one that the worker has just refused.
    #[inline(never)]
    fn receive_otherwise(&mut self, shared: &mut Shared, call: Call<'_>, filter: Filter) -> Result {
        let operation = self.new_receive(call, TAGGED_RECEIVE)?;
        self.start_receive(shared, filter.into(), operation)
    }

    pub fn receive_untagged(&mut self, shared: &mut Shared, call: Call<'_>) -> Result {
        let filter = self.directed(shared, call.address, Tag(UNTAGGED).into())?;
        let operation = self.new_receive(call, FI_RECV | FI_MSG)?;
        let is_multi = call.flags & FI_MULTI_RECV != 0;
        ensure(!is_multi || call.parts.single().is_some(), FI_EINVAL)?;
        if is_multi || self.multi_receives.are_waiting() {
            let source = self.source(shared, call.address)?;
            self.multi_receives.add(filter, source, operation, is_multi);
            self.fill_multi_receives(shared);
            if let Some(peer) = source
                && let Err(error) = self.worker.check_usable(peer)
            {
                self.fail_multi_receives(shared, peer, error);
            }
            return Ok(());
        }
        self.start_receive(shared, filter.into(), operation)
    }

    #[inline(always)]
    fn tagged_filter(
        &mut self,
        shared: &Shared,
        source: Address,
        tag: u64,
        ignore: u64,
    ) -> Result<Filter> {
        ensure(tag & !ignore & UNTAGGED == 0, FI_EINVAL)?;
        self.directed(shared, source, Filter::masked(Tag(tag & !UNTAGGED), !ignore | UNTAGGED))
    }

    /// Without `FI_DIRECTED_RECV`, a receive's source is ignored.
    #[inline(always)]
    fn source(&mut self, shared: &Shared, address: Address) -> Result<Option<Peer>> {
        if address == Address::ANY || self.setup.caps & FI_DIRECTED_RECV == 0 {
            return Ok(None);
        }
        Ok(Some(self.route(shared, address)?.peer))
    }

    #[inline(always)]
    fn directed(&mut self, shared: &Shared, address: Address, filter: Filter) -> Result<Filter> {
        Ok(self.source(shared, address)?.map_or(filter, |peer| filter.only_from(peer)))
    }

    #[inline(always)]
    fn new_receive(&self, call: Call<'_>, kind: u64) -> Result<Operation> {
        let (reports, memory) =
            (self.setup.receive.reports(call.flags), Memory::incoming(call.parts)?);
        Ok(Operation { context: call.context, kind, reports, memory, stage: Stage::Orphaned })
    }

    #[inline(always)]
    pub(super) fn start_receive(
        &mut self,
        shared: &mut Shared,
        wanted: Wanted,
        operation: Operation,
    ) -> Result {
        // SAFETY: the operation keeps the memory until its request has been taken.
        match self.worker.start_receive(wanted, unsafe { operation.memory.sink() }) {
            Ok(request) => {
                self.track(request, Operation { stage: Stage::Receiving(request), ..operation })
            }
            Err(refused) if is_orphaned(refused.error) => _ = self.operations.insert(operation),
            Err(refused) => return self.refuse(shared, operation.completion(), refused.error),
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn on_received(&mut self, shared: &mut Shared, id: OperationId, ending: Ending) {
        if ending.envelope.is_none() && ending.status.is_err_and(is_orphaned) {
            self.operations[id.0].stage = Stage::Orphaned;
            return;
        }
        let operation = self.operations.remove(id.0);
        let reports = operation.reports;
        self.report(shared, self.describe(operation, ending), reports);
    }

    /// The completion of a receive, whose bytes are then in the program's buffers.
    #[inline(always)]
    pub(super) fn describe(&self, operation: Operation, ending: Ending) -> Completion {
        let mut completion = operation.completion().with_status(ending.status);
        if let Some(envelope) = ending.envelope {
            completion = completion.with_message(self.id, envelope, operation.memory.len());
        }
        completion.entry.buf = operation.memory.start();
        operation.memory.deliver(completion.entry.len);
        completion
    }

    #[inline(never)]
    fn peek_or_claim(
        &mut self,
        shared: &mut Shared,
        call: Call<'_>,
        tag: u64,
        ignore: u64,
    ) -> Result {
        let has = |flag: u64| call.flags & flag != 0;
        ensure(has(FI_PEEK) || has(FI_CLAIM), FI_EBADFLAGS)?;
        ensure(!has(FI_CLAIM) || call.context != Context(0), FI_EINVAL)?;
        let envelope = if has(FI_PEEK) {
            ensure(!has(FI_CLAIM) || !self.claims.contains_key(&call.context), FI_EINVAL)?;
            let filter = self.tagged_filter(shared, call.address, tag, ignore)?;
            let envelope = self.worker.probe(filter);
            let claimed = (has(FI_CLAIM) || has(FI_DISCARD)).then(|| self.worker.claim(filter));
            match claimed.flatten() {
                Some(message) if has(FI_DISCARD) => self.worker.discard(message)?,
                Some(message) => _ = self.claims.insert(call.context, message),
                None => {}
            }
            envelope
        } else {
            // Open MPI gives no source here, so the context alone names the message.
            let message = *self.claims.get(&call.context).ok_or(INVALID)?;
            if !has(FI_DISCARD) {
                let operation = self.new_receive(call, TAGGED_RECEIVE)?;
                self.start_receive(shared, message.into(), operation)?;
                self.claims.remove(&call.context);
                return Ok(());
            }
            self.claims.remove(&call.context);
            self.worker.discard(message)?;
            Some(message.envelope)
        };
        let completion = Completion::new(call.context, TAGGED_RECEIVE);
        let completion = match envelope {
            Some(envelope) => completion.with_message(self.id, envelope, usize::MAX),
            None => completion.with_status(Err(Failure::Provider(Errno(FI_ENOMSG)))),
        };
        // Nothing has been received, so no counter counts it.
        if let Some(queue) = self.setup.receive.queue {
            shared.queues[queue].completions.push_back(completion);
        }
        // Progress follows the peek, as in the stock providers. MPICH's `MPI_Dist_graph_create` probes
        // and then receives from any source, and miscounts if the probe sees a peer's message before
        // one that the rank has sent to itself.
        self.progress(shared);
        Ok(())
    }
}
