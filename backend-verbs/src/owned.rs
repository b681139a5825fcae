//! Ownership of the library's objects.

use core::mem;
use core::ptr::NonNull;

use crate::error::Errno;

type Destroy<T> = unsafe extern "C" fn(*mut T) -> i32;

/// An object of the library. Dropping destroys it or, if the library refuses, leaks it.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: Destroy<T>,
}

impl<T> Owned<T> {
    /// Takes what `create` returns.
    ///
    /// # Safety
    /// `create` returns null, or a new object that `destroy` takes. The result is dropped before
    /// the objects that it was made from.
    pub unsafe fn new(create: impl FnOnce() -> *mut T, destroy: Destroy<T>) -> Result<Self, Errno> {
        // Some providers fail without setting it, and a stale number would mislead.
        Errno(0).raise();
        NonNull::new(create()).map(|object| Self { object, destroy }).ok_or_else(Errno::last)
    }

    #[inline(always)]
    pub const fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Destroys it, or hands it back.
    pub fn try_destroy(self) -> Result<(), (Self, Errno)> {
        // SAFETY: the object is live, and is forgotten once it is not.
        match Errno::check(unsafe { (self.destroy)(self.as_ptr()) }) {
            Ok(()) => {
                mem::forget(self);
                Ok(())
            }
            Err(errno) => Err((self, errno)),
        }
    }

    /// Destroys it, or leaks it.
    pub fn destroy(self) -> Result<(), Errno> {
        self.try_destroy().map_err(|(object, errno)| {
            mem::forget(object);
            errno
        })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and this is its last use.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}
