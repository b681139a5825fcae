//! An iface's event descriptor as the system's own types, and descriptors across `fork`.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::process;

use rclink::Descriptor;
use rustix::net::{Shutdown, shutdown};

/// A socket that is its creator's alone, whatever copies a `fork` has made. Dropping it there shuts
/// it down, which closing does not while a child has it open. Dropping it in a child only closes it.
#[derive(Debug)]
pub struct Socket<S: AsFd> {
    socket: S,
    owner: Option<u32>,
}

impl<S: AsFd> Socket<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, owner: Some(process::id()) }
    }

    /// Whether this process may speak on it.
    pub fn is_ours(&self) -> bool {
        self.owner == Some(process::id())
    }

    /// Leaves the socket to whoever has a copy of it.
    pub const fn disown(&mut self) {
        self.owner = None;
    }
}

impl<S: AsFd> Deref for Socket<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.socket
    }
}

impl<S: AsFd> AsFd for Socket<S> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<S: AsFd> Drop for Socket<S> {
    fn drop(&mut self) {
        if self.is_ours() {
            let _ = shutdown(&self.socket, Shutdown::Both);
        }
    }
}

/// A device's descriptor, to be polled or duplicated for that, and for nothing else.
pub fn for_polling(descriptor: &Descriptor) -> Option<BorrowedFd<'_>> {
    // SAFETY: it is not -1. Its device keeps it open; if a caller has passed a number of its own,
    // polling does no harm to whatever has that number.
    (descriptor.get() >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor.get()) })
}

/// A copy of a descriptor, for Tokio to watch. A forked child that drops it has no number to give,
/// and so cannot take it out of the epoll set that it shares with its parent.
#[cfg(feature = "tokio")]
#[derive(Debug)]
pub struct Watched {
    copy: std::os::fd::OwnedFd,
    owner: u32,
}

#[cfg(feature = "tokio")]
impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.copy.as_fd()
    }
}

#[cfg(feature = "tokio")]
impl std::os::fd::AsRawFd for Watched {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        if self.owner == process::id() { self.copy.as_raw_fd() } else { i32::MAX }
    }
}

/// Has Tokio watch a copy of `descriptor`, so that its owner can close it at any time.
#[cfg(feature = "tokio")]
pub fn watch(descriptor: BorrowedFd<'_>) -> std::io::Result<tokio::io::unix::AsyncFd<Watched>> {
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;
    let copy = Watched { copy: descriptor.try_clone_to_owned()?, owner: process::id() };
    // SAFETY: it owns the copy, which therefore stays open and unchanged in this process.
    Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?)
}
