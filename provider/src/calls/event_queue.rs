//! fi_eq(3). Every control operation ends in its call, so a queue has only what the program writes.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{
    Class, check_wait_object, closing, copy_text, count, give, list, milliseconds, new_fid, own,
    read, status,
};
use crate::abi::*;
use crate::errno::{AGAIN, Errno, Result, ensure};

static FID: fi_ops = closing::<fid_eq>();
static OPS: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: read_now,
    readerr: read_error,
    write,
    sread: wait_and_read,
    strerror: describe,
};

pub struct EventQueue {
    /// The number and the bytes of each event.
    events: Mutex<VecDeque<(u32, Vec<u8>)>>,
    written: Condvar,
    _fabric: Arc<()>,
}

impl Class for fid_eq {
    const CLASS: usize = FI_CLASS_EQ;
    const OPS: &'static fi_ops = &FID;
    type Own = EventQueue;

    fn close(_: &EventQueue) -> Result {
        Ok(())
    }
}

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    attributes: *mut fi_eq_attr,
    into: *mut *mut fid_eq,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (fabric, attributes) = (own(fabric)?.clone(), read(attributes)?);
        ensure(!into.is_null(), FI_EINVAL)?;
        ensure(attributes.flags & !(FI_WRITE | FI_AFFINITY) == 0, FI_EBADFLAGS)?;
        check_wait_object(attributes.wait_obj)?;
        let queue =
            EventQueue { events: Mutex::default(), written: Condvar::new(), _fabric: fabric };
        give(into, fid_eq { fid: new_fid::<fid_eq>(context), ops: &OPS }, queue);
        Ok(())
    })
}

unsafe extern "C" fn write(
    queue: *mut fid_eq,
    event: u32,
    start: *const u8,
    len: usize,
    _: u64,
) -> isize {
    count(|| {
        // SAFETY: the caller keeps to the manual.
        let (queue, bytes) = unsafe { (own(queue)?, list(start, len)?) };
        queue
            .events
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push_back((event, bytes.to_vec()));
        queue.written.notify_all();
        Ok(len)
    })
}

unsafe extern "C" fn read_now(
    queue: *mut fid_eq,
    event: *mut u32,
    into: *mut u8,
    room: usize,
    flags: u64,
) -> isize {
    // SAFETY: the caller keeps to the manual.
    unsafe { wait_and_read(queue, event, into, room, 0, flags) }
}

unsafe extern "C" fn wait_and_read(
    queue: *mut fid_eq,
    event: *mut u32,
    into: *mut u8,
    room: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe {
        let (queue, timeout) = (own(queue)?, milliseconds(timeout).unwrap_or(Duration::MAX));
        ensure(!event.is_null() && !into.is_null(), FI_EINVAL)?;
        let events = queue.events.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = queue.written.wait_timeout_while(events, timeout, |events| events.is_empty());
        let (mut events, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (number, bytes) = events.front().ok_or(AGAIN)?;
        let len = Some(bytes.len()).filter(|&len| len <= room).ok_or(Errno(FI_ETOOSMALL))?;
        event.write(*number);
        into.copy_from_nonoverlapping(bytes.as_ptr(), len);
        if flags & FI_PEEK == 0 {
            events.pop_front();
        }
        Ok(len)
    })
}

extern "C" fn read_error(_: *mut fid_eq, _: *mut c_void, _: u64) -> isize {
    count(|| Err(AGAIN))
}

unsafe extern "C" fn describe(
    _: *mut fid_eq,
    _: c_int,
    _: *const c_char,
    into: *mut c_char,
    room: usize,
) -> *const c_char {
    let text = c"this provider puts no error on an event queue";
    // SAFETY: the caller keeps to the manual.
    unsafe { copy_text(text.to_bytes(), into.cast(), room) };
    text.as_ptr()
}
