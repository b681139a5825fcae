//! An iface's event descriptor, as the system's own types.

use std::os::fd::BorrowedFd;

use rclink::Descriptor;

/// A device's descriptor, to be polled or duplicated for that, and for nothing else.
pub fn for_polling(descriptor: &Descriptor) -> Option<BorrowedFd<'_>> {
    // SAFETY: it is not -1. Its device keeps it open; if a caller has passed a number of its own,
    // polling does no harm to whatever has that number.
    (descriptor.get() >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor.get()) })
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
