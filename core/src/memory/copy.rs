//! Copying the bytes of a message, and bytes that a peer may be using.

use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicUsize, Ordering};

pub(crate) const INLINE_COPY: usize = 128;

/// `copy_nonoverlapping`, with no call for up to [`INLINE_COPY`] bytes, where the call would cost the most.
///
/// # Safety
/// As for [`core::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_message(from: &[u8], to: *mut u8) {
    let (from, len) = (from.as_ptr(), from.len());
    let copy_ends = |width: usize| {
        // SAFETY: the caller's promise. `width` is at most `len`, so both ends are in bounds.
        unsafe {
            to.add(len - width).copy_from_nonoverlapping(from.add(len - width), width);
            to.copy_from_nonoverlapping(from, width);
        }
    };
    // Bare metal has no flash to spare for the inline forms.
    if len > INLINE_COPY || cfg!(target_os = "none") {
        // SAFETY: the caller's promise.
        unsafe { copy_long(from, to, len) };
    } else if len > 32 {
        if len > 64 { copy_ends(64) } else { copy_ends(32) }
    } else if len > 16 {
        copy_ends(16);
    } else if len >= 8 {
        copy_ends(8);
    } else if len >= 4 {
        copy_ends(4);
    } else if len >= 2 {
        copy_ends(2);
    } else if len == 1 {
        copy_ends(1);
    }
}

