//! Logging to standard error, as far as `FI_LOG_LEVEL` and `FI_LOG_PROV` ask for it.
//!
//! The library is not linked to libfabric, so that it loads into any release. So it cannot call `fi_log`.

use std::env;
use std::io::Write;

use log::{LevelFilter, Log, Metadata, Record};

struct StandardError;

impl Log for StandardError {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        // One write, so that the lines of several ranks do not mix.
        let line = format!("libfabric:{}:rclink: {}\n", std::process::id(), record.args());
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}

pub fn start() {
    let variable = |name| env::var(name).unwrap_or_default().trim().to_lowercase();
    let providers = variable("FI_LOG_PROV");
    let is_named = providers.trim_start_matches('^').split(',').any(|name| name.trim() == "rclink");
    let is_wanted = providers.is_empty() || is_named != providers.starts_with('^');
    log::set_max_level(match variable("FI_LOG_LEVEL").as_str() {
        _ if !is_wanted => LevelFilter::Off,
        "info" | "debug" => LevelFilter::Info,
        _ => LevelFilter::Warn,
    });
    // It fails only if libfabric has loaded the library before.
    let _ = log::set_logger(&StandardError);
}
