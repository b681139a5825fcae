//! Ownership of one pointer from the library.

use core::mem;
use core::ptr::NonNull;

use rustix::process::{Pid, getpid};

use crate::error::Errno;

pub type Destroy<T> = unsafe extern "C" fn(*mut T) -> i32;

impl Errno {
    /// Sets this thread's `errno`.
    pub fn raise(self) {
        // SAFETY: the C library gives each thread a valid location.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// Dropping destroys the object or, if the library refuses, leaks it.
pub struct Handle<T> {
    object: NonNull<T>,
    destroy: Destroy<T>,
    creator: Pid,
}

impl<T> Handle<T> {
    /// Takes what `create` returns.
    ///
    /// # Safety
    /// `create` returns null, or a new object that `destroy` takes for as long as the result lives.
    pub unsafe fn new(create: impl FnOnce() -> *mut T, destroy: Destroy<T>) -> Result<Self, Errno> {
        // Some providers fail without setting it, and a stale number would mislead.
        Errno(0).raise();
        let object = NonNull::new(create()).ok_or_else(Errno::last)?;
        Ok(Self { object, destroy, creator: getpid() })
    }

    #[inline]
    pub const fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Whether this is a forked child's copy. The kernel's object is still the parent's.
    pub fn is_inherited(&self) -> bool {
        self.creator != getpid()
    }

    /// Destroys it, or hands it back.
    pub fn try_destroy(self) -> Result<(), (Self, Errno)> {
        // SAFETY: it is forgotten once it is destroyed.
        match unsafe { self.call_destroy() } {
            Ok(()) => {
                mem::forget(self);
                Ok(())
            }
            Err(errno) => Err((self, errno)),
        }
    }

    /// # Safety
    /// After success, the object is not used again.
    unsafe fn call_destroy(&self) -> Result<(), Errno> {
        if self.is_inherited() {
            return Ok(());
        }
        // SAFETY: the object is live.
        Errno::check(unsafe { (self.destroy)(self.as_ptr()) })
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        let _ = unsafe { self.call_destroy() };
    }
}
