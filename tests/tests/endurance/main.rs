//! Real processes, at length and at scale. Each test has a small size, and an ignored full one
//! that `tools/endure` runs.

mod crowd;
mod cycles;
mod huge;
mod kills;
mod payload;
mod service;
mod support;
mod usage;
