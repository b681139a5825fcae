//! Reads, writes and atomics that the target carries out, for memory that only it can reach.
//!
//! A request is a record with room for its own answer, so serving one never has to wait.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use rclink::device::{
    AtomicRequest, DeviceKey, Opcode, RemoteAddress, Sge, read_shared, write_shared,
};
use rclink::{Access, Atomic, Fault};

use super::{Registry, sges};
use crate::ring::Record;

/// The kinds of record.
const WRITE: u8 = 1;
const READ: u8 = 2;
const ATOMIC: u8 = 3;

/// The values of [`Head::status`].
const UNANSWERED: u32 = 0;
const DONE: u32 = 1;
const DENIED: u32 = 2;
const MISALIGNED: u32 = 3;

#[derive(Clone, Copy)]
#[repr(C)]
struct Head {
    status: u32,
    key: u32,
    address: u64,
}

/// What follows the head of an atomic request. The answer replaces `operand`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Operands {
    operand: u64,
    expected: u64,
    operation: u32,
    width: u32,
}

/// The bytes of a request besides its data.
pub const OVERHEAD: usize = size_of::<Head>();

/// The length of the record that moves `len` bytes.
pub const fn record_len(opcode: Opcode, len: usize) -> usize {
    OVERHEAD + if matches!(opcode, Opcode::Atomic(..)) { size_of::<Operands>() } else { len }
}

/// Writes the request for the part of a work request that starts `skip` bytes in, and returns its
/// kind.
///
/// # Safety
/// `body` is a reserved record of [`record_len`], and the SGEs can be read.
pub unsafe fn write(body: NonNull<[u8]>, opcode: Opcode, sges: &[Sge], skip: usize) -> u8 {
    // SAFETY: the caller's promise. A body is aligned to 8 bytes.
    unsafe {
        let (kind, at) = match opcode {
            Opcode::Write(at) => {
                sges::gather(sges, skip, data(body));
                (WRITE, at)
            }
            Opcode::Atomic(at, atomic) => {
                data(body).cast().write(Operands::of(atomic));
                (ATOMIC, at)
            }
            Opcode::Read(at) => (READ, at),
            _ => (READ, RemoteAddress::default()),
        };
        let address = at.address.saturating_add(skip as u64);
        body.cast().write(Head { status: UNANSWERED, key: at.key.get(), address });
        kind
    }
}

/// Takes the answer to what [`write`] wrote. Returns whether there is one yet.
///
/// # Safety
/// The record is still held, and the SGEs can be written.
pub unsafe fn collect(
    body: NonNull<[u8]>,
    opcode: Opcode,
    sges: &[Sge],
    skip: usize,
) -> Result<bool, Fault> {
    // SAFETY: the caller's promise.
    unsafe {
        match (status(body).load(Acquire), opcode) {
            (UNANSWERED, _) => return Ok(false),
            (DONE, Opcode::Read(_)) => sges::scatter(sges, skip, data(body)),
            (DONE, Opcode::Atomic(_, atomic)) => {
                sges::store_word(sges, data(body).cast().read_volatile(), atomic.width());
            }
            (DONE, _) => {}
            (DENIED, _) => return Err(Fault::RemoteAccess),
            (MISALIGNED, _) => return Err(Fault::RemoteOperation),
            _ => return Err(Fault::Protocol),
        }
    }
    Ok(true)
}

/// Carries out a peer's request, and answers it.
///
/// # Safety
/// The record has been taken from a ring, and not released.
pub unsafe fn serve(Record { kind, body }: Record, registry: &Registry) -> Result<(), Fault> {
    if body.len() < OVERHEAD {
        return Err(Fault::Protocol);
    }
    // SAFETY: the record has a head, and `resolve` gives only memory that a peer may so access.
    unsafe {
        let (head, data) = (body.cast::<Head>().read_volatile(), data(body));
        let at = RemoteAddress::new(head.address, DeviceKey::new(head.key));
        let len = data.len();
        let find = |len, access| registry.resolve(at, len, access).ok_or(Fault::RemoteAccess);
        let outcome = match kind {
            WRITE => find(len, Access::WRITE).map(|to| write_shared(to.as_ptr(), data.as_ref())),
            READ => {
                find(len, Access::READ).map(|from| read_shared(from.as_ptr(), &mut *data.as_ptr()))
            }
            ATOMIC if len == size_of::<Operands>() => {
                let atomic = data.cast::<Operands>().read_volatile().parse();
                let atomic = atomic.ok_or(Fault::Protocol)?;
                match head.address.is_multiple_of(atomic.width() as u64) {
                    true => find(atomic.width(), Access::ATOMIC)
                        .map(|word| data.cast::<u64>().write(atomic.execute(word))),
                    false => Err(Fault::RemoteOperation),
                }
            }
            _ => return Err(Fault::Protocol),
        };
        let answer = match outcome {
            Ok(()) => DONE,
            Err(Fault::RemoteAccess) => DENIED,
            Err(_) => MISALIGNED,
        };
        status(body).store(answer, Release);
        outcome
    }
}

/// # Safety
/// `body` is a request's, and stays mapped while the result is used.
unsafe fn status<'a>(body: NonNull<[u8]>) -> &'a AtomicU32 {
    // SAFETY: the caller's promise. The status comes first.
    unsafe { body.cast().as_ref() }
}

/// # Safety
/// `body` has a head.
unsafe fn data(body: NonNull<[u8]>) -> NonNull<[u8]> {
    // SAFETY: the caller's promise.
    NonNull::slice_from_raw_parts(unsafe { body.cast().add(OVERHEAD) }, body.len() - OVERHEAD)
}

impl Operands {
    fn of(atomic: AtomicRequest) -> Self {
        let (operation, operand, expected) = match atomic.operation() {
            Atomic::Add(operand) => (1, operand, 0),
            Atomic::And(operand) => (2, operand, 0),
            Atomic::Or(operand) => (3, operand, 0),
            Atomic::Xor(operand) => (4, operand, 0),
            Atomic::Swap(operand) => (5, operand, 0),
            Atomic::CompareSwap { expected, new } => (6, new, expected),
            _ => (0, 0, 0),
        };
        Self { operand, expected, operation, width: atomic.width() as u32 }
    }

    fn parse(self) -> Option<AtomicRequest> {
        fn atomic<W>(operation: u32, operand: W, expected: W) -> Option<Atomic<W>> {
            Some(match operation {
                1 => Atomic::Add(operand),
                2 => Atomic::And(operand),
                3 => Atomic::Or(operand),
                4 => Atomic::Xor(operand),
                5 => Atomic::Swap(operand),
                6 => Atomic::CompareSwap { expected, new: operand },
                _ => return None,
            })
        }
        let Self { operand, expected, operation, width } = self;
        match width {
            4 => atomic(operation, operand as u32, expected as u32).map(Into::into),
            8 => atomic(operation, operand, expected).map(Into::into),
            _ => None,
        }
    }
}
