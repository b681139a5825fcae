//! Memory that a request uses, but that no value of the request's owns.

use core::ptr::NonNull;

use super::{Incoming, Outgoing, Owner, Pack, Unpack};
use crate::Error;

macro_rules! raw_slices {
    ($($(#[$doc:meta])* $name:ident($pointer:ty) $promise:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name(NonNull<[u8]>);

        impl $name {
            /// The `len` bytes at `start`, which may be null if there are none.
            ///
            /// # Safety
            #[doc = $promise]
            /// That holds for as long as the value exists, so take its request before you free the
            /// memory. A worker that is dropped leaks a value that a peer can still reach.
            pub unsafe fn new(start: $pointer, len: usize) -> Self {
                let start = NonNull::new(start as *mut u8).unwrap_or(NonNull::dangling());
                Self(NonNull::slice_from_raw_parts(start, len))
            }
        }

        impl core::ops::Deref for $name {
            type Target = [u8];

            #[inline]
            fn deref(&self) -> &[u8] {
                // SAFETY: the promise made to `new`.
                unsafe { self.0.as_ref() }
            }
        }

        // SAFETY: the promise made to `new` names no thread.
        unsafe impl Send for $name {}
    )*};
}

raw_slices! {
    /// Memory to send that Rust does not own, such as a C program's.
    RawSlice(*const u8) "The bytes are readable, and nothing writes to them.";
    /// Memory to receive into that Rust does not own, such as a C program's.
    RawSliceMut(*mut u8) "The bytes are readable and writable, and nothing else uses them.";
}

impl core::ops::DerefMut for RawSliceMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_mut() }
    }
}

/// A slice or a datatype that a blocking call or a scope has borrowed.
#[derive(Debug)]
pub struct Lent<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> Lent<T> {
    /// # Safety
    /// The request that gets this is freed before the borrow behind `data` ends, on this thread.
    /// The borrow is exclusive, unless it is of bytes that are only sent.
    pub const unsafe fn new(data: NonNull<T>) -> Self {
        Self(data)
    }
}

// SAFETY: it is gone again before the call that borrows the worker returns.
unsafe impl<T: ?Sized> Send for Lent<T> {}

// SAFETY: the promise made to `new`.
unsafe impl<Role> Owner<Role> for Lent<[u8]> {
    const IS_LENT: bool = true;

    #[inline]
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (Some(self.0.cast()), self.0.len())
    }
}

// SAFETY: it gives no memory.
unsafe impl Owner<Outgoing> for Lent<dyn Pack> {
    const IS_LENT: bool = true;
    const IS_DATATYPE: bool = true;

    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        // SAFETY: the promise made to `new`.
        (None, unsafe { self.0.as_mut() }.start())
    }

    fn read(&mut self, offset: usize, into: &mut [u8]) {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_mut() }.pack(offset, into);
    }

    fn finish(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_mut() }.finish();
    }
}

// SAFETY: it gives no memory.
unsafe impl Owner<Incoming> for Lent<dyn Unpack> {
    const IS_LENT: bool = true;
    const IS_DATATYPE: bool = true;

    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        // SAFETY: the promise made to `new`.
        (None, unsafe { self.0.as_mut() }.start())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_mut() }.unpack(offset, bytes)
    }

    fn finish(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_mut() }.finish();
    }
}
