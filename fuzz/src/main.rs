//! Runs the target that `RCLINK_TEST_FUZZ` names under libFuzzer. `tools/fuzz` builds and starts it.

#![no_main]

#[path = "../../tests/tests/fuzzing/targets/mod.rs"]
mod targets;

use std::sync::LazyLock;

use targets::{Input, Target, noise};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("RCLINK_TEST_FUZZ").unwrap_or_default();
    targets::find(&name).unwrap_or_else(|| panic!("no target is called {name:?}"))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| targets::run(*TARGET, &mut Input::new(bytes)));

// libFuzzer's own edits change only a step or two of a script, and a wrong bound shows no new edge
// to lead them there. So half the time a script keeps its start and gets a fresh end.
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, max_len: usize, seed: u32| {
    if seed.is_multiple_of(2) {
        return libfuzzer_sys::fuzzer_mutate(bytes, len, max_len);
    }
    let kept = (seed as usize >> 8) % (len.min(max_len) + 1);
    let end = max_len.min(kept + (8 << (seed >> 1 & 7)));
    bytes[kept..end].iter_mut().zip(noise(seed.into())).for_each(|(byte, fresh)| *byte = fresh);
    end
});
