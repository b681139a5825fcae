//! The functions that C calls, a module for each manual page.
//!
//! Each is unsafe for the same reason: its caller keeps to that page. So a pointer is null, or points to
//! what the page says for as long as it says, and an object is one that this provider has opened and the
//! program has not closed. A null pointer or an object of another class gives `FI_EINVAL`.

mod atomic;
mod counter;
mod domain;
mod endpoint;
mod event_queue;
pub mod fabric;
pub mod info;
mod message;
mod operation;
mod poll_set;
mod queue;
mod region;
mod rma;
mod vector;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::abi::*;
use crate::errno::{Errno, INVALID, Result, ensure};

/// One of libfabric's structs for an object, which starts with a `fid`.
trait Class: Sized + 'static {
    const CLASS: usize;
    /// Its address tells the class's objects from all others, another provider's too.
    const OPS: &'static fi_ops;
    /// What the provider keeps behind it.
    type Own;

    /// Lets go of what the object has. If this fails, the object stays open.
    fn close(own: &Self::Own) -> Result;
}

#[repr(C)]
struct Object<F: Class> {
    public: F,
    own: F::Own,
}

/// Hands a new object to the program.
///
/// # Safety
/// `into` is valid for writes.
unsafe fn give<F: Class>(into: *mut *mut F, public: F, own: F::Own) {
    // SAFETY: the caller's promise.
    unsafe { into.write(Box::into_raw(Box::new(Object { public, own })).cast()) };
}

/// What the provider keeps behind an object.
///
/// # Safety
/// `object` is null, or is any provider's object that stays open throughout `'a`.
#[inline(always)]
unsafe fn own<'a, F: Class>(object: *mut F) -> Result<&'a F::Own> {
    // SAFETY: the caller's promise. Every object starts with a `fid`, whose operations give its type.
    unsafe {
        ensure(!object.is_null() && std::ptr::eq((*object.cast::<fid>()).ops, F::OPS), FI_EINVAL)?;
        Ok(&(*object.cast::<Object<F>>()).own)
    }
}

/// The operations of a class that has only `fi_close`.
const fn closing<F: Class>() -> fi_ops {
    unsafe extern "C" fn close<F: Class>(object: *mut fid) -> c_int {
        status(|| {
            // SAFETY: the caller's promise, and the program does not use the object again.
            unsafe {
                F::close(own(object.cast::<F>())?)?;
                drop(Box::from_raw(object.cast::<Object<F>>()));
            }
            Ok(())
        })
    }
    extern "C" fn bind(_: *mut fid, _: *mut fid, _: u64) -> c_int {
        -FI_ENOSYS
    }
    extern "C" fn control(_: *mut fid, _: c_int, _: *mut c_void) -> c_int {
        -FI_ENOSYS
    }
    let size = size_of::<fi_ops>();
    fi_ops {
        size,
        close: close::<F>,
        bind,
        control,
        ops_open: unsupported,
        tostr: None,
        ops_set: unsupported,
    }
}

const fn new_fid<F: Class>(context: Context) -> fid {
    fid { fclass: F::CLASS, context, ops: F::OPS }
}

extern "C" fn unsupported() -> isize {
    -(FI_ENOSYS as isize)
}

/// Runs the body of a call that gives a count. No panic leaves it.
#[inline(always)]
fn count(body: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Errno(FI_EOTHER))) {
        Ok(count) => count as isize,
        Err(Errno(errno)) => -(errno as isize),
    }
}

/// The same for a call that starts an operation.
#[inline(always)]
fn started(body: impl FnOnce() -> Result) -> isize {
    count(
        #[inline(always)]
        move || body().map(|()| 0),
    )
}

/// The same for a call that gives an `int`.
fn status(body: impl FnOnce() -> Result) -> c_int {
    started(body) as c_int
}

/// # Safety
/// `pointer` is null, or valid for reads.
#[inline(always)]
unsafe fn read<T: Copy>(pointer: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.copied().ok_or(INVALID)
}

/// # Safety
/// `start` is null, or has `len` items throughout `'a`.
#[inline(always)]
unsafe fn list<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    ensure(!start.is_null() && len <= isize::MAX as usize / size_of::<T>(), FI_EINVAL)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// `start` is null, or is a C string throughout `'a`.
unsafe fn text<'a>(start: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    text.map(CStr::to_str).transpose().map_err(|_| INVALID)
}

/// Copies as much of `bytes` as `room` takes, and says there how long they are.
///
/// # Safety
/// `room` is null or valid, and `into` is null or has that many bytes.
unsafe fn copy_out(bytes: &[u8], into: *mut u8, room: *mut usize) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        let len = read(room)?.min(bytes.len());
        ensure(len == 0 || !into.is_null(), FI_EINVAL)?;
        if len > 0 {
            into.copy_from_nonoverlapping(bytes.as_ptr(), len);
        }
        room.write(bytes.len());
        Ok(len)
    }
}

/// Copies as much of a text as fits in `room` bytes with its terminator, and gives how many that took.
///
/// # Safety
/// `into` is null, or has `room` bytes.
unsafe fn copy_text(text: &[u8], into: *mut u8, room: usize) -> usize {
    let Some(len) =
        room.checked_sub(1).filter(|_| !into.is_null()).map(|most| most.min(text.len()))
    else {
        return 0;
    };
    // SAFETY: the caller's promise. The text may be one that an earlier call has put in the same place.
    unsafe {
        into.copy_from(text.as_ptr(), len);
        into.add(len).write(0);
    }
    len + 1
}

/// A negative timeout is none.
fn milliseconds(timeout: c_int) -> Option<Duration> {
    u64::try_from(timeout).ok().map(Duration::from_millis)
}

/// The provider gives out no wait object, so a program waits only in its calls.
fn check_wait_object(kind: c_int) -> Result {
    ensure([FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD].contains(&kind), FI_ENOSYS)
}
