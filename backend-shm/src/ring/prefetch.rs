//! Moving a ring's lines between the two caches before they are needed.
//!
//! A line that lies beyond the ring is harmless, since a prefetch never faults.

use std::ops::Range;
use std::ptr::NonNull;

use super::Line;

/// A long range goes in groups of this many lines, so that its loop costs less than its prefetches.
const GROUP: usize = 4;

/// Starts to fetch the lines at these distances from `start`, for reading.
#[inline(always)]
pub fn to_read(start: NonNull<Line>, distances: Range<usize>) {
    for _line in distances.map(|distance| start.as_ptr().wrapping_add(distance)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line.cast());
        }
    }
}

/// Starts to take `N` lines from the other cache, from `distance` beyond `start`. Stores leave a CPU
/// in order, so one that has to wait for its line holds up all the others.
#[inline(always)]
pub fn to_write<const N: usize>(start: NonNull<Line>, distance: usize) {
    let _first = start.as_ptr().wrapping_add(distance);
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch never faults, and an x86-64 CPU that lacks this one ignores it.
    unsafe {
        std::arch::asm!(
            ".set rclink_offset, 0",
            ".rept {lines}",
            "prefetchw [{first} + rclink_offset]",
            ".set rclink_offset, rclink_offset + 64",
            ".endr",
            first = in(reg) _first,
            lines = const N,
            options(nostack, readonly, preserves_flags),
        );
    }
}

/// As [`to_write`], for the lines at these distances. The last group overlaps what is before it,
/// because the consumer may yet have to read the lines beyond.
#[inline(always)]
pub fn range_to_write(start: NonNull<Line>, distances: Range<usize>) {
    let (mut distance, last) = (distances.start, distances.end.saturating_sub(GROUP));
    while distance < last {
        to_write::<GROUP>(start, distance);
        distance += GROUP;
    }
    to_write::<GROUP>(start, last);
}
