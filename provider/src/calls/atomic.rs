//! fi_atomic(3).

use std::ffi::c_int;
use std::ptr::null;

use super::operation::{Arguments, Flags, TRANSMIT_FLAGS, calls, transmit_side};
use super::{list, own, status};
use crate::abi::*;
use crate::endpoint::AtomicKind::{self, Compare, Fetch, Update};
use crate::endpoint::{AtomicCall, AtomicOp, MAX_ATOMIC_BYTES, MAX_PARTS, Parts, Target};
use crate::errno::{Errno, INVALID, Result, ensure};
use crate::region::Key;

pub static OPS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write,
    writev,
    writemsg,
    inject,
    readwrite,
    readwritev,
    readwritemsg,
    compwrite,
    compwritev,
    compwritemsg,
    writevalid: validate::<{ Update as usize }>,
    readwritevalid: validate::<{ Fetch as usize }>,
    compwritevalid: validate::<{ Compare as usize }>,
};

/// A list of buffers whose lengths are in elements, as C gives it.
type Elements = (*const fi_ioc, usize);
const NONE: Elements = (null(), 0);

/// The peer, the address, the key, the datatype and the operation, as most of the calls give them in a row.
type Aim = (u64, u64, u64, c_int, c_int);

pub unsafe extern "C" fn query(
    domain: *mut fid_domain,
    datatype: c_int,
    op: c_int,
    into: *mut fi_atomic_attr,
    flags: u64,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let kind = match own(domain).and(Ok(flags))? {
            0 => Update,
            FI_FETCH_ATOMIC => Fetch,
            FI_COMPARE_ATOMIC => Compare,
            _ => {
                return Err(Errno(if flags & FI_TAGGED == 0 {
                    FI_EBADFLAGS
                } else {
                    FI_EOPNOTSUPP
                }));
            }
        };
        let size = AtomicOp::new(kind, datatype, op)?.width();
        *into.as_mut().ok_or(INVALID)? = fi_atomic_attr { count: MAX_ATOMIC_BYTES / size, size };
        Ok(())
    })
}

unsafe extern "C" fn validate<const KIND: usize>(
    _: *mut fid_ep,
    datatype: c_int,
    op: c_int,
    most: *mut usize,
) -> c_int {
    status(|| {
        let width = AtomicOp::new(AtomicKind::ALL[KIND], datatype, op)?.width();
        // SAFETY: the caller keeps to the manual.
        *unsafe { most.as_mut() }.ok_or(INVALID)? = MAX_ATOMIC_BYTES / width;
        Ok(())
    })
}

/// # Safety
/// The list is null, or has its length.
unsafe fn in_bytes((start, len): Elements, width: usize) -> Result<Vec<iovec>> {
    ensure(len <= MAX_PARTS, FI_EINVAL)?;
    let convert = |part: &fi_ioc| {
        Ok(iovec { iov_base: part.addr, iov_len: part.count.checked_mul(width).ok_or(INVALID)? })
    };
    // SAFETY: the caller's promise.
    unsafe { list(start, len) }?.iter().map(convert).collect()
}

/// Takes the operands, the values to compare and the results.
///
/// # Safety
/// As for [`Arguments::run`], and so for the next.
unsafe fn start(
    endpoint: *mut fid_ep,
    kind: AtomicKind,
    lists: [Elements; 3],
    aim: Aim,
    context: Context,
    flags: Flags,
) -> Result {
    let (address, remote, key, datatype, op) = aim;
    // SAFETY: the caller's promise.
    unsafe {
        let op = AtomicOp::new(kind, datatype, op)?;
        let [operands, compared, results] = lists.map(|list| in_bytes(list, op.width()));
        // A read has no operands, whatever their count says.
        let operands = if op.op == FI_ATOMIC_READ { Vec::new() } else { operands? };
        let (compared, results) = (compared?, results?);
        let (compared, results) = (Parts::new(&compared)?, Parts::new(&results)?);
        let arguments = Arguments {
            endpoint,
            parts: (operands.as_ptr(), operands.len()),
            address,
            context,
            flags,
        };
        arguments.run(transmit_side, |endpoint, shared, call| {
            let (target, len) =
                (Target { key: Key(key), address: remote }, call.parts.len().max(results.len()));
            endpoint.atomic(shared, call, AtomicCall { op, target, len, compared, results })
        })
    }
}

