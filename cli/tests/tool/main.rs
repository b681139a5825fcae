//! The `rclink` binary, run as a user runs it.

mod arguments;
mod check;
mod config;
mod demo;
mod info;
mod perf;
mod proto;
mod rails;
mod support;
mod verbs;
mod worker;
