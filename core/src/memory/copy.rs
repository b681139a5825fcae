//! Copying the bytes of a message, and bytes that a peer may be using.

use core::sync::atomic::{AtomicU8, Ordering};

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
/// atomic load of each byte.
///
/// A plain copy would be a data race: the compiler could read the source again in place of the
/// copy, so that a byte had one value when it was checked and another when it was used.
///
/// # Safety
/// `from` is valid for reads of as many bytes, and no exclusive reference covers them.
#[inline]
pub unsafe fn read_shared(from: *const u8, into: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        if !hidden_copy(from, into.as_mut_ptr(), into.len()) {
            for (index, byte) in into.iter_mut().enumerate() {
                *byte = (*from.add(index).cast::<AtomicU8>()).load(Ordering::Relaxed);
            }
        }
    }
}

/// Copies `bytes` to memory that a device or another thread may be using, as if by a relaxed atomic
/// store of each, which may be repeated.
///
/// # Safety
/// `to` is valid for writes of as many bytes, and no reference covers them.
#[inline]
pub unsafe fn write_shared(to: *mut u8, bytes: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        if !hidden_copy(bytes.as_ptr(), to, bytes.len()) {
            for (index, &byte) in bytes.iter().enumerate() {
                AtomicU8::from_ptr(to.add(index)).store(byte, Ordering::Relaxed);
            }
        }
    }
}

/// Calls `memcpy` from assembly, where the compiler cannot see a copy. Returns `false`, having done
/// nothing, for a byte or two, and on targets whose calling convention is not listed.
///
/// # Safety
/// As for `memcpy`, except that others may be using the bytes.
#[inline]
#[allow(unused, reason = "which parts are used depends on the target")]
unsafe fn hidden_copy(from: *const u8, to: *mut u8, len: usize) -> bool {
    unsafe extern "C" {
        fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8;
    }
    macro_rules! call {
        ($call:literal, $first:tt, $second:tt, $third:tt) => {{
            // SAFETY: the caller's promise. The call follows the C convention, and no machine
            // loads or stores a byte in parts.
            unsafe {
                core::arch::asm!(
                    $call,
                    in(reg) memcpy,
                    in($first) to,
                    in($second) from,
                    in($third) len,
                    clobber_abi("C"),
                );
            }
            true
        }};
    }
    if len <= 2 {
        return false;
    }
    cfg_select! {
        any(miri, windows, target_os = "cygwin", target_os = "uefi") => false,
        target_arch = "x86_64" => call!("call {}", "rdi", "rsi", "rdx"),
        target_arch = "aarch64" => call!("blr {}", "x0", "x1", "x2"),
        // With hardware floating point, the convention names registers that some CPUs lack.
        all(target_arch = "arm", not(target_abi = "eabihf")) => call!("blx {}", "r0", "r1", "r2"),
        any(target_arch = "riscv32", target_arch = "riscv64") => call!("jalr {}", "a0", "a1", "a2"),
        _ => false,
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
        let pattern = Vec::from_iter(1..=70);
        for (len, offset) in [0, 1, 2, 3, 8, 17, 70].into_iter().flat_map(|n| [(n, 0), (n, 3)]) {
            let (mut shared, mut back) = ([0; 80], [0; 80]);
            // SAFETY: both ranges are within `shared`.
            unsafe {
                write_shared(shared.as_mut_ptr().add(offset), &pattern[..len]);
                read_shared(shared.as_mut_ptr().add(offset), &mut back[offset..][..len]);
            }
            let expected = [&[0; 80][..offset], &pattern[..len], &[0; 80][offset + len..]].concat();
            assert_eq!((&shared[..], &back[..]), (&expected[..], &expected[..]));
        }
    }
}
