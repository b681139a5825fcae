//! The library leaves the process alone: beside `fork`, under an ordinary user's limits, and on a
//! shared CPU. `.ci/run user` runs these as such a user.

mod fork;
mod limits;
mod support;
mod threads;
