//! An iface's event descriptor, as the system's own types.

use std::os::fd::BorrowedFd;

use rclink::IfaceOps;

/// The descriptor to sleep on, if the device has one. It is only ever polled, or duplicated for that.
pub fn event_descriptor(iface: &impl IfaceOps) -> Option<BorrowedFd<'_>> {
    let descriptor = iface.event_descriptor().filter(|descriptor| descriptor.raw() >= 0)?;
    // SAFETY: the descriptor is the device's, which the borrow of `iface` keeps open.
    Some(unsafe { BorrowedFd::borrow_raw(descriptor.raw()) })
}

/// Has Tokio watch a copy of `descriptor`, so that its owner can close it at any time.
#[cfg(feature = "tokio")]
pub fn watch(
    descriptor: BorrowedFd<'_>,
) -> std::io::Result<tokio::io::unix::AsyncFd<std::os::fd::OwnedFd>> {
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;
    let copy = descriptor.try_clone_to_owned()?;
    // SAFETY: it owns the copy, which therefore stays open and unchanged.
    Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?)
}
