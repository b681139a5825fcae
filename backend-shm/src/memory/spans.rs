//! Copies between a work's spans and one run of bytes.

use std::ptr::NonNull;

use rclink::device::Span;

/// The most spans in a work: a header and a full gather list.
pub const MAX: usize = rclink::transport::MAX_GATHER + 1;

#[inline]
pub fn len(spans: &[Span]) -> usize {
    spans.iter().map(|span| span.len as usize).sum()
}

/// Fills `to` from the spans' bytes after the first `skip`.
///
/// # Safety
/// The spans can be read, and `to` written.
#[inline]
pub unsafe fn gather(spans: &[Span], skip: usize, to: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    pair_up(spans, skip, to, |span, run, len| unsafe { copy(span, run, len) });
}

/// Copies `from` over the spans' bytes after the first `skip`.
///
/// # Safety
/// The spans can be written, and `from` read.
#[inline]
pub unsafe fn scatter(spans: &[Span], skip: usize, from: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    pair_up(spans, skip, from, |span, run, len| unsafe { copy(run, span, len) });
}

/// Stores an atomic operation's `old` value, of `width` bytes, in the spans.
///
/// # Safety
/// The spans can be written.
#[inline]
pub unsafe fn store_word(spans: &[Span], old: u64, width: usize) {
    let (narrow, wide) = ((old as u32).to_ne_bytes(), old.to_ne_bytes());
    let bytes: &[u8] = if width == narrow.len() { &narrow } else { &wide };
    // SAFETY: the caller's promise.
    unsafe { scatter(spans, 0, bytes.into()) }
}

/// Copies a lone word in one access, because a program may be polling it. `memmove` stores it
/// twice, and the second could land after the program's answer.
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
            _ => from.copy_to(to, len),
        }
    }
}

#[inline(always)]
fn pair_up(
    spans: &[Span],
    mut skip: usize,
    run: NonNull<[u8]>,
    mut each: impl FnMut(*mut u8, *mut u8, usize),
) {
    let (mut at, mut left) = (run.cast::<u8>().as_ptr(), run.len());
    for span in spans {
        let skipped = skip.min(span.len as usize);
        let len = left.min(span.len as usize - skipped);
        each(span.start.as_ptr().wrapping_add(skipped), at, len);
        (skip, at, left) = (skip - skipped, at.wrapping_add(len), left - len);
    }
}
