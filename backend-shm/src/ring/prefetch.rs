//! Moving a ring's lines between the two caches before they are needed.
//!
//! A line that lies beyond the ring is harmless, since a prefetch never faults.

use std::ops::Range;
use std::ptr::NonNull;

use super::Line;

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

/// Starts to take those lines from the other cache. Stores leave a CPU in order, so one that has to
/// wait for its line holds up all the others.
#[inline(always)]
pub fn to_write(start: NonNull<Line>, distances: Range<usize>) {
    for _line in distances.map(|distance| start.as_ptr().wrapping_add(distance)) {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch never faults, and an x86-64 CPU that lacks this one ignores it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }
}
