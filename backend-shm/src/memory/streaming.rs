//! Writing a message with non-temporal stores, which go to memory past the caches.

use std::ptr::NonNull;

use crate::ring::LINE;

/// The longest head that [`copy`] takes.
pub const MAX_HEAD: usize = LINE;

/// Whether such stores are known to be faster, for a reader that shares no cache with the writer.
#[cfg(target_arch = "x86_64")]
pub fn is_worthwhile() -> bool {
    !cfg!(miri) && std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth"
}

#[cfg(not(target_arch = "x86_64"))]
pub fn is_worthwhile() -> bool {
    false
}

/// Whether `memcpy` is known to be faster than a loop of vectors, on lines that a far core has read.
/// Of AMD's CPUs, that is taken to be so of those with AVX-512. On Zen 3 it is slower.
pub fn is_memcpy_fast() -> bool {
    cfg_select! {
        target_arch = "x86_64" => std::is_x86_feature_detected!("avx512f"),
        _ => false,
    }
}

/// Copies `head` and then `rest` to `to`, and goes on to the end of the last line. All of it is stored
/// before any later store is.
///
/// # Safety
/// `head` has at most [`MAX_HEAD`] bytes, and `rest` at least a line. `to` can be written for both, and
/// to the end of their last line.
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy(head: &[u8], rest: &[u8], to: NonNull<u8>) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    // A line that a record's stamp is in is being polled, so it takes ordinary stores.
    let polled = to.align_offset(LINE);
    let front_len = polled + head.len().saturating_sub(polled).next_multiple_of(LINE);
    let (start, rest) = rest.split_at(front_len - head.len());
    let (lines, end) = rest.as_chunks::<LINE>();
    // A part of a line is slow to stream, so the lines at both ends are made whole first.
    let (mut front, mut last) = ([0; MAX_HEAD + LINE], [0; LINE]);
    front[..head.len()].copy_from_slice(head);
    front[head.len()..front_len].copy_from_slice(start);
    last[..end.len()].copy_from_slice(end);

    let mut next = to.as_ptr().wrapping_add(polled);
    let mut stream = |line: &[u8; LINE]| {
        for vector in line.as_chunks::<{ size_of::<__m128i>() }>().0 {
            // SAFETY: the caller's promise. The lines are written in order from an aligned one.
            unsafe { _mm_stream_si128(next.cast(), _mm_loadu_si128(vector.as_ptr().cast())) };
            next = next.wrapping_add(vector.len());
        }
    };
    front[polled..front_len].as_chunks().0.iter().for_each(&mut stream);
    lines.iter().for_each(&mut stream);
    if !end.is_empty() {
        stream(&last);
    }
    // SAFETY: every x86-64 CPU has the fence, and the rest is the caller's promise.
    unsafe {
        _mm_sfence();
        to.as_ptr().copy_from_nonoverlapping(front.as_ptr(), polled);
    }
}

/// # Safety
/// As for the form on x86-64.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn copy(head: &[u8], rest: &[u8], to: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe {
        to.add(head.len()).as_ptr().copy_from_nonoverlapping(rest.as_ptr(), rest.len());
        to.as_ptr().copy_from_nonoverlapping(head.as_ptr(), head.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(align(64))]
    struct Lines([u8; 8 * LINE]);

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no non-temporal stores")]
    fn both_parts_are_copied_at_any_alignment_and_no_further_line_is_touched() {
        let pattern = Vec::from_iter((1..=250).cycle().take(5 * LINE));
        for (offset, head) in (0..LINE).flat_map(|at| (0..=MAX_HEAD).map(move |head| (at, head))) {
            for len in head + LINE..head + 3 * LINE {
                let mut lines = Lines([0xff; 8 * LINE]);
                let to = NonNull::from(&mut lines.0[offset..]).cast();
                // SAFETY: the parts have allowed lengths, and end within the lines.
                unsafe { copy(&pattern[..head], &pattern[head..len], to) };
                assert_eq!(lines.0[offset..][..len], pattern[..len]);
                assert_eq!(lines.0[..offset], [0xff; LINE][..offset]);
                let beyond = (offset + len).next_multiple_of(LINE);
                assert_eq!(lines.0[beyond..], [0xff; 8 * LINE][beyond..]);
            }
        }
    }
}
