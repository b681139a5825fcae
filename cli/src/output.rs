//! Printing. Unlike `println!`, nothing here panics when the reader has gone.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// Prints a result. A closed pipe is no error: its reader has all that it wanted.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("writing to standard output"),
    }
}

/// Prints a result as one line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value)? + "\n")
}

/// Prints a line on standard error.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// So many of `unit` a second, with a decimal prefix: "12.35 MB/s".
pub fn rate(per_second: f64, unit: &str) -> String {
    let (scale, prefix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|&(scale, _)| per_second >= scale)
        .unwrap_or((1.0, ""));
    format!("{:.2} {prefix}{unit}/s", per_second / scale)
}
