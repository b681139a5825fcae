//! fi_rma(3).

use super::list;
use super::operation::Flags::{self, Default, Inject};
use super::operation::{Arguments, TRANSMIT_FLAGS, arguments, calls, transmit_side};
use crate::abi::*;
use crate::endpoint::Target;
use crate::errno::{INVALID, Result, ensure};
use crate::region::Key;

pub static OPS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read,
    readv,
    readmsg,
    write,
    writev,
    writemsg,
    inject,
    writedata,
    injectdata,
};

/// # Safety
/// As for [`Arguments::run`], and so for the next.
unsafe fn transfer(direction: u64, arguments: Arguments, address: u64, key: u64) -> Result {
    let target = Target { key: Key(key), address };
    // SAFETY: the caller's promise.
    unsafe {
        arguments.run(transmit_side, |endpoint, shared, call| {
            endpoint.transfer(shared, call, direction, target)
        })
    }
}

unsafe fn transfer_by_struct(
    direction: u64,
    ep: *mut fid_ep,
    message: *const fi_msg_rma,
    flags: u64,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let Some((message, Ok(&[remote]))) =
            message.as_ref().map(|it| (it, list(it.rma_iov, it.rma_iov_count)))
        else {
            return Err(INVALID);
        };
        arguments!(ep, message, flags within TRANSMIT_FLAGS).run(
            transmit_side,
            |endpoint, shared, call| {
                ensure(call.parts.len() <= remote.len, FI_EINVAL)?;
                endpoint.transfer(
                    shared,
                    call,
                    direction,
                    Target { key: Key(remote.key), address: remote.addr },
                )
            },
        )
    }
}

calls! {
    read(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, from: u64, address: u64, key: u64, context: Context) =>
        transfer(FI_READ, arguments!(ep, [start, len], from, context, Default(None)), address, key);
    readv(ep: *mut fid_ep, parts: *const iovec, _: Descriptors, len: usize, from: u64, address: u64, key: u64, context: Context) =>
        transfer(FI_READ, arguments!(ep, (parts, len), from, context, Default(None)), address, key);
    readmsg(ep: *mut fid_ep, message: *const fi_msg_rma, flags: u64) =>
        transfer_by_struct(FI_READ, ep, message, flags);
    write(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, to: u64, address: u64, key: u64, context: Context) =>
        transfer(FI_WRITE, arguments!(ep, [start, len], to, context, Default(None)), address, key);
    writev(ep: *mut fid_ep, parts: *const iovec, _: Descriptors, len: usize, to: u64, address: u64, key: u64, context: Context) =>
        transfer(FI_WRITE, arguments!(ep, (parts, len), to, context, Default(None)), address, key);
    writemsg(ep: *mut fid_ep, message: *const fi_msg_rma, flags: u64) =>
        transfer_by_struct(FI_WRITE, ep, message, flags);
    inject(ep: *mut fid_ep, start: *mut u8, len: usize, to: u64, address: u64, key: u64) =>
        transfer(FI_WRITE, arguments!(ep, [start, len], to, Context(0), Inject(None)), address, key);
    writedata(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, data: u64, to: u64, address: u64, key: u64, context: Context) =>
        transfer(FI_WRITE, arguments!(ep, [start, len], to, context, Default(Some(data))), address, key);
    injectdata(ep: *mut fid_ep, start: *mut u8, len: usize, data: u64, to: u64, address: u64, key: u64) =>
        transfer(FI_WRITE, arguments!(ep, [start, len], to, Context(0), Inject(Some(data))), address, key);
}
