//! Runs the target that `RCLINK_TEST_FUZZ` names under libFuzzer. `tools/fuzz` builds and starts it.

#![no_main]

#[path = "../../tests/tests/fuzzing/targets/mod.rs"]
mod targets;

use std::sync::LazyLock;

use targets::{Input, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("RCLINK_TEST_FUZZ").unwrap_or_default();
    targets::find(&name).unwrap_or_else(|| panic!("no target is called {name:?}"))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| targets::run(*TARGET, &mut Input::new(bytes)));
