//! Memory that nothing writes to.

use core::fmt;
use core::ops::{Deref, Range};
use core::ptr::NonNull;

use super::{Buffer, Lease};
use crate::{Error, Invalid};

/// Shared bytes that a device may only read: a `static`, an `Arc<[u8]>`, or a mapping of a file.
///
/// Once it is [registered](crate::MemoryOps::register_read_only), it and the clones that are made
/// afterwards are sent and put with no copy by the sender. A NIC binds no memory window on it.
/// [`Region::read_only`](crate::Region::read_only) lets peers get from it.
///
/// ```
/// use rclink::ReadOnlyBuffer;
///
/// static TABLE: [u8; 4] = [1, 2, 3, 4];
/// let table = ReadOnlyBuffer::from_static(&TABLE);
/// assert_eq!(table.slice(1..3)?[..], [2, 3]);
/// # Ok::<(), rclink::Error>(())
/// ```
///
/// It lends no buffer that could be written:
///
/// ```compile_fail,E0061
/// fn scribble(source: &mut impl rclink::Source) {
///     source.buffers()[0][0] = 9;
/// }
/// ```
///
/// It is no [`Sink`](crate::Sink):
///
/// ```compile_fail,E0277
/// # use rclink::{ReadOnlyBuffer, Tag, Worker, transport::IfaceOps};
/// fn overwrite(worker: &mut Worker<impl IfaceOps>, constant: ReadOnlyBuffer) {
///     let _ = worker.start_receive(Tag(1), constant);
/// }
/// ```
#[derive(Default)]
pub struct ReadOnlyBuffer(
    /// Its bytes are shared and may not be writable, so it never reaches the program or a receive.
    pub(crate) Buffer,
);

impl ReadOnlyBuffer {
    /// A buffer over bytes that live for ever.
    pub const fn from_static(bytes: &'static [u8]) -> Self {
        // SAFETY: the bytes are never freed, and this type only reads them.
        Self(unsafe { Buffer::from_raw(NonNull::from_ref(bytes), Lease::STATIC) })
    }

    /// A buffer over memory that Rust does not own, such as a C program's.
    ///
    /// # Safety
    /// `memory` is readable until every buffer and region made from this is gone and no iface has it
    /// registered. Nothing writes to it meanwhile, unless the buffer only ever becomes a
    /// [`Region`](crate::Region), which makes no reference to its bytes.
    pub const unsafe fn from_raw(memory: NonNull<[u8]>) -> Self {
        // SAFETY: the caller's promise, and this type only reads the bytes.
        Self(unsafe { Buffer::from_raw(memory, Lease::STATIC) })
    }

    /// A buffer over the bytes of `owner`, which is dropped with the last clone and registration.
    #[cfg(all(feature = "alloc", target_has_atomic = "ptr"))]
    pub fn new<T: AsRef<[u8]> + Send + Sync + 'static>(owner: T) -> Self {
        use alloc::boxed::Box;

        use super::Ledger;

        #[repr(C)]
        struct Owned<T> {
            /// First, so that a pointer to it is a pointer to the whole.
            ledger: Ledger,
            owner: T,
        }

        let free = |ledger: NonNull<Ledger>| {
            // SAFETY: the only lease of this ledger is made below, from a box of this type.
            drop(unsafe { Box::from_raw(ledger.cast::<Owned<T>>().as_ptr()) })
        };
        let owned = NonNull::from(Box::leak(Box::new(Owned { ledger: Ledger::new(free), owner })));
        // SAFETY: the ledger is new. The owner stays in its box, borrowed only as shared, until the
        // lease frees it, so the bytes that it has lent stay valid and unchanged.
        unsafe {
            let lease = Lease::new(owned.cast());
            Self(Buffer::from_raw(NonNull::from_ref(owned.as_ref().owner.as_ref()), lease))
        }
    }

    /// A clone that has only these bytes.
    ///
    /// # Errors
    /// [`Invalid::OutOfBounds`].
    pub fn slice(&self, range: Range<usize>) -> Result<Self, Error> {
        let len = self.get(range.clone()).ok_or(Invalid::OutOfBounds)?.len();
        // SAFETY: the range is in bounds, the lease keeps it alive, and both buffers only read.
        Ok(Self(unsafe { self.0.part(range.start, len, self.0.lease.clone()) }))
    }
}

impl Clone for ReadOnlyBuffer {
    fn clone(&self) -> Self {
        // SAFETY: as in `slice`.
        Self(unsafe { self.0.part(0, self.len(), self.0.lease.clone()) })
    }
}

impl Deref for ReadOnlyBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for ReadOnlyBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReadOnlyBuffer({} bytes at {:p})", self.len(), self.as_ptr())
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for ReadOnlyBuffer {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "ReadOnlyBuffer({} bytes)", self.len());
    }
}
