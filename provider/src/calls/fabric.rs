//! fi_fabric(3).

use std::ffi::c_int;
use std::sync::Arc;

use super::{Class, closing, domain, event_queue, give, new_fid, read, status, text, unsupported};
use crate::abi::*;
use crate::errno::{Result, ensure};
use crate::info::FABRIC_NAME;

static FID: fi_ops = closing::<fid_fabric>();
static OPS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: domain::open,
    passive_ep: unsupported,
    eq_open: event_queue::open,
    wait_open: unsupported,
    trywait: unsupported,
    domain2: unsupported,
};

impl Class for fid_fabric {
    const CLASS: usize = FI_CLASS_FABRIC;
    const OPS: &'static fi_ops = &FID;
    /// Each of its domains and event queues has a clone.
    type Own = Arc<()>;

    fn close(users: &Arc<()>) -> Result {
        ensure(Arc::strong_count(users) == 1, FI_EBUSY)
    }
}

pub unsafe extern "C" fn open(
    attributes: *mut fi_fabric_attr,
    into: *mut *mut fid_fabric,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let fi_fabric_attr { name, api_version, .. } = read(attributes)?;
        ensure(!into.is_null(), FI_EINVAL)?;
        ensure(text(name)?.is_none_or(|name| name == FABRIC_NAME), FI_ENODATA)?;
        give(
            into,
            fid_fabric { fid: new_fid::<fid_fabric>(context), ops: &OPS, api_version },
            Arc::default(),
        );
        Ok(())
    })
}
