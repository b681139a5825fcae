//! fi_cq(3).

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::{
    Class, check_wait_object, closing, copy_text, count, give, milliseconds, new_fid, own, read,
    status,
};
use crate::abi::*;
use crate::domain::{Binding, Domain, QueueId, State};
use crate::errno::{AGAIN, Errno, INVALID, Result, ensure};
use crate::info::MAX_ERROR_TEXT;
use crate::queue::{Completion, Queue};

static FID: fi_ops = closing::<fid_cq>();
static OPS: fi_ops_cq = fi_ops_cq {
    size: size_of::<fi_ops_cq>(),
    read: read_entries,
    readfrom: read_with_sources,
    readerr: read_error,
    sread: wait_and_read,
    sreadfrom: wait_and_read_with_sources,
    signal,
    strerror: describe,
};

#[derive(Clone, Copy)]
enum Format {
    Context,
    Message,
    Data,
    Tagged,
}

pub struct QueueHandle {
    pub domain: Arc<Domain>,
    pub id: QueueId,
    format: Format,
    is_signaled: AtomicBool,
}

impl Class for fid_cq {
    const CLASS: usize = FI_CLASS_CQ;
    type Own = QueueHandle;

    fn close(queue: &QueueHandle) -> Result {
        queue.domain.with(|state| {
            ensure(!state.bound.contains(&Binding::Queue(queue.id)), FI_EBUSY)?;
            state.shared.queues.0.remove(queue.id.0);
            Ok(())
        })
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attributes: *mut fi_cq_attr,
    into: *mut *mut fid_cq,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (domain, attributes) = (own(domain)?.clone(), read(attributes)?);
        ensure(!into.is_null(), FI_EINVAL)?;
        ensure(attributes.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        check_wait_object(attributes.wait_obj)?;
        let format = match attributes.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => Format::Context,
            FI_CQ_FORMAT_MSG => Format::Message,
            FI_CQ_FORMAT_DATA => Format::Data,
            FI_CQ_FORMAT_TAGGED => Format::Tagged,
            _ => return Err(INVALID),
        };
        let id = QueueId(domain.with(|state| state.shared.queues.0.insert(Queue::default())));
        let queue = QueueHandle { domain, id, format, is_signaled: false.into() };
        give(into, fid_cq { fid: new_fid::<fid_cq>(&FID, context), ops: &OPS }, queue);
        Ok(())
    })
}

impl QueueHandle {
    /// Takes up to `room` completions, as far as the first failure.
    ///
    /// # Safety
    /// `into` has room for that many entries, and `sources` is null or has room for as many addresses.
    #[inline(always)]
    unsafe fn take(
        &self,
        state: &mut State,
        into: *mut u8,
        room: usize,
        sources: *mut u64,
    ) -> Result<usize> {
        let first = state.shared.queues[self.id].completions.front().ok_or(AGAIN)?;
        ensure(first.failure.is_none(), FI_EAVAIL)?;
        let mut taken = 0;
        while taken < room
            && let Some(completion) =
                state.shared.queues[self.id].completions.pop_front_if(|it| it.failure.is_none())
        {
            let fi_cq_tagged_entry { op_context, flags, len, buf, data, .. } = completion.entry;
            // SAFETY: the caller's promise.
            unsafe {
                match self.format {
                    Format::Tagged => {
                        into.cast::<fi_cq_tagged_entry>().add(taken).write(completion.entry)
                    }
                    Format::Data => into
                        .cast::<fi_cq_data_entry>()
                        .add(taken)
                        .write(fi_cq_data_entry { op_context, flags, len, buf, data }),
                    Format::Message => into
                        .cast::<fi_cq_msg_entry>()
                        .add(taken)
                        .write(fi_cq_msg_entry { op_context, flags, len }),
                    Format::Context => {
                        into.cast::<fi_cq_entry>().add(taken).write(fi_cq_entry { op_context })
                    }
                }
                if !sources.is_null() {
                    sources.add(taken).write(source_of(state, completion.source));
                }
            }
            taken += 1;
        }
        Ok(taken)
    }

