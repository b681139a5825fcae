//! Shared ownership of memory that somebody else allocated.
//!
//! The core has no allocator, yet a host wants its buffers freed, whichever of a buffer and the
//! iface it is registered with is dropped first. So the allocator supplies a counter and a
//! function to call at zero. Static memory needs neither.
//!
//! On a microcontroller all memory is static. Counting there would take kilobytes of flash, and
//! atomic instructions that some lack.

cfg_select! {
    all(target_has_atomic = "ptr", any(target_pointer_width = "64", not(target_os = "none"))) => {
        mod counted;
        pub use counted::*;
    }
    _ => {
        mod uncounted;
        pub use uncounted::*;
    }
}
