//! The `rclink` binary, run as a user runs it.

mod arguments;
mod demo;
mod info;
mod perf;
mod support;
mod verbs;
mod worker;
