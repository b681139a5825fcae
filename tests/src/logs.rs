//! Catching what a test's own thread logs.

use std::cell::RefCell;

use log::{Level, LevelFilter, Log, Metadata, Record};

thread_local! {
    static LINES: RefCell<Vec<(Level, String)>> = const { RefCell::new(Vec::new()) };
}

struct PerThread;

impl Log for PerThread {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        LINES.with_borrow_mut(|lines| lines.push((record.level(), record.args().to_string())));
    }

    fn flush(&self) {}
}

/// Runs `action`, and returns the lines that it logged.
pub fn capture(action: impl FnOnce()) -> Vec<(Level, String)> {
    // Only the first call in a process installs the logger.
    let _ = log::set_logger(&PerThread);
    log::set_max_level(LevelFilter::Trace);
    LINES.take();
    action();
    LINES.take()
}
