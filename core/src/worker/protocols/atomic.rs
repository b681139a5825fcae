//! Atomics: by the device, by compare-swaps on the device, or by the target's CPU.
//!
//! ```text
//! initiator                              target
//!   | RDMA atomic ========================> |    if the device has the operation
//!
//!   | RDMA compare-swap ... ==============> |    until the word was what it expected
//!
//!   | ATOMIC -----------------------------> |    on a region whose mode is Cpu, or if the device has none
//!   | <------------------------ ATOMIC_REPLY |
//! ```
//!
//! One that is stopped ends at once, though it may take effect.

use zerocopy::little_endian::{U16, U32, U64};

use super::Op;
use super::replies::{Reply, ReplyQueue};
use crate::device::{AtomicRequest, DeviceKey, RemoteAddress};
use crate::memory::{AtomicKinds, RemoteKey};
use crate::ops::{AmId, Capabilities, Context, Endpoint, EndpointOps, IfaceOps, Operations};
use crate::worker::label::Peer;
use crate::worker::peer::{Connection, RegionKey};
use crate::worker::request::Taker;
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::RequestId;
use crate::worker::wire::{VIOLATION, WireId, headers};
use crate::{Atomic, AtomicMode, CargoFeature, Error, Invalid};

pub const ATOMIC: AmId = AmId::of::<20>();
pub const ATOMIC_REPLY: AmId = AmId::of::<21>();

headers! {
    AtomicHeader = 40 {
        request: WireId,
        address: U64,
        operand: U64,
        expected: U64,
        rkey: U32,
        registration: U16,
        width: u8,
        /// Add, and, or, xor, swap and compare-swap, from 0.
        opcode: u8,
    }

    ReplyHeader = 17 {
        request: WireId,
        is_refusal: u8,
        old_value: U64,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct AtomicOp {
    region: RegionKey,
    offset: u64,
    atomic: AtomicRequest,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Queued,
    AwaitingDevice,
    /// It swaps in what the operation makes of the word as it was last seen. It stays first in the
    /// queue meanwhile, so that no later operation gets between its tries.
    Swapping {
        word: CasWord,
        expected: u64,
    },
    AwaitingReply,
}

/// Who performs an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Device,
    CompareSwaps(CasWord),
    Cpu,
}

/// The word on which the compare-swaps are made, and the place of the target in it, in bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct CasWord {
    width: u8,
    shift: u8,
}

impl CasWord {
    const fn mask(self, atomic: AtomicRequest) -> u64 {
        (u64::MAX >> (64 - 8 * atomic.width())) << self.shift
    }

    const fn target(self, word: u64, atomic: AtomicRequest) -> u64 {
        (word & self.mask(atomic)) >> self.shift
    }

    const fn apply(self, word: u64, atomic: AtomicRequest) -> u64 {
        let mask = self.mask(atomic);
        (word & !mask) | ((atomic.apply(self.target(word, atomic)) << self.shift) & mask)
    }
}

impl AtomicOp {
    /// An atomic on the word at `offset`, if the key allows it.
    pub fn new(region: &RegionKey, offset: u64, atomic: AtomicRequest) -> Result<Self, Error> {
        CargoFeature::Atomics.require()?;
        region.first.at(offset).permit_atomic(atomic.width())?;
        Ok(Self { region: *region, offset, atomic, phase: Phase::Queued })
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.phase != Phase::Queued
    }

    /// Works out who performs it, and with what key, on a lane whose device `can` do this much.
    fn plan(
        &self,
        can: &Capabilities,
        connection: &Connection,
    ) -> Result<(Method, RemoteKey), Error> {
        let (whole, width) =
            (self.region.through(connection.lane.remote_iface)?, self.atomic.width());
        let key = whole.at(self.offset);
        let is_for_cpu = key.atomic_mode() == AtomicMode::Cpu;
        let is_coherent = !is_for_cpu || can.operations.contains(Operations::CPU_ATOMICS);
        if is_coherent && can.atomics(width).contains(self.atomic.kind()) {
            return Ok((Method::Device, key));
        } else if is_for_cpu || !can.has_atomics() {
            return connection
                .protocols
                .require(CargoFeature::Atomics)
                .map(|()| (Method::Cpu, key));
        }
        let swaps = |&width: &usize| can.atomics(width).contains(AtomicKinds::COMPARE_SWAP);
        let word_width = [width, 8].into_iter().find(swaps).ok_or(Error::Unsupported)?;
        let lead = key.target(false).address & (word_width as u64 - 1);
        let key = whole.at(self.offset.checked_sub(lead).ok_or(Invalid::OutOfBounds)?);
        key.permit_atomic(word_width)?;
        let shift =
            if cfg!(target_endian = "big") { (word_width - width) as u64 - lead } else { lead };
        Ok((Method::CompareSwaps(CasWord { width: word_width as u8, shift: 8 * shift as u8 }), key))
    }

