//! fi_mr(3).

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use super::{Class, closing, give, list, new_fid, own, status};
use crate::abi::*;
use crate::domain::{Binding, Domain};
use crate::errno::{INVALID, Result, ensure};
use crate::region::{Key, Registration};

static FID: fi_ops = fi_ops { bind, control, ..closing::<fid_mr>() };
pub static OPS: fi_ops_mr = fi_ops_mr {
    size: size_of::<fi_ops_mr>(),
    reg: register,
    regv: register_list,
    regattr: register_by_attributes,
};

impl Class for fid_mr {
    const CLASS: usize = FI_CLASS_MR;
    const OPS: &'static fi_ops = &FID;
    type Own = (Arc<Domain>, Key);

    fn close(&(ref domain, key): &Self::Own) -> Result {
        domain.with(|state| {
            state.endpoints.iter_mut().try_for_each(|(_, endpoint)| endpoint.revoke(key))?;
            let counter = state.shared.registrations.remove(&key).and_then(|it| it.counter);
            counter.into_iter().for_each(|id| state.unbind(Binding::Counter(id)));
            Ok(())
        })
    }
}

unsafe extern "C" fn register(
    domain: *mut fid,
    iov_base: *mut u8,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    into: *mut *mut fid_mr,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    unsafe {
        register_list(
            domain,
            &iovec { iov_base, iov_len },
            1,
            access,
            offset,
            key,
            flags,
            into,
            context,
        )
    }
}

unsafe extern "C" fn register_by_attributes(
    domain: *mut fid,
    attributes: *const fi_mr_attr,
    flags: u64,
    into: *mut *mut fid_mr,
) -> c_int {
    // SAFETY: the caller keeps to the manual. `iface` is read only if the program's release has it.
    unsafe {
        let (Ok(owner), false) = (own(domain.cast::<fid_domain>()), attributes.is_null()) else {
            return -FI_EINVAL;
        };
        if owner.api_version >= version(1, 10) && (*attributes).iface != FI_HMEM_SYSTEM {
            return -FI_ENOSYS;
        }
        let fi_mr_attr { mr_iov, iov_count, access, offset, requested_key, context, .. } =
            *attributes;
        register_list(
            domain,
            mr_iov,
            iov_count,
            access,
            offset,
            requested_key,
            flags,
            into,
            context,
        )
    }
}

unsafe extern "C" fn register_list(
    domain: *mut fid,
    parts: *const iovec,
    len: usize,
    access: u64,
    offset: u64,
    _: u64,
    flags: u64,
    into: *mut *mut fid_mr,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (domain, &[iovec { iov_base, iov_len }]) =
            (own(domain.cast::<fid_domain>())?, list(parts, len)?)
        else {
            return Err(INVALID);
        };
        ensure(!into.is_null() && offset == 0 && iov_len <= isize::MAX as usize, FI_EINVAL)?;
        ensure(flags & !FI_RMA_EVENT == 0, FI_EBADFLAGS)?;
        let start =
            NonNull::new(iov_base).or((iov_len == 0).then(NonNull::dangling)).ok_or(INVALID)?;
        let registration = Registration {
            memory: NonNull::slice_from_raw_parts(start, iov_len),
            base: if domain.has_virtual_addresses { iov_base.addr() as u64 } else { 0 },
            access: access & (FI_REMOTE_READ | FI_REMOTE_WRITE),
            counter: None,
        };
        let key = domain.with(|state| {
            let key = state.new_key();
            state.shared.registrations.insert(key, registration);
            key
        });
        let public = fid_mr { fid: new_fid::<fid_mr>(context), mem_desc: null_mut(), key: key.0 };
        give(into, public, (domain.clone(), key));
        Ok(())
    })
}

/// A registration serves every endpoint of its domain, so binding one changes nothing.
unsafe extern "C" fn bind(region: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (domain, key) = own(region.cast::<fid_mr>())?;
        if own(other.cast::<fid_ep>()).is_ok() {
            return Ok(());
        }
        let &(ref owner, id) = own(other.cast::<fid_cntr>())?;
        ensure(Arc::ptr_eq(domain, owner), FI_EDOMAIN)?;
        ensure(flags == FI_REMOTE_WRITE, FI_EBADFLAGS)?;
        domain.with(|state| {
            ensure(!state.endpoints.iter().any(|(_, it)| it.has_exposed(*key)), FI_EOPBADSTATE)?;
            let registration =
                state.shared.registrations.get_mut(key).filter(|it| it.counter.is_none());
            registration.ok_or(INVALID)?.counter = Some(id);
            state.bound.push(Binding::Counter(id));
            Ok(())
        })
    })
}

/// A registration is enabled from the start.
extern "C" fn control(_: *mut fid, command: c_int, _: *mut c_void) -> c_int {
    status(|| ensure(command == FI_ENABLE, FI_ENOSYS))
}
