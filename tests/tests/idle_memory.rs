//! What an iface that does nothing keeps resident. It is alone in its process, so that no other
//! test's memory is counted.

use rclink::Config;
use rclink::prelude::*;
use rclink_host::{Backend, open_iface};

/// The process's resident memory in KiB, less what is mapped from the program's own files.
fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let kib = |name| field(name).trim_end_matches("kB").trim().parse::<u64>().unwrap();
    kib("RssAnon:") + kib("RssShmem:")
}

#[test]
fn an_idle_default_shm_iface_is_resident_in_under_one_and_a_half_mib() {
    let before = resident_kib();
    let mut iface = open_iface(Backend::Shm, &Config::new()).unwrap();
    (0..1000).for_each(|_| _ = iface.progress(&mut ()));
    let grown = resident_kib() - before;
    println!("{grown} KiB");
    assert!(grown < 1536, "{grown} KiB");
}
