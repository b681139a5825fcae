//! Registering memory with a device.

use super::sealed::Sealed;
use crate::{Access, Buffer, ReadOnlyBuffer, Region, SetupError};

/// Makes memory usable by a device, and by peers.
///
/// Each registered buffer and exposed region takes one of `max_registrations`. If a heap-backed
/// one is simply dropped, the iface releases its registration and its memory: at its next
/// sweep or sleep, or as soon as the program asks for much more.
#[doc(alias = "uct_md_h")]
pub trait MemoryOps: Sealed {
    /// What a peer needs in order to use an exposed region.
    type Key;

    /// Allocates zeroed memory that the device serves better than any other.
    ///
    /// # Errors
    /// [`Unsupported`](crate::SetupErrorKind::Unsupported) if it has no such memory.
    #[doc(alias = "uct_md_mem_alloc")]
    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError>;

    /// Registers the buffer's whole capacity for zero-copy operations, unless it already is.
    /// Peers gain no access. A buffer remembers its last [`MAX_DEVICES`](crate::MAX_DEVICES)
    /// ifaces.
    ///
    /// # Errors
    /// Names the limit that was reached.
    #[doc(alias = "uct_md_mem_reg")]
    fn register(&mut self, buffer: &mut Buffer) -> Result<(), SetupError>;

    /// As [`register`](Self::register), for bytes that the device will only read. The registration
    /// ends once the buffer and all its clones have been dropped. Static bytes keep theirs, and all
    /// buffers over them share it.
    ///
    /// # Errors
    /// Names the limit that was reached.
    fn register_read_only(&mut self, buffer: &mut ReadOnlyBuffer) -> Result<(), SetupError>;

    /// Undoes [`register`](Self::register).
    ///
    /// # Errors
    /// If the buffer is not registered here, or has been split since.
    #[doc(alias = "uct_md_mem_dereg")]
    fn deregister(&mut self, buffer: &mut Buffer) -> Result<(), SetupError>;

    /// Grants `access` to every peer of this iface that has the returned key.
    ///
    /// # Errors
    /// If the region is already exposed here, is read-only and `access` is not, or a limit was
    /// reached. An empty one takes no registration, and its key serves for empty operations.
    fn expose(&mut self, region: &mut Region, access: Access) -> Result<Self::Key, SetupError>;

    /// Ends all access through this iface. A peer that still uses its key loses its connection, or
    /// only that operation if it came in a worker's messages.
    ///
    /// # Errors
    /// If the region is not exposed here or, on shared memory, a peer is stopped in a put.
    fn revoke(&mut self, region: &mut Region) -> Result<(), SetupError>;

    /// Where a host's allocator keeps the slabs that it has registered here. The iface empties
    /// it when it runs short of registrations.
    #[doc(hidden)]
    fn allocator_state(&mut self) -> &mut AllocatorState;
}

#[cfg(feature = "alloc")]
pub type AllocatorState = Option<alloc::boxed::Box<dyn core::any::Any + Send + Sync>>;
#[cfg(not(feature = "alloc"))]
pub type AllocatorState = Option<core::convert::Infallible>;