    /// Checks that a lane can perform it. Gives the key if its device can, with no more ado.
    pub fn device_key(
        &self,
        can: &Capabilities,
        connection: &Connection,
    ) -> Result<Option<RemoteKey>, Error> {
        self.plan(can, connection).map(|(method, key)| (method == Method::Device).then_some(key))
    }

    /// Posts it on the device, with its old value discarded.
    pub fn post(
        &self,
        iface: &mut impl EndpointOps,
        to: Endpoint,
        key: RemoteKey,
    ) -> Result<(), Error> {
        match self.atomic.width() {
            4 => iface.atomic_post(to, key, self.atomic.operation().map(|word| word as u32)),
            _ => iface.atomic_post(to, key, self.atomic.operation()),
        }
    }
}

impl AtomicHeader {
    fn new(request: WireId, key: RemoteKey, atomic: AtomicRequest) -> Self {
        use Atomic::{Add, And, CompareSwap, Or, Swap, Xor};
        let (opcode, operand, expected) = match atomic.operation() {
            Add(operand) => (0, operand, 0),
            And(operand) => (1, operand, 0),
            Or(operand) => (2, operand, 0),
            Xor(operand) => (3, operand, 0),
            Swap(operand) => (4, operand, 0),
            CompareSwap { expected, new } => (5, new, expected),
        };
        Self {
            request,
            address: key.target(false).address.into(),
            operand: operand.into(),
            expected: expected.into(),
            rkey: key.target(false).key.get().into(),
            registration: (key.registration().index() as u16).into(),
            width: atomic.width() as u8,
            opcode,
        }
    }

    fn operation(&self) -> Option<AtomicRequest> {
        use Atomic::{Add, And, CompareSwap, Or, Swap, Xor};
        let (new, expected) = (self.operand.get(), self.expected.get());
        let operations =
            [Add(new), And(new), Or(new), Xor(new), Swap(new), CompareSwap { expected, new }];
        let operation = *operations.get(usize::from(self.opcode))?;
        match self.width {
            4 => Some(operation.map(|word| word as u32).into()),
            8 => Some(operation.into()),
            _ => None,
        }
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(super) fn step_atomic(&mut self, id: RequestId, op: AtomicOp) -> Result<Step, Error> {
        let connection = *self.connection();
        let (method, key) = op.plan(self.iface.capabilities(), &connection)?;
        let with = |phase| Op::Atomic(AtomicOp { phase, ..op });
        match method {
            // The device would overtake the puts that the target's CPU has yet to store.
            Method::Device | Method::CompareSwaps(_) if !self.confirm_puts() => {
                return Ok(Step::Held);
            }
            Method::Device if self.state.requests[id].taker() == Taker::Nobody => {
                op.post(&mut self.iface, self.lane.endpoint, key)?;
                self.state.end(id, Ok(()));
            }
            Method::Device => {
                self.fetch(id, key, op.atomic.operation(), op.atomic.width())?;
                self.state.park(id, with(Phase::AwaitingDevice));
                self.state.release_data(id, Ok(()));
            }
            Method::CompareSwaps(word) => {
                let expected =
                    if let Phase::Swapping { expected, .. } = op.phase { expected } else { 0 };
                if self.state.active(id).device.completions == 0 {
                    let new = word.apply(expected, op.atomic);
                    self.fetch(id, key, Atomic::CompareSwap { expected, new }, word.width.into())?;
                    self.state.active(id).op = with(Phase::Swapping { word, expected });
                }
                return Ok(Step::Held);
            }
            Method::Cpu if self.peer().remote.unanswered >= self.connection().limits.atomics => {
                return Ok(Step::Held);
            }
            Method::Cpu => {
                let request = WireId::new(self.state.requests.handle(id));
                self.send_header(ATOMIC, &AtomicHeader::new(request, key, op.atomic))?;
                self.peer().remote.unanswered += 1;
                self.state.park(id, with(Phase::AwaitingReply));
            }
        }
        Ok(Step::Advanced)
    }

    fn fetch(
        &mut self,
        id: RequestId,
        key: RemoteKey,
        atomic: Atomic<u64>,
        width: usize,
    ) -> Result<(), Error> {
        let completion = match width {
            4 => {
                self.iface.atomic_fetch(self.lane.endpoint, key, atomic.map(|word| word as u32))?
            }
            _ => self.iface.atomic_fetch(self.lane.endpoint, key, atomic)?,
        };
        self.await_completion(id, completion)
    }

    /// Sends the oldest reply that is waiting, and returns whether there was one.
    pub(super) fn send_atomic_reply(&mut self) -> Result<bool, Error> {
        let (peer, queue) = (self.peer.0.id, ReplyQueue::Atomics);
        let Some(&mut Reply::Atomic(reply)) = self.state.oldest_reply(peer, queue) else {
            return Ok(false);
        };
        self.send_header(ATOMIC_REPLY, &reply)?;
        Ok(self.state.drop_reply(peer, queue))
    }
}

impl State {
    fn set_old_value(&mut self, id: RequestId, value: u64) {
        // Writing to a word cannot fail.
        let _ = self.requests[id].data.write(0, &value.to_ne_bytes());
    }

