//! fi_cntr(3).

use std::ffi::c_int;
use std::sync::Arc;

use super::{Class, check_wait_object, closing, give, milliseconds, new_fid, own, read, status};
use crate::abi::*;
use crate::domain::{Binding, CounterId, Domain, State};
use crate::errno::{Errno, Result, ensure};
use crate::queue::Counter;

static FID: fi_ops = closing::<fid_cntr>();
static OPS: fi_ops_cntr = fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: value::<false>,
    readerr: value::<true>,
    add: add::<false>,
    set: set::<false>,
    wait,
    adderr: add::<true>,
    seterr: set::<true>,
};

impl Class for fid_cntr {
    const CLASS: usize = FI_CLASS_CNTR;
    const OPS: &'static fi_ops = &FID;
    type Own = (Arc<Domain>, CounterId);

    fn close(&(ref domain, id): &Self::Own) -> Result {
        domain.with(|state| {
            ensure(!state.bound.contains(&Binding::Counter(id)), FI_EBUSY)?;
            state.shared.counters.0.remove(id.0);
            Ok(())
        })
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attributes: *mut fi_cntr_attr,
    into: *mut *mut fid_cntr,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (domain, attributes) = (own(domain)?, read(attributes)?);
        ensure(!into.is_null() && attributes.flags == 0, FI_EINVAL)?;
        ensure(attributes.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
        check_wait_object(attributes.wait_obj)?;
        let id = CounterId(domain.with(|state| state.shared.counters.0.insert(Counter::default())));
        give(into, fid_cntr { fid: new_fid::<fid_cntr>(context), ops: &OPS }, (domain.clone(), id));
        Ok(())
    })
}

fn total<const ERRORS: bool>(state: &mut State, id: CounterId) -> &mut u64 {
    let Counter { successes, errors } = &mut state.shared.counters[id];
    if ERRORS { errors } else { successes }
}

unsafe extern "C" fn value<const ERRORS: bool>(counter: *mut fid_cntr) -> u64 {
    let mut value = 0;
    // The call has no way to give an error.
    status(|| {
        // SAFETY: the caller keeps to the manual.
        let &(ref domain, id) = unsafe { own(counter) }?;
        domain.with(|state| {
            state.progress();
            value = *total::<ERRORS>(state, id);
        });
        Ok(())
    });
    value
}

/// # Safety
/// As for [`own`].
unsafe fn change<const ERRORS: bool>(
    counter: *mut fid_cntr,
    new: impl FnOnce(u64) -> u64,
) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let &(ref domain, id) = unsafe { own(counter) }?;
        domain.with(|state| *total::<ERRORS>(state, id) = new(*total::<ERRORS>(state, id)));
        Ok(())
    })
}

unsafe extern "C" fn add<const ERRORS: bool>(counter: *mut fid_cntr, amount: u64) -> c_int {
    // SAFETY: the caller keeps to the manual.
    unsafe { change::<ERRORS>(counter, |old| old.wrapping_add(amount)) }
}

unsafe extern "C" fn set<const ERRORS: bool>(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller keeps to the manual.
    unsafe { change::<ERRORS>(counter, |_| value) }
}

unsafe extern "C" fn wait(counter: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int {
    status(|| {
        // SAFETY: the caller keeps to the manual.
        let &(ref domain, id) = unsafe { own(counter) }?;
        let errors_before = domain.with(|state| state.shared.counters[id].errors);
        let poll = |state: &mut State| match state.shared.counters[id] {
            Counter { successes, .. } if successes >= threshold => Some(Ok(())),
            Counter { errors, .. } => (errors != errors_before).then_some(Err(Errno(FI_EAVAIL))),
        };
        domain.wait(milliseconds(timeout), poll).unwrap_or(Err(Errno(FI_ETIMEDOUT)))
    })
}
