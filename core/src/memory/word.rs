//! How a CPU accesses a word that others may be using.

use core::ptr::NonNull;

use super::AtomicRequest;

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
                4 => word32::update(target.cast(), |old| self.apply(old.into()) as u32).into(),
                _ => word64::update(target.cast(), |old| self.apply(old)),
            }
        }
    }
}

/// Defines the accesses to a word that others may be using. Each needs a valid, aligned pointer.
macro_rules! shared_word {
    ($module:ident, $word:ty, $atomic:ident, $bits:literal) => {
        #[cfg(target_has_atomic = $bits)]
        pub(crate) mod $module {
            use core::ptr::NonNull;
            use core::sync::atomic::{Ordering, $atomic};

            pub unsafe fn load(word: NonNull<$word>) -> $word {
                // SAFETY: the caller's promise.
                unsafe { $atomic::from_ptr(word.as_ptr()) }.load(Ordering::Acquire)
            }

            pub unsafe fn store(word: NonNull<$word>, value: $word) {
                // SAFETY: the caller's promise.
                unsafe { $atomic::from_ptr(word.as_ptr()) }.store(value, Ordering::Release);
            }

            pub unsafe fn update(word: NonNull<$word>, new: impl Fn($word) -> $word) -> $word {
                // SAFETY: the caller's promise.
                let word = unsafe { $atomic::from_ptr(word.as_ptr()) };
                word.update(Ordering::AcqRel, Ordering::Acquire, new)
            }
        }

        #[cfg(not(target_has_atomic = $bits))]
        pub(crate) mod $module {
            use core::ptr::NonNull;

            pub unsafe fn load(word: NonNull<$word>) -> $word {
                // SAFETY: the caller's promise.
                unsafe { word.read_volatile() }
            }

            pub unsafe fn store(word: NonNull<$word>, value: $word) {
                // SAFETY: the caller's promise.
                unsafe { word.write_volatile(value) }
            }

            pub unsafe fn update(word: NonNull<$word>, new: impl Fn($word) -> $word) -> $word {
                // SAFETY: the caller's promise.
                unsafe {
                    let old = load(word);
                    store(word, new(old));
                    old
                }
            }
        }
    };
}

shared_word!(word32, u32, AtomicU32, "32");
shared_word!(word64, u64, AtomicU64, "64");
