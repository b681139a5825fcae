//! Atomics. libfabric's work on vectors and on floating-point numbers, which no device does. So they
//! all go in messages, and the target's CPU performs them in their order.

use std::ffi::c_int;

use rclink::{Envelope, Label, Peer};
use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::arithmetic::{AtomicKind, AtomicOp};
use super::control::{ATOMIC, ATOMIC_REPLY, split};
use super::memory::Memory;
use super::operation::{Operation, OperationId, Stage};
use super::{Call, Endpoint, Parts, Target};
use crate::abi::*;
use crate::domain::Shared;
use crate::errno::{Errno, Result, ensure};
use crate::queue::{Completion, Failure};
use crate::region::Key;

/// The most bytes that one atomic works on.
pub const MAX_ATOMIC_BYTES: usize = 4096;

/// What an atomic's call has beside its operands.
#[derive(Clone, Copy, Debug)]
pub struct AtomicCall<'a> {
    pub op: AtomicOp,
    pub target: Target,
    /// The bytes that it works on.
    pub len: usize,
    pub compared: Parts<'a>,
    pub results: Parts<'a>,
}

/// Its operands follow it, and then the values to compare.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    operation: U64,
    key: U64,
    address: U64,
    len: U32,
    kind: u8,
    datatype: u8,
    op: u8,
}

/// The old values follow it, if they were asked for.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Reply {
    operation: U64,
    errno: I32,
}

impl Endpoint {
    pub fn atomic(
        &mut self,
        shared: &mut Shared,
        call: Call<'_>,
        atomic: AtomicCall<'_>,
    ) -> Result {
        let AtomicCall { op, target, len, compared, results } = atomic;
        ensure(len <= MAX_ATOMIC_BYTES, FI_EMSGSIZE)?;
        let lengths = [call.parts.len(), compared.len(), results.len()];
        ensure(lengths == op.lengths(len), FI_EINVAL)?;
        let peer = self.route(shared, call.address)?.peer;
        let kind = FI_ATOMIC | if op.kind == AtomicKind::Update { FI_WRITE } else { FI_READ };
        if let Err(error) = self.worker.check_usable(peer) {
            return self.refuse(shared, Completion::new(call.context, kind), error);
        }
        let memory = Memory::incoming(results)?;
        self.await_reply(shared)?;
        let id = self.operations.insert(Operation {
            context: call.context,
            kind,
            reports: !call.is_silent && self.setup.transmit.reports(call.flags),
            memory,
            stage: Stage::Atomic(peer),
        });
        let request = Request {
            operation: (id as u64).into(),
            key: target.key.0.into(),
            address: target.address.into(),
            len: (len as u32).into(),
            kind: op.kind as u8,
            datatype: op.datatype as u8,
            op: op.op as u8,
        };
        let mut values = Vec::new();
        call.parts.append_to(&mut values);
        compared.append_to(&mut values);
        let label = call.remote_data().into_iter().fold(Label::active(ATOMIC), Label::with_data);
        self.control.send(&mut self.worker, peer, label, &request, &values);
        Ok(())
    }

    pub(super) fn on_atomic(
        &mut self,
        shared: &mut Shared,
        envelope: Envelope,
        message: &[u8],
    ) -> Option<()> {
        let (request, values) = split::<Request>(message)?;
        let kind = *AtomicKind::ALL.get(usize::from(request.kind))?;
        let op = AtomicOp::new(kind, request.datatype.into(), request.op.into()).ok()?;
        let (key, len) = (Key(request.key.get()), request.len.get() as usize);
        let [operands, compared, results] = op.lengths(len);
        if len > MAX_ATOMIC_BYTES || len % op.width() != 0 || values.len() != operands + compared {
            return None;
        }
        let registration = shared.registrations.get(&key).ok_or(Errno(FI_ENOKEY));
        let place = registration.and_then(|it| it.locate(request.address.get(), len, op.access()));
        let mut old = vec![0; results];
        if let Ok(place) = place {
            // SAFETY: the registration has those bytes, and grants what the atomic does to them.
            unsafe { op.perform(place, len, values.split_at(operands), &mut old) };
            let counted =
                if op.access() & FI_REMOTE_WRITE == 0 { FI_REMOTE_READ } else { FI_REMOTE_WRITE };
            self.report_access(shared, key, FI_ATOMIC | counted, envelope, len);
        }
        let errno: c_int = place.err().map_or(0, |Errno(errno)| errno);
        let reply = Reply { operation: request.operation, errno: errno.into() };
        self.control.send(
            &mut self.worker,
            envelope.source,
            Label::active(ATOMIC_REPLY),
            &reply,
            &old,
        );
        Some(())
    }

    pub(super) fn on_atomic_reply(
        &mut self,
        shared: &mut Shared,
        source: Peer,
        message: &[u8],
    ) -> Option<()> {
        let (reply, old) = split::<Reply>(message)?;
        let id = OperationId(reply.operation.get() as usize);
        let is_awaited = |it: &&Operation| matches!(it.stage, Stage::Atomic(to) if to == source);
        self.operations.get(id.0).filter(is_awaited).filter(|it| it.memory.len() == old.len())?;
        self.control.unanswered -= 1;
        if reply.errno != 0 {
            self.finish(shared, id, Err(Failure::Provider(Errno(reply.errno.get()))));
            return Some(());
        }
        let operation = self.operations.remove(id.0);
        let completion = operation.completion();
        // SAFETY: the memory is for the results, and the slice is gone before it is.
        unsafe { operation.memory.sink() }.copy_from_slice(old);
        operation.memory.deliver(old.len());
        self.report(shared, completion, operation.reports);
        Some(())
    }
}