/// `copy_nonoverlapping`, in vectors where the CPU has them. On Zen 3 that takes up to a quarter
/// less time than glibc's `memcpy`, whose `rep movsb` is slow on lines that another core holds.
///
/// # Safety
/// As for [`core::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(all(target_arch = "x86_64", not(target_os = "none")))]
    if len > avx2::STEP && avx2::is_present() {
        // SAFETY: the caller's promise, and the two checks.
        return unsafe { avx2::copy(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { to.copy_from_nonoverlapping(from, len) };
}

#[cfg(all(target_arch = "x86_64", not(target_os = "none")))]
mod avx2 {
    use core::arch::x86_64::{__m256i, _mm256_loadu_si256, _mm256_storeu_si256};

    cpufeatures::new!(detection, "avx2");
    pub use detection::get as is_present;

    const VECTOR: usize = size_of::<__m256i>();
    const LINE: usize = 2 * VECTOR;
    /// The bytes that one pass of the loop moves.
    pub const STEP: usize = 4 * VECTOR;

    /// Copies upwards in whole lines, and then the two ends, which overlap those. The start comes
    /// last, because a peer may be polling its line.
    ///
    /// # Safety
    /// As for [`core::ptr::copy_nonoverlapping`]. The CPU has AVX2, and `len` is more than `STEP`.
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise, since no offset below is within a vector of the end.
        let vector = |offset: usize| unsafe {
            _mm256_storeu_si256(to.add(offset).cast(), _mm256_loadu_si256(from.add(offset).cast()));
        };
        let step = |offset: usize| (0..4).for_each(|index| vector(offset + index * VECTOR));
        let mut offset = LINE - to.addr() % LINE;
        while offset < len - STEP {
            step(offset);
            offset += STEP;
        }
        step(len - STEP);
        vector(VECTOR);
        vector(0);
    }
}

/// Copies `parts` into `bytes`, whose length is their sum.
#[inline(always)]
pub(crate) fn concatenate(mut bytes: &mut [u8], parts: &[&[u8]]) {
    for part in parts {
        let Some((head, rest)) = bytes.split_at_mut_checked(part.len()) else { return };
        // SAFETY: `head` is as long as `part`, and is borrowed exclusively.
        unsafe { copy_message(part, head.as_mut_ptr()) };
        bytes = rest;
    }
}

/// Fills `into` from memory that a device or another thread may be writing, as if by a relaxed
/// atomic load of each aligned word.
///
/// A plain copy would be a data race: the compiler could read the source again in place of the
/// copy, so that a byte had one value when it was checked and another when it was used.
///
/// # Safety
/// `from` is valid for reads of as many bytes, and no exclusive reference covers them.
#[inline]
pub unsafe fn read_shared(from: *const u8, into: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe { copy_shared::<false>(from, into.as_mut_ptr(), into.len()) }
}

/// Copies `bytes` to memory that a device or another thread may be using, as a NIC does. Each byte is
/// stored once, and whoever loads the last word or byte with acquire ordering sees all before it.
/// `memcpy` keeps neither promise.
///
/// # Safety
/// `to` is valid for writes of as many bytes, and no reference covers them.
#[inline]
pub unsafe fn write_shared(to: *mut u8, bytes: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe { copy_shared::<true>(bytes.as_ptr(), to, bytes.len()) }
}

/// Copies upwards, in the widest pieces that are aligned on the shared side.
///
/// # Safety
/// As for `memcpy`, except that others may be using the shared side.
#[inline]
unsafe fn copy_shared<const WRITES: bool>(mut from: *const u8, mut to: *mut u8, len: usize) {
    const WORD: usize = size_of::<usize>();
    let end = to.addr() + len;
    macro_rules! step {
        ($piece:ty, $atomic:ty, $order:ident) => {
            // SAFETY: the caller's promise. The piece is in bounds, and aligned where it is shared.
            unsafe {
                let (source, target) = (from.cast::<$piece>().cast_mut(), to.cast::<$piece>());
                match WRITES {
                    true => {
                        <$atomic>::from_ptr(target).store(source.read_unaligned(), Ordering::$order)
                    }
                    false => {
                        target.write_unaligned((*source.cast::<$atomic>()).load(Ordering::Relaxed))
                    }
                }
                (from, to) = (source.add(1).cast(), target.add(1).cast());
            }
        };
    }
    while let left @ 1.. = end - to.addr() {
        let shared = if WRITES { to.addr() } else { from.addr() };
        let fits = |width| width <= left && shared.is_multiple_of(width);
        if fits(WORD) {
            #[cfg(all(target_arch = "x86_64", not(miri)))]
            if left > 32 * WORD {
                // SAFETY: the caller's promise. It moves all words but the last, each once and in
                // any order, before any later store.
                unsafe {
                    core::arch::asm!("rep movsq", inout("rsi") from, inout("rdi") to,
                        inout("rcx") left / WORD - 1 => _, options(nostack, preserves_flags));
                }
            }
            (1..(end - to.addr()) / WORD).for_each(|_| step!(usize, AtomicUsize, Relaxed));
            step!(usize, AtomicUsize, Release);
        } else if fits(4) {
            step!(u32, AtomicU32, Release);
        } else if fits(2) {
            step!(u16, AtomicU16, Release);
        } else {
            step!(u8, AtomicU8, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_any_small_length_is_copied_exactly() {
        for len in 0..=40 {
            let (part, mut bytes) = (Vec::from_iter(1..=len as u8), [0; 42]);
            concatenate(&mut bytes[1..], &[&part]);
            assert_eq!(bytes[..], [&[0], &part[..], &[0; 41][len..]].concat());
        }
    }

    #[test]
    fn a_long_message_is_copied_exactly_at_any_alignment() {
        let pattern = Vec::from_iter((1..=251).cycle().take(700));
        let step = if cfg!(miri) { 97 } else { 1 };
        for (len, offset) in (41..700).flat_map(|n| (0..33).map(move |at| (n, at))).step_by(step) {
            let mut bytes = [0; 740];
            concatenate(&mut bytes[offset..], &[&pattern[..len]]);
            let zeros = [0; 740];
            assert_eq!(
                bytes[..],
                [&zeros[..offset], &pattern[..len], &zeros[offset + len..]].concat()
            );
        }
    }

    #[test]
    fn shared_copies_move_exactly_their_bytes() {
        let pattern = Vec::from_iter((1..=255).cycle().take(300));
        for (len, offset) in (0..40).chain(250..300).flat_map(|n| (0..8).map(move |at| (n, at))) {
            let (mut shared, mut back) = ([0; 310], [0; 310]);
            // SAFETY: both ranges are within `shared`.
            unsafe {
                write_shared(shared.as_mut_ptr().add(offset), &pattern[..len]);
                read_shared(shared.as_mut_ptr().add(offset), &mut back[offset..][..len]);
            }
            let expected = [&[0; 8][..offset], &pattern[..len], &[0; 310][offset + len..]].concat();
            assert_eq!((&shared[..], &back[..]), (&expected[..], &expected[..]));
        }
    }
}
