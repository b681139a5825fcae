//! Safe programs that try to make the library corrupt memory. `tools/sanitize` runs them too.

#![deny(unsafe_code)]

mod fuse;
mod mixing;
mod racing_threads;
mod reentry;
mod starting;
mod sweep;
mod threads;

use rclink_tests::protocols as prelude;
