//! The tables of functions through which libfabric's inline calls reach a provider.

use std::ffi::{c_char, c_int, c_void};

use super::types::*;

/// A call that the provider lacks. In the C ABIs of 64-bit Linux the caller removes the arguments, and
/// an `int` is the low half of the result. So one function of no arguments stands for them all.
pub type Unsupported = extern "C" fn() -> isize;
pub type Describe<Queue> =
    unsafe extern "C" fn(*mut Queue, c_int, *const c_char, *mut c_char, usize) -> *const c_char;
pub type Validate = unsafe extern "C" fn(*mut fid_ep, c_int, c_int, *mut usize) -> c_int;

structs! {
    fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
        ops_open: Unsupported,
        tostr: Option<Unsupported>,
        ops_set: Unsupported,
    }
    fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Context) -> c_int,
        passive_ep: Unsupported,
        eq_open: unsafe extern "C" fn(*mut fid_fabric, *mut fi_eq_attr, *mut *mut fid_eq, Context) -> c_int,
        wait_open: Unsupported,
        trywait: Unsupported,
        domain2: Unsupported,
    }
    fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Context) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Context) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, Context) -> c_int,
        scalable_ep: Unsupported,
        cntr_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cntr_attr, *mut *mut fid_cntr, Context) -> c_int,
        poll_open: unsafe extern "C" fn(*mut fid_domain, *mut u64, *mut *mut fid_poll) -> c_int,
        stx_ctx: Unsupported,
        srx_ctx: Unsupported,
        query_atomic: unsafe extern "C" fn(*mut fid_domain, c_int, c_int, *mut fi_atomic_attr, u64) -> c_int,
        query_collective: Unsupported,
        endpoint2: Unsupported,
    }
    fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(*mut fid, *mut u8, usize, u64, u64, u64, u64, *mut *mut fid_mr, Context) -> c_int,
        regv: unsafe extern "C" fn(*mut fid, *const iovec, usize, u64, u64, u64, u64, *mut *mut fid_mr, Context) -> c_int,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int,
    }
    fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, *mut c_int) -> c_int,
        insertsvc: unsafe extern "C" fn(*mut fid_av, *const c_char, *const c_char, *mut u64, u64, *mut c_int) -> c_int,
        insertsym: Unsupported,
        remove: unsafe extern "C" fn(*mut fid_av, *const u64, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(*mut fid_av, u64, *mut u8, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(*mut fid_av, *const u8, *mut c_char, *mut usize) -> *const c_char,
        av_set: Unsupported,
    }
    fi_ops_eq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_eq, *mut u32, *mut u8, usize, u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_eq, *mut c_void, u64) -> isize,
        write: unsafe extern "C" fn(*mut fid_eq, u32, *const u8, usize, u64) -> isize,
        sread: unsafe extern "C" fn(*mut fid_eq, *mut u32, *mut u8, usize, c_int, u64) -> isize,
        strerror: Describe<fid_eq>,
    }
    fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize) -> isize,
        readfrom: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize, *const c_void, c_int) -> isize,
        sreadfrom: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize, *mut u64, *const c_void, c_int) -> isize,
        signal: unsafe extern "C" fn(*mut fid_cq) -> c_int,
        strerror: Describe<fid_cq>,
    }
    fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        readerr: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        add: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        set: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        wait: unsafe extern "C" fn(*mut fid_cntr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        seterr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
    }
    fi_ops_poll {
        size: usize,
        poll: unsafe extern "C" fn(*mut fid_poll, *mut Context, c_int) -> c_int,
        poll_add: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
        poll_del: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
    }
    fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(*mut fid, Context) -> isize,
        getopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *mut usize, *mut usize) -> c_int,
        setopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *const usize, usize) -> c_int,
        tx_ctx: Unsupported,
        rx_ctx: Unsupported,
        rx_size_left: Unsupported,
        tx_size_left: Unsupported,
    }
    fi_ops_cm {
        size: usize,
        setname: unsafe extern "C" fn(*mut fid, *const u8, usize) -> c_int,
        getname: unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int,
        getpeer: Unsupported,
        connect: Unsupported,
        listen: Unsupported,
        accept: Unsupported,
        reject: Unsupported,
        shutdown: Unsupported,
        join: Unsupported,
    }
    fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, Context) -> isize,
        recvv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptors, usize, u64, Context) -> isize,
        recvmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        send: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, Context) -> isize,
        sendv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptors, usize, u64, Context) -> isize,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, u64) -> isize,
        senddata: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, u64, u64) -> isize,
    }
    fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, u64, Context) -> isize,
        recvv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptors, usize, u64, u64, u64, Context) -> isize,
        recvmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize,
        send: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, Context) -> isize,
        sendv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptors, usize, u64, u64, Context) -> isize,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, u64, u64) -> isize,
        senddata: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, u64, u64, u64) -> isize,
    }
    fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, u64, Context) -> isize,
        readv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptors, usize, u64, u64, u64, Context) -> isize,
        readmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
        write: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, u64, Context) -> isize,
        writev: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptors, usize, u64, u64, u64, Context) -> isize,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, u64, u64, u64) -> isize,
        writedata: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, u64, u64, u64, u64) -> isize,
    }
    fi_ops_atomic {
        size: usize,
        write: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, u64, u64, u64, c_int, c_int, Context) -> isize,
        writev: unsafe extern "C" fn(*mut fid_ep, *const fi_ioc, Descriptors, usize, u64, u64, u64, c_int, c_int, Context) -> isize,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_atomic, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, u64, u64, u64, c_int, c_int) -> isize,
        readwrite: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, *mut u8, Descriptors, u64, u64, u64, c_int, c_int, Context) -> isize,
        readwritev: unsafe extern "C" fn(*mut fid_ep, *const fi_ioc, Descriptors, usize, *const fi_ioc, Descriptors, usize, u64, u64, u64, c_int, c_int, Context) -> isize,
        readwritemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_atomic, *const fi_ioc, Descriptors, usize, u64) -> isize,
        compwrite: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Descriptors, *mut u8, Descriptors, *mut u8, Descriptors, u64, u64, u64, c_int, c_int, Context) -> isize,
        compwritev: unsafe extern "C" fn(*mut fid_ep, *const fi_ioc, Descriptors, usize, *const fi_ioc, Descriptors, usize, *const fi_ioc, Descriptors, usize, u64, u64, u64, c_int, c_int, Context) -> isize,
        compwritemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_atomic, *const fi_ioc, Descriptors, usize, *const fi_ioc, Descriptors, usize, u64) -> isize,
        writevalid: Validate,
        readwritevalid: Validate,
        compwritevalid: Validate,
    }
    fi_ops_collective {
        size: usize,
        barrier: Unsupported,
        broadcast: Unsupported,
        alltoall: Unsupported,
        allreduce: Unsupported,
        allgather: Unsupported,
        reduce_scatter: Unsupported,
        reduce: Unsupported,
        scatter: Unsupported,
        gather: Unsupported,
        msg: Unsupported,
        barrier2: Unsupported,
    }
}
