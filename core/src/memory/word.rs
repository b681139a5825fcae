//! How a CPU accesses a word that others may be using.

use core::ptr::NonNull;
#[cfg(target_has_atomic = "32")]
use core::sync::atomic::{self, Ordering};

use self::sealed::Word as _;
use super::AtomicRequest;

/// An integer that atomic operations work on: `u32` or `u64`.
pub trait Word: sealed::Word {}

impl AtomicRequest {
    /// Performs the operation on `target` with the CPU, and returns the old value.
    ///
    /// Where the CPU has no atomic instructions of this width, it is a plain read and write, and
    /// so atomic only against code on the same thread.
    ///
    /// # Safety
    /// `target` is valid for reads and writes of [`width`](Self::width) bytes, is aligned to that,
    /// and is not covered by a reference.
    #[inline]
    pub unsafe fn execute(self, target: NonNull<u8>) -> u64 {
        // SAFETY: the caller's promise, at the width that each arm takes.
        unsafe {
            match self.width() {
                4 => u32::update(target.cast(), |old| self.apply(old.into()) as u32).into(),
                _ => u64::update(target.cast(), |old| self.apply(old)),
            }
        }
    }
}

mod sealed {
    use core::ptr::NonNull;

    /// Each access needs a valid, aligned pointer. The provided methods are for a CPU that has no
    /// atomic instructions of the word's width.
    pub trait Word: Copy + Into<u64> + Send + 'static {
        fn truncate(value: u64) -> Self;

        unsafe fn load(word: NonNull<Self>) -> Self {
            // SAFETY: the caller's promise.
            unsafe { word.read_volatile() }
        }

        unsafe fn store(word: NonNull<Self>, value: Self) {
            // SAFETY: the caller's promise.
            unsafe { word.write_volatile(value) }
        }

        unsafe fn update(word: NonNull<Self>, new: impl Fn(Self) -> Self) -> Self {
            // SAFETY: the caller's promise.
            unsafe {
                let old = Self::load(word);
                Self::store(word, new(old));
                old
            }
        }
    }
}

/// Makes an integer a [`Word`], with atomic accesses if the CPU has them.
macro_rules! word {
    ($word:ty, $atomic:ident, $bits:literal) => {
        impl Word for $word {}

        impl sealed::Word for $word {
            fn truncate(value: u64) -> Self {
                value as Self
            }

            #[cfg(target_has_atomic = $bits)]
            unsafe fn load(word: NonNull<Self>) -> Self {
                // SAFETY: the caller's promise.
                unsafe { atomic::$atomic::from_ptr(word.as_ptr()) }.load(Ordering::Acquire)
            }

            #[cfg(target_has_atomic = $bits)]
            unsafe fn store(word: NonNull<Self>, value: Self) {
                // SAFETY: the caller's promise.
                unsafe { atomic::$atomic::from_ptr(word.as_ptr()) }.store(value, Ordering::Release);
            }

            #[cfg(target_has_atomic = $bits)]
            unsafe fn update(word: NonNull<Self>, new: impl Fn(Self) -> Self) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { atomic::$atomic::from_ptr(word.as_ptr()) };
                word.update(Ordering::AcqRel, Ordering::Acquire, new)
            }
        }
    };
}

word!(u32, AtomicU32, "32");
word!(u64, AtomicU64, "64");
