//! The fuzz targets, on a few generated inputs. `tools/fuzz` runs the same under libFuzzer.

mod targets;

use std::collections::BTreeSet;

use targets::{Input, Target, noise};

/// The inputs must between them pass all of `milestones`, so that a target cannot go shallow
/// unnoticed.
fn exercise(target: Target, inputs: u64, milestones: &[&str]) {
    let mut reached = BTreeSet::new();
    for seed in 0..inputs {
        println!("seed {seed}");
        let bytes = Vec::from_iter(noise(seed).take(32 << (seed % 6)));
        let mut input = Input::new(&bytes);
        targets::run(target, &mut input);
        reached.append(&mut input.milestones);
    }
    let missed = Vec::from_iter(milestones.iter().filter(|&name| !reached.contains(name)));
    assert!(missed.is_empty(), "no input reached {missed:?}");
}

macro_rules! exercise {
    ($($name:ident: $inputs:literal, $milestones:expr;)*) => {$(
        #[test]
        fn $name() {
            exercise(targets::find(stringify!($name)).unwrap(), $inputs, &$milestones);
        }
    )*};
}

exercise! {
    addresses: 300, ["refused", "forged", "raw", "fetched", "lost"];
    handshake: 200, ["connected", "connected though tampered with", "failed"];
    names: 200, ["parsed", "not parsed", "accepted", "refused", "dropped"];
    protocol: 1000, [
        "violation", "sent", "received", "received by a future", "blocking call done", "fetched",
        "atomic answered", "borrowed", "CREDIT", "CREDIT, out of cells", "RTR for a put",
        "RTR for a split", "RTR with an ATS to follow", "RTR with no ATS to follow", "RTR again",
        "DATA again", "STOP", "ATP", "ATS", "ATS that refuses", "CANCEL, stopped",
        "CANCEL, requested", "CANCEL, finished", "PUT", "GET", "FLUSH", "GET_REPLY",
        "GET_REPLY that refuses", "FLUSH_REPLY", "FLUSH_REPLY that refuses",
    ];
    roce: 200, [
        "received", "written to", "replied to", "told to go back", "sent", "fetched", "atomic", "lost",
    ];
    shm: 100, ["received", "written to", "asked", "sent", "fetched", "atomic", "lost"];
    streams: 200, [
        "accepted", "opened", "refused", "read", "written", "ended", "shut down", "reset", "violation",
    ];
    settings: 300, ["accepted", "refused", "warned", "opened"];
    tcp: 1000, [
        "violation", "sent", "received", "received by a future", "blocking call done", "put", "fetched",
        "LONG", "read in place", "pong", "RTR again", "DATA again", "STOP", "CANCEL, stopped",
        "GET_REPLY", "GET_REPLY that refuses", "FLUSH_REPLY", "FLUSH_REPLY that refuses",
    ];
}