    /// The device has fetched the word as `bytes`.
    pub(super) fn on_atomic_completion(&mut self, id: RequestId, op: AtomicOp, bytes: &[u8]) {
        let narrow = || bytes.try_into().map_or(0, u32::from_ne_bytes).into();
        let old = bytes.try_into().map_or_else(|_| narrow(), u64::from_ne_bytes);
        let Phase::Swapping { word, expected } = op.phase else {
            self.set_old_value(id, old);
            return self.settle(id);
        };
        let peer = self.active(id).peer;
        self.schedule(peer.0.id);
        // An operation that would change nothing has taken effect, whatever was expected.
        if old == expected || word.apply(old, op.atomic) == old {
            self.set_old_value(id, word.target(old, op.atomic));
            self.end(id, Ok(()));
        } else {
            self.active(id).op =
                Op::Atomic(AtomicOp { phase: Phase::Swapping { word, expected: old }, ..op });
        }
    }

    pub(super) fn on_atomic(
        &mut self,
        iface: &Context<'_, impl IfaceOps>,
        source: Peer,
        header: AtomicHeader,
    ) -> Result<(), Error> {
        let atomic = header.operation().ok_or(VIOLATION)?;
        let target = RemoteAddress::new(header.address.get(), DeviceKey::new(header.rkey.get()));
        // It is performed only if there is a record for its reply.
        self.queue_reply(source.0.id, ReplyQueue::Atomics, || {
            let old = iface.execute_cpu_atomic(header.registration.get(), target, atomic);
            let (is_refusal, old_value) = (old.is_none().into(), old.unwrap_or(0).into());
            Reply::Atomic(ReplyHeader { request: header.request, is_refusal, old_value })
        })
    }

    pub(super) fn on_atomic_reply(
        &mut self,
        source: Peer,
        reply: ReplyHeader,
    ) -> Result<(), Error> {
        self.on_answered(source.0.id)?;
        let id = match self.named_request(source, reply.request) {
            // It has been stopped.
            None => return Ok(()),
            Some((id, Op::Atomic(AtomicOp { phase: Phase::AwaitingReply, .. }))) => id,
            Some(_) => return Err(VIOLATION),
        };
        let is_refused = reply.is_refusal != 0;
        self.peers[source.0.id].remote.was_one_refused |=
            is_refused && self.requests[id].taker() == Taker::Nobody;
        self.set_old_value(id, reply.old_value.get());
        self.end(id, if is_refused { Err(Invalid::AccessDenied.into()) } else { Ok(()) });
        Ok(())
    }
}
