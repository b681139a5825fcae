//! fi_cq(3).

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{
    Class, check_wait_object, closing, copy_text, count, give, milliseconds, new_fid, own, read,
    status,
};
use crate::abi::*;
use crate::domain::{Binding, Domain, QueueId, State};
use crate::errno::{AGAIN, Errno, INVALID, Result, ensure};
use crate::queue::{Completion, Failure, Queue};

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
    /// The calls of `fi_cq_signal` so far, which end every wait that is under way.
    signals: AtomicUsize,
    /// No wait has seen the last of them, so it ends the next.
    is_signaled: AtomicBool,
}

impl Class for fid_cq {
    const CLASS: usize = FI_CLASS_CQ;
    const OPS: &'static fi_ops = &FID;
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
        let (domain, asked) = (own(domain)?.clone(), read(attributes)?);
        ensure(!into.is_null(), FI_EINVAL)?;
        ensure(asked.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        check_wait_object(asked.wait_obj)?;
        let format = match asked.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => Format::Context,
            FI_CQ_FORMAT_MSG => Format::Message,
            FI_CQ_FORMAT_DATA => Format::Data,
            FI_CQ_FORMAT_TAGGED => Format::Tagged,
            _ => return Err(INVALID),
        };
        if asked.format == FI_CQ_FORMAT_UNSPEC {
            (*attributes).format = FI_CQ_FORMAT_CONTEXT;
        }
        let id = QueueId(domain.with(|state| state.shared.queues.0.insert(Queue::default())));
        let queue =
            QueueHandle { domain, id, format, signals: 0.into(), is_signaled: false.into() };
        give(into, fid_cq { fid: new_fid::<fid_cq>(context), ops: &OPS }, queue);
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
        let queue = &state.shared.queues[self.id].completions;
        ensure(queue.front().ok_or(AGAIN)?.failure.is_none(), FI_EAVAIL)?;
        let mut taken = 0;
        while taken < room
            && let Some(completion) = queue.get(taken).filter(|it| it.failure.is_none())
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
        let queue = &mut state.shared.queues[self.id].completions;
        if taken == queue.len() {
            queue.clear()
        } else {
            drop(queue.drain(..taken))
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
        let signals = queue.signals.load(SeqCst);
        let is_signaled =
            || queue.is_signaled.swap(false, SeqCst) || queue.signals.load(SeqCst) != signals;
        let poll = |state: &mut State| {
            let taken = queue.take(state, into, room, sources);
            (taken != Err(AGAIN) || is_signaled()).then_some(taken)
        };
        queue.domain.wait(milliseconds(timeout), poll).unwrap_or(Err(AGAIN))
    })
}

unsafe extern "C" fn signal(queue: *mut fid_cq) -> c_int {
    status(|| {
        // SAFETY: the caller keeps to the manual.
        let queue = unsafe { own(queue) }?;
        queue.is_signaled.store(true, SeqCst);
        queue.signals.fetch_add(1, SeqCst);
        Ok(())
    })
}

/// The provider has no `err_data`, since programs leave that field and its size unset.
unsafe extern "C" fn read_error(queue: *mut fid_cq, into: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the caller keeps to the manual. Only the fields that its release has are touched.
    count(|| unsafe {
        let QueueHandle { domain, id, .. } = own(queue)?;
        ensure(!into.is_null(), FI_EINVAL)?;
        domain.with(|state| {
            let queue = &mut state.shared.queues[*id];
            let failed = queue.completions.pop_front_if(|first| first.failure.is_some());
            let Some(Completion { entry, failure: Some(failure), overflow, source }) = failed
            else {
                return Err(AGAIN);
            };
            queue.last_failure = Some(failure);
            into.cast::<fi_cq_tagged_entry>().write(entry);
            (*into).olen = overflow;
            (*into).err = failure.errno();
            (*into).prov_errno = failure.errno();
            if domain.api_version < version(1, 5) || (*into).err_data_size == 0 {
                (*into).err_data = null_mut();
            } else {
                (*into).err_data_size = 0;
            }
            // From 1.20 the entry ends with the source's address.
            if domain.api_version >= version(1, 20) {
                into.add(1).cast::<u64>().write(source_of(state, source));
            }
            Ok(1)
        })
    })
}

/// For the number of the last error that was read, the text names its cause.
unsafe extern "C" fn describe(
    queue: *mut fid_cq,
    errno: c_int,
    _: *const c_char,
    into: *mut c_char,
    room: usize,
) -> *const c_char {
    let mut described = c"this is no completion queue".as_ptr();
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let QueueHandle { domain, id, .. } = own(queue)?;
        domain.with(|state| {
            let queue = &mut state.shared.queues[*id];
            let failure = queue.last_failure.filter(|failure| failure.errno() == errno);
            let text = failure.unwrap_or(Failure::Provider(Errno(errno))).text();
            queue.error_text = CString::new(text).unwrap_or_default();
            let is_copied = copy_text(queue.error_text.as_bytes(), into.cast(), room) > 0;
            described = if is_copied { into } else { queue.error_text.as_ptr() };
        });
        Ok(())
    });
    described
}