    /// # Safety
    /// As for [`take`](Self::take).
    #[inline(always)]
    unsafe fn read(&self, into: *mut u8, room: usize, sources: *mut u64) -> Result<usize> {
        ensure(!into.is_null() || room == 0, FI_EINVAL)?;
        self.domain.with(
            #[inline(always)]
            |state| {
                // A program reads no entry only so as to make progress.
                if room == 0 || state.shared.queues[self.id].completions.len() < room {
                    state.progress();
                }
                // SAFETY: the caller's promise.
                unsafe { self.take(state, into, room, sources) }
            },
        )
    }
}

fn source_of(state: &State, source: Option<(crate::domain::EndpointId, rclink::Peer)>) -> u64 {
    let address =
        source.and_then(|(id, peer)| state.endpoints.get(id.0)?.address_of(&state.shared, peer));
    address.map_or(FI_ADDR_NOTAVAIL, |address| address.0)
}

unsafe extern "C" fn read_entries(queue: *mut fid_cq, into: *mut u8, room: usize) -> isize {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe { own(queue)?.read(into, room, null_mut()) })
}

unsafe extern "C" fn read_with_sources(
    queue: *mut fid_cq,
    into: *mut u8,
    room: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe { own(queue)?.read(into, room, sources) })
}

unsafe extern "C" fn wait_and_read(
    queue: *mut fid_cq,
    into: *mut u8,
    room: usize,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the caller keeps to the manual.
    unsafe { wait_and_read_with_sources(queue, into, room, null_mut(), condition, timeout) }
}

/// The condition is only a hint, so the first entry ends the wait.
unsafe extern "C" fn wait_and_read_with_sources(
    queue: *mut fid_cq,
    into: *mut u8,
    room: usize,
    sources: *mut u64,
    _: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe {
        let queue = own(queue)?;
        ensure(!into.is_null() || room == 0, FI_EINVAL)?;
        let poll = |state: &mut State| {
            let taken = queue.take(state, into, room, sources);
            (taken != Err(AGAIN) || queue.is_signaled.swap(false, SeqCst)).then_some(taken)
        };
        queue.domain.wait(milliseconds(timeout), poll).unwrap_or(Err(AGAIN))
    })
}

unsafe extern "C" fn signal(queue: *mut fid_cq) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe { own(queue) }.map(|queue| queue.is_signaled.store(true, SeqCst)))
}

/// An entry's `err_data` is the text of its error.
unsafe extern "C" fn read_error(queue: *mut fid_cq, into: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe {
        let (QueueHandle { domain, id, .. }, given) = (own(queue)?, into.as_mut().ok_or(INVALID)?);
        domain.with(|state| {
            let queue = &mut state.shared.queues[*id];
            let failed = queue.completions.pop_front_if(|first| first.failure.is_some());
            let Completion { entry, failure, overflow, source } = failed.ok_or(AGAIN)?;
            let (err, text) = failure.map(|it| (it.errno(), it.text())).ok_or(Errno(FI_EOTHER))?;
            queue.error_text = CString::new(&text.as_bytes()[..text.len().min(MAX_ERROR_TEXT - 1)])
                .unwrap_or_default();
            let fi_cq_tagged_entry { op_context, flags, len, buf, data, tag } = entry;
            (given.op_context, given.flags, given.len, given.buf) = (op_context, flags, len, buf);
            (given.data, given.tag, given.olen) = (data, tag, overflow);
            (given.err, given.prov_errno) = (err, err);
            // Before 1.5 the entry ends at `err_data`, and from 1.20 it has the source's address behind its size.
            let has_size = domain.api_version >= version(1, 5);
            if has_size && given.err_data_size > 0 && !given.err_data.is_null() {
                given.err_data_size =
                    copy_text(queue.error_text.as_bytes(), given.err_data, given.err_data_size);
            } else {
                given.err_data = queue.error_text.as_ptr().cast_mut().cast();
            }
            if domain.api_version >= version(1, 20) {
                into.add(1).cast::<u64>().write(source_of(state, source));
            }
            Ok(1)
        })
    })
}

unsafe extern "C" fn describe(
    _: *mut fid_cq,
    _: c_int,
    error_text: *const c_char,
    into: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the caller keeps to the manual, so the text is that of an entry.
    unsafe {
        let text =
            if error_text.is_null() { c"see the entry's err" } else { CStr::from_ptr(error_text) };
        if copy_text(text.to_bytes(), into.cast(), room) > 0 { into } else { text.as_ptr() }
    }
}
