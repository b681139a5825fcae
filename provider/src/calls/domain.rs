//! fi_domain(3).

use std::ffi::c_int;
use std::sync::Arc;

use super::{
    Class, atomic, closing, counter, endpoint, give, new_fid, own, poll_set, queue, read, region,
    status, unsupported, vector,
};
use crate::abi::*;
use crate::domain::Domain;
use crate::errno::{Result, ensure};

static FID: fi_ops = fi_ops { bind, ..closing::<fid_domain>() };
static OPS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: vector::open,
    cq_open: queue::open,
    endpoint: endpoint::open,
    scalable_ep: unsupported,
    cntr_open: counter::open,
    poll_open: poll_set::open,
    stx_ctx: unsupported,
    srx_ctx: unsupported,
    query_atomic: atomic::query,
    query_collective: unsupported,
    endpoint2: unsupported,
};

impl Class for fid_domain {
    const CLASS: usize = FI_CLASS_DOMAIN;
    const OPS: &'static fi_ops = &FID;
    /// Each of its objects has a clone.
    type Own = Arc<Domain>;

    fn close(domain: &Arc<Domain>) -> Result {
        ensure(Arc::strong_count(domain) == 1, FI_EBUSY)
    }
}

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    into: *mut *mut fid_domain,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (users, attributes) = (own(fabric)?.clone(), read(read(info)?.domain_attr)?);
        ensure(!into.is_null(), FI_EINVAL)?;
        let is_locked = attributes.threading != FI_THREAD_DOMAIN;
        // Open MPI opens its domain for messages alone, with no mode. It then adds an endpoint for
        // RMA, whose `fi_info` has virtual addresses.
        let has_offsets = attributes.mr_mode & (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR) == FI_MR_PROV_KEY;
        let has_virtual_addresses = !has_offsets;
        let domain = Domain::new(users, (*fabric).api_version, is_locked, has_virtual_addresses);
        let public =
            fid_domain { fid: new_fid::<fid_domain>(context), ops: &OPS, mr: &region::OPS };
        give(into, public, Arc::new(domain));
        Ok(())
    })
}

/// An event queue can be bound, though nothing is reported there. `FI_REG_MR` would ask for that.
unsafe extern "C" fn bind(_: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe { own(other.cast::<fid_eq>()) }.and(ensure(flags == 0, FI_ENOSYS)))
}
