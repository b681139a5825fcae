//! Copying the bytes of a message, and bytes that a peer may be using.

use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicUsize, Ordering};

/// `copy_nonoverlapping`, with no call for up to 64 bytes, where the call would cost the most.
///
/// # Safety
/// As for [`core::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_message(from: &[u8], to: *mut u8) {
    let (from, len) = (from.as_ptr(), from.len());
    let copy_ends = |width: usize| {
        // SAFETY: the caller's promise. `width` is at most `len`, so both ends are in bounds.
        unsafe {
            to.copy_from_nonoverlapping(from, width);
            to.add(len - width).copy_from_nonoverlapping(from.add(len - width), width);
        }
    };
    // Bare metal has no flash to spare for the inline forms.
    if len > 64 || cfg!(target_os = "none") {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, len) };
    } else if len > 16 {
        if len > 32 { copy_ends(32) } else { copy_ends(16) }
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