unsafe fn start_by_struct(
    endpoint: *mut fid_ep,
    kind: AtomicKind,
    message: *const fi_msg_atomic,
    [compared, results]: [Elements; 2],
    flags: u64,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let Some((message, Ok(&[remote]))) =
            message.as_ref().map(|it| (it, list(it.rma_iov, it.rma_iov_count)))
        else {
            return Err(INVALID);
        };
        let aim = (message.addr, remote.addr, remote.key, message.datatype, message.op);
        let flags = Flags::Given { flags, allowed: TRANSMIT_FLAGS, data: message.data };
        start(
            endpoint,
            kind,
            [(message.msg_iov, message.iov_count), compared, results],
            aim,
            message.context,
            flags,
        )
    }
}

/// A list of one buffer, which lasts until the end of the statement.
macro_rules! one {
    ($start:ident, $count:ident) => {
        (&fi_ioc { addr: $start, count: $count }, 1)
    };
}

const DEFAULT: Flags = Flags::Default(None);

calls! {
    write(ep: *mut fid_ep, operands: *mut u8, count: usize, _: Descriptors,
        to: u64, address: u64, key: u64, datatype: c_int, op: c_int, context: Context) =>
        start(ep, Update, [one!(operands, count), NONE, NONE], (to, address, key, datatype, op), context, DEFAULT);
    writev(ep: *mut fid_ep, operands: *const fi_ioc, _: Descriptors, len: usize,
        to: u64, address: u64, key: u64, datatype: c_int, op: c_int, context: Context) =>
        start(ep, Update, [(operands, len), NONE, NONE], (to, address, key, datatype, op), context, DEFAULT);
    writemsg(ep: *mut fid_ep, message: *const fi_msg_atomic, flags: u64) =>
        start_by_struct(ep, Update, message, [NONE, NONE], flags);
    inject(ep: *mut fid_ep, operands: *mut u8, count: usize, to: u64, address: u64, key: u64, datatype: c_int, op: c_int) =>
        start(ep, Update, [one!(operands, count), NONE, NONE], (to, address, key, datatype, op), Context(0), Flags::Inject(None));
    readwrite(ep: *mut fid_ep, operands: *mut u8, count: usize, _: Descriptors, results: *mut u8, _: Descriptors,
        to: u64, address: u64, key: u64, datatype: c_int, op: c_int, context: Context) =>
        start(ep, Fetch, [one!(operands, count), NONE, one!(results, count)], (to, address, key, datatype, op), context, DEFAULT);
    readwritev(ep: *mut fid_ep, operands: *const fi_ioc, _: Descriptors, len: usize,
        results: *const fi_ioc, _: Descriptors, results_len: usize,
        to: u64, address: u64, key: u64, datatype: c_int, op: c_int, context: Context) =>
        start(ep, Fetch, [(operands, len), NONE, (results, results_len)], (to, address, key, datatype, op), context, DEFAULT);
    readwritemsg(ep: *mut fid_ep, message: *const fi_msg_atomic, results: *const fi_ioc, _: Descriptors, len: usize, flags: u64) =>
        start_by_struct(ep, Fetch, message, [NONE, (results, len)], flags);
    compwrite(ep: *mut fid_ep, operands: *mut u8, count: usize, _: Descriptors,
        compared: *mut u8, _: Descriptors, results: *mut u8, _: Descriptors,
        to: u64, address: u64, key: u64, datatype: c_int, op: c_int, context: Context) =>
        start(ep, Compare, [one!(operands, count), one!(compared, count), one!(results, count)],
            (to, address, key, datatype, op), context, DEFAULT);
    compwritev(ep: *mut fid_ep, operands: *const fi_ioc, _: Descriptors, len: usize,
        compared: *const fi_ioc, _: Descriptors, compared_len: usize,
        results: *const fi_ioc, _: Descriptors, results_len: usize,
        to: u64, address: u64, key: u64, datatype: c_int, op: c_int, context: Context) =>
        start(ep, Compare, [(operands, len), (compared, compared_len), (results, results_len)],
            (to, address, key, datatype, op), context, DEFAULT);
    compwritemsg(ep: *mut fid_ep, message: *const fi_msg_atomic, compared: *const fi_ioc, _: Descriptors, compared_len: usize,
        results: *const fi_ioc, _: Descriptors, results_len: usize, flags: u64) =>
        start_by_struct(ep, Compare, message, [(compared, compared_len), (results, results_len)], flags);
}
