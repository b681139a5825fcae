//! Writing a message with non-temporal stores, which go to memory past the caches.

use std::ptr::NonNull;

use crate::ring::LINE;

/// Whether such stores are known to be faster, for a reader that shares no cache with the writer.
#[cfg(target_arch = "x86_64")]
pub fn is_worthwhile() -> bool {
    !cfg!(miri) && std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth"
}

#[cfg(not(target_arch = "x86_64"))]
pub fn is_worthwhile() -> bool {
    false
}

/// Copies the start of `from` to `to`, and goes on to the end of the last line. All of it is stored
/// before any later store is.
///
/// # Safety
/// `to` is longer than a line, and can be written to the end of its last line. `from` is at least a
/// line longer than `to`.
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy(from: &[u8], to: NonNull<[u8]>) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    let (from, len, to) = (from.as_ptr(), to.len(), to.cast::<u8>().as_ptr());
    // A line that a record's stamp is in is being polled, so it takes ordinary stores.
    let head = to.align_offset(LINE);
    // SAFETY: the caller's promise. Each streamed vector is aligned, and the fence follows the last.
    unsafe {
        for line in (head..len).step_by(LINE) {
            for offset in (line..line + LINE).step_by(size_of::<__m128i>()) {
                _mm_stream_si128(to.add(offset).cast(), _mm_loadu_si128(from.add(offset).cast()));
            }
        }
        _mm_sfence();
        to.copy_from_nonoverlapping(from, head);
    }
}

/// # Safety
/// As for the form on x86-64.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn copy(from: &[u8], to: NonNull<[u8]>) {
    debug_assert!(to.len() + LINE <= from.len());
    // SAFETY: the caller's promise.
    unsafe { to.cast::<u8>().as_ptr().copy_from_nonoverlapping(from.as_ptr(), to.len()) };
}
