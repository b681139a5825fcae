//! Copies between a work request's SGEs and one run of bytes.

use std::ptr::NonNull;

use rclink::device::{Sge, copy_long, write_shared};

/// The most SGEs in a work request: a header and a full gather list.
pub const MAX: usize = rclink::transport::MAX_GATHER + 1;

#[inline]
pub fn len(sges: &[Sge]) -> usize {
    sges.iter().map(|sge| sge.len as usize).sum()
}

/// Fills `to` from the SGEs' bytes after the first `skip`.
///
/// # Safety
/// The SGEs can be read, and `to` written.
#[inline]
pub unsafe fn gather(sges: &[Sge], skip: usize, to: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    pair_up(sges, skip, to, |sge, run, len| unsafe { copy(sge, run, len) });
}

/// Fills `to`, which is in a peer's region, as [`write_shared`] does.
///
/// # Safety
/// As for [`gather`], and nothing writes the SGEs meanwhile.
#[inline]
pub unsafe fn put(sges: &[Sge], to: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    pair_up(sges, 0, to, |sge, run, len| unsafe {
        write_shared(run, std::slice::from_raw_parts(sge, len));
    });
}

/// Copies `from` over the SGEs' bytes after the first `skip`.
///
/// # Safety
/// The SGEs can be written, and `from` read.
#[inline]
pub unsafe fn scatter(sges: &[Sge], skip: usize, from: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    pair_up(sges, skip, from, |sge, run, len| unsafe { copy(run, sge, len) });
}

/// Stores an atomic operation's `old` value, of `width` bytes, in the SGEs.
///
/// # Safety
/// The SGEs can be written.
#[inline]
pub unsafe fn store_word(sges: &[Sge], old: u64, width: usize) {
    let (narrow, wide) = ((old as u32).to_ne_bytes(), old.to_ne_bytes());
    let bytes: &[u8] = if width == narrow.len() { &narrow } else { &wide };
    // SAFETY: the caller's promise.
    unsafe { scatter(sges, 0, bytes.into()) }
}

/// Copies a lone word in one access, because a program may be changing it. `memmove` may load it
/// in parts.
///
/// # Safety
/// As for [`std::ptr::copy`].
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            8 => to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned()),
            // A get from this process's own region may overlap its destination.
            _ if from.addr().abs_diff(to.addr()) < len => from.copy_to(to, len),
            _ => copy_long(from, to, len),
        }
    }
}

#[inline]
fn pair_up(
    sges: &[Sge],
    mut skip: usize,
    run: NonNull<[u8]>,
    mut each: impl FnMut(*mut u8, *mut u8, usize),
) {
    let (mut at, mut left) = (run.cast::<u8>().as_ptr(), run.len());
    for sge in sges {
        let skipped = skip.min(sge.len as usize);
        let len = left.min(sge.len as usize - skipped);
        each(sge.start.as_ptr().wrapping_add(skipped), at, len);
        skip -= skipped;
        at = at.wrapping_add(len);
        left -= len;
    }
}
