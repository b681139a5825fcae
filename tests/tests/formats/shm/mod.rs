//! All that two processes share through the shared-memory backend. The test plays one of them.

mod header;
mod link;
mod memory;
mod rings;
mod stranger;
