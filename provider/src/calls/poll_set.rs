//! The poll sets of fi_poll(3).

use std::ffi::c_int;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Class, closing, count, give, new_fid, own, read, status};
use crate::abi::*;
use crate::domain::{Binding, Domain, State};
use crate::errno::{Errno, INVALID, Result, ensure};
use crate::queue::Counter;

static FID: fi_ops = closing::<fid_poll>();
static OPS: fi_ops_poll =
    fi_ops_poll { size: size_of::<fi_ops_poll>(), poll, poll_add: add, poll_del: delete };

struct Member {
    object: Binding,
    context: Context,
    /// A counter's values when it was last reported.
    seen: Counter,
}

pub struct PollSet {
    domain: Arc<Domain>,
    members: Mutex<Vec<Member>>,
}

impl PollSet {
    fn with<R>(&self, action: impl FnOnce(&mut State, &mut Vec<Member>) -> R) -> R {
        let mut members = self.members.lock().unwrap_or_else(PoisonError::into_inner);
        self.domain.with(|state| action(state, &mut members))
    }

    /// # Safety
    /// As for [`own`].
    unsafe fn identify(&self, object: *mut fid) -> Result<Binding> {
        // SAFETY: the caller's promise.
        let (domain, binding) =
            match unsafe { (own(object.cast::<fid_cq>()), own(object.cast::<fid_cntr>())) } {
                (Ok(queue), _) => (&queue.domain, Binding::Queue(queue.id)),
                (_, counter) => counter.map(|(domain, id)| (domain, Binding::Counter(*id)))?,
            };
        ensure(Arc::ptr_eq(domain, &self.domain), FI_EDOMAIN).and(Ok(binding))
    }
}

impl Class for fid_poll {
    const CLASS: usize = FI_CLASS_POLL;
    const OPS: &'static fi_ops = &FID;
    type Own = PollSet;

    fn close(set: &PollSet) -> Result {
        set.with(|state, members| members.drain(..).for_each(|member| state.unbind(member.object)));
        Ok(())
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    flags: *mut u64,
    into: *mut *mut fid_poll,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        ensure(!into.is_null() && read(flags)? == 0, FI_EINVAL)?;
        let set = PollSet { domain: own(domain)?.clone(), members: Mutex::default() };
        give(into, fid_poll { fid: new_fid::<fid_poll>(Context(0)), ops: &OPS }, set);
        Ok(())
    })
}

unsafe extern "C" fn add(set: *mut fid_poll, object: *mut fid, _: u64) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let set = own(set)?;
        let member = Member {
            object: set.identify(object)?,
            context: (*object).context,
            seen: Counter::default(),
        };
        set.with(|state, members| {
            state.bound.push(member.object);
            members.push(member);
        });
        Ok(())
    })
}

unsafe extern "C" fn delete(set: *mut fid_poll, object: *mut fid, _: u64) -> c_int {
    status(|| {
        // SAFETY: the caller keeps to the manual.
        let (set, object) = unsafe { (own(set)?, own(set)?.identify(object)?) };
        set.with(|state, members| {
            let place =
                members.iter().position(|it| it.object == object).ok_or(Errno(FI_ENOENT))?;
            state.unbind(members.remove(place).object);
            Ok(())
        })
    })
}

/// Gives the contexts of the queues that have entries, and of the counters that have changed.
unsafe extern "C" fn poll(set: *mut fid_poll, into: *mut Context, room: c_int) -> c_int {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe {
        let room = usize::try_from(room).ok().filter(|_| !into.is_null()).ok_or(INVALID)?;
        Ok(own(set)?.with(|state, members| {
            state.progress();
            let shared = &state.shared;
            let ready = members.iter_mut().filter_map(|member| {
                let is_ready = match member.object {
                    Binding::Queue(id) => !shared.queues[id].completions.is_empty(),
                    Binding::Counter(id) => {
                        std::mem::replace(&mut member.seen, shared.counters[id]) != member.seen
                    }
                    Binding::Vector(_) => false,
                };
                is_ready.then_some(member.context)
            });
            ready
                .take(room)
                .enumerate()
                .map(|(index, context)| into.add(index).write(context))
                .count()
        }))
    }) as c_int
}
