//! fi_msg(3) and fi_tagged(3).

use super::operation::Flags::{self, Default, Inject};
use super::operation::{Arguments, TRANSMIT_FLAGS, arguments, calls, receive_side, transmit_side};
use crate::abi::*;
use crate::errno::{INVALID, Result};

pub static UNTAGGED: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv,
    recvv,
    recvmsg,
    send,
    sendv,
    sendmsg,
    inject,
    senddata,
    injectdata,
};
pub static TAGGED: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: trecv,
    recvv: trecvv,
    recvmsg: trecvmsg,
    send: tsend,
    sendv: tsendv,
    sendmsg: tsendmsg,
    inject: tinject,
    senddata: tsenddata,
    injectdata: tinjectdata,
};

/// What has been received is in place at its completion, which satisfies every level that a program may name.
const RECEIVE_FLAGS: u64 =
    FI_COMPLETION | FI_MORE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA;
const NO_MESSAGE: Result = Err(INVALID);

/// # Safety
/// As for [`Arguments::run`], and so for the next three.
#[inline(always)]
unsafe fn transmit(arguments: Arguments, tag: Option<u64>) -> Result {
    // SAFETY: the caller's promise.
    let is_sent = unsafe {
        arguments.run(
            transmit_side,
            #[inline(always)]
            |endpoint, shared, call| Ok(endpoint.send_at_once(shared, call, tag)),
        )
    }?;
    // SAFETY: likewise.
    if is_sent { Ok(()) } else { unsafe { transmit_otherwise(arguments, tag) } }
}

/// It starts again from the arguments, so that a short send keeps nothing in memory for its sake.
#[inline(never)]
unsafe fn transmit_otherwise(arguments: Arguments, tag: Option<u64>) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        arguments.run(transmit_side, |endpoint, shared, call| endpoint.send(shared, call, tag))
    }
}

#[inline(always)]
unsafe fn receive_tagged(arguments: Arguments, tag: u64, ignore: u64) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        arguments.run(
            receive_side,
            #[inline(always)]
            |endpoint, shared, call| endpoint.receive_tagged(shared, call, tag, ignore),
        )
    }
}

unsafe fn receive(arguments: Arguments) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        arguments
            .run(receive_side, |endpoint, shared, call| endpoint.receive_untagged(shared, call))
    }
}

calls! {
    recv(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, from: u64, context: Context) =>
        receive(arguments!(ep, [start, len], from, context, Default(None)));
    recvv(ep: *mut fid_ep, parts: *const iovec, _: Descriptors, len: usize, from: u64, context: Context) =>
        receive(arguments!(ep, (parts, len), from, context, Default(None)));
    recvmsg(ep: *mut fid_ep, message: *const fi_msg, flags: u64) =>
        message.as_ref().map_or(NO_MESSAGE, |message| {
            receive(arguments!(ep, message, flags within RECEIVE_FLAGS | FI_MULTI_RECV))
        });
    send(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, to: u64, context: Context) =>
        transmit(arguments!(ep, [start, len], to, context, Default(None)), None);
    sendv(ep: *mut fid_ep, parts: *const iovec, _: Descriptors, len: usize, to: u64, context: Context) =>
        transmit(arguments!(ep, (parts, len), to, context, Default(None)), None);
    sendmsg(ep: *mut fid_ep, message: *const fi_msg, flags: u64) =>
        message.as_ref().map_or(NO_MESSAGE, |message| {
            transmit(arguments!(ep, message, flags within TRANSMIT_FLAGS), None)
        });
    inject(ep: *mut fid_ep, start: *mut u8, len: usize, to: u64) =>
        transmit(arguments!(ep, [start, len], to, Context(0), Inject(None)), None);
    senddata(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, data: u64, to: u64, context: Context) =>
        transmit(arguments!(ep, [start, len], to, context, Default(Some(data))), None);
    injectdata(ep: *mut fid_ep, start: *mut u8, len: usize, data: u64, to: u64) =>
        transmit(arguments!(ep, [start, len], to, Context(0), Inject(Some(data))), None);
}

calls! {
    trecv(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, from: u64, tag: u64, ignore: u64, context: Context) =>
        receive_tagged(arguments!(ep, [start, len], from, context, Default(None)), tag, ignore);
    trecvv(ep: *mut fid_ep, parts: *const iovec, _: Descriptors, len: usize, from: u64, tag: u64, ignore: u64, context: Context) =>
        receive_tagged(arguments!(ep, (parts, len), from, context, Default(None)), tag, ignore);
    trecvmsg(ep: *mut fid_ep, message: *const fi_msg_tagged, flags: u64) =>
        message.as_ref().map_or(NO_MESSAGE, |message| {
            let allowed = RECEIVE_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD;
            let mut arguments = arguments!(ep, message, flags within allowed);
            if flags & (FI_PEEK | FI_DISCARD) != 0 {
                // Those take no buffer, so a program may leave the list unset.
                arguments.parts.1 = 0;
            }
            receive_tagged(arguments, message.tag, message.ignore)
        });
    tsend(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, to: u64, tag: u64, context: Context) =>
        transmit(arguments!(ep, [start, len], to, context, Default(None)), Some(tag));
    tsendv(ep: *mut fid_ep, parts: *const iovec, _: Descriptors, len: usize, to: u64, tag: u64, context: Context) =>
        transmit(arguments!(ep, (parts, len), to, context, Default(None)), Some(tag));
    tsendmsg(ep: *mut fid_ep, message: *const fi_msg_tagged, flags: u64) =>
        message.as_ref().map_or(NO_MESSAGE, |message| {
            transmit(arguments!(ep, message, flags within TRANSMIT_FLAGS), Some(message.tag))
        });
    tinject(ep: *mut fid_ep, start: *mut u8, len: usize, to: u64, tag: u64) =>
        transmit(arguments!(ep, [start, len], to, Context(0), Inject(None)), Some(tag));
    tsenddata(ep: *mut fid_ep, start: *mut u8, len: usize, _: Descriptors, data: u64, to: u64, tag: u64, context: Context) =>
        transmit(arguments!(ep, [start, len], to, context, Default(Some(data))), Some(tag));
    tinjectdata(ep: *mut fid_ep, start: *mut u8, len: usize, data: u64, to: u64, tag: u64) =>
        transmit(arguments!(ep, [start, len], to, Context(0), Inject(Some(data))), Some(tag));
}
