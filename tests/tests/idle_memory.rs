//! What an iface or a worker that does nothing keeps resident. There is one test, so that no
//! other's memory is counted.

use std::time::Duration;

use rclink::prelude::*;
use rclink::{Config, Filter, Tag};
use rclink_host::{Backend, open_iface, open_worker};

/// The process's resident memory in KiB, less what is mapped from the program's own files.
fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let kib = |name| field(name).trim_end_matches("kB").trim().parse::<u64>().unwrap();
    kib("RssAnon:") + kib("RssShmem:")
}

#[test]
fn idle_memory_is_small() {
    an_idle_default_shm_iface_is_resident_in_under_one_and_a_half_mib();
    an_idle_default_worker_is_resident_in_under_four_mib_even_after_a_burst();
}

fn an_idle_default_shm_iface_is_resident_in_under_one_and_a_half_mib() {
    let before = resident_kib();
    let mut iface = open_iface(Backend::Shm, &Config::new()).unwrap();
    (0..1000).for_each(|_| _ = iface.progress(&mut ()));
    let grown = resident_kib() - before;
    println!("iface: {grown} KiB");
    assert!(grown < 1536, "{grown} KiB");
}

fn an_idle_default_worker_is_resident_in_under_four_mib_even_after_a_burst() {
    const BURST: u64 = 100_000;
    let before = resident_kib();
    let mut worker = open_worker([Backend::Shm], &Config::new()).unwrap();
    let peer = worker.create_peer().unwrap();
    worker.connect(peer, &worker.address(peer).unwrap()).unwrap();
    let grown_after_rest = |worker: &mut rclink_host::Worker| {
        assert!(worker.wait_event(Duration::from_millis(300)).is_err());
        resident_kib().saturating_sub(before)
    };
    let idle = grown_after_rest(&mut worker);

    (0..BURST).for_each(|tag| worker.discard_next(Tag(BURST + tag)).unwrap());
    (0..BURST).for_each(|tag| worker.send(peer, Tag(tag), &[7; 200], Duration::MAX).unwrap());
    let busy = grown_after_rest(&mut worker);
    for tag in (0..BURST).rev() {
        worker.send(peer, Tag(BURST + tag), &[], Duration::MAX).unwrap();
        worker.receive(Tag(tag), &mut [0; 200], Duration::MAX).unwrap();
    }
    let rested = grown_after_rest(&mut worker);

    println!("worker: {idle} KiB idle, {busy} KiB in a burst, {rested} KiB after it");
    assert_eq!(worker.probe(Filter::ANY), None);
    assert!(idle < 4096 && busy > 40_000 && rested < 4096, "{idle}, {busy} and {rested} KiB");
}
