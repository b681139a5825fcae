//! Counts a thread's allocations, apart from the fake's.

use core::cell::Cell;
use std::alloc::{GlobalAlloc, Layout, System};

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn count() -> usize {
    COUNT.get()
}

pub fn uncounted<R>(action: impl FnOnce() -> R) -> R {
    let before = COUNT.get();
    let result = action();
    COUNT.set(before);
    result
}
