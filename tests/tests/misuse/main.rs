//! Safe programs that try to make the library corrupt memory. `tools/sanitize` runs them too.

#![deny(unsafe_code)]

mod fuse;
mod mixing;
#[expect(dead_code, unused_imports)]
#[path = "../protocols/prelude.rs"]
mod prelude;
mod reentry;
mod starting;
mod sweep;
mod threads;
