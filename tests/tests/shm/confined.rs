//! Workers in a container that denies copies between processes, and `/proc` with all other files.

use rclink::{Config, RendezvousScheme, Tag, WorkerAddress};
use rclink_tests::{Pace, Rig, backend, pattern};

use crate::process::{Line, PATIENCE, Role, deny};

const LEN: usize = 3_000_017;

fn exchange(line: &mut Line, is_first: bool) {
    deny(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_openat]);
    assert!(std::fs::File::open("/proc/self/maps").is_err());
    use RendezvousScheme::*;
    for scheme in [Auto, Get, Put, Split] {
        let (rig, mut config) = (Rig::new(backend::Shm), Config::new());
        rig.clock.set_pace(Pace::Real);
        (config.max_endpoints, config.worker.rendezvous_scheme) = (1, scheme);
        let mut worker = rig.station(&config);
        let peer = worker.create_peer().unwrap();
        line.say(&worker.address(peer).unwrap().to_bytes());
        worker.connect(peer, &WorkerAddress::from_bytes(&line.hear()).unwrap()).unwrap();

        let (bytes, mut room) = (pattern(1, LEN), vec![0; LEN]);
        let wait = || (PATIENCE, std::thread::yield_now);
        if is_first {
            worker.send(peer, Tag(1), &bytes, wait()).unwrap();
            worker.receive(Tag(2), &mut room, wait()).unwrap();
        } else {
            worker.receive(Tag(1), &mut room, wait()).unwrap();
            worker.send(peer, Tag(2), &room, wait()).unwrap();
        }
        assert!(room == bytes, "{scheme:?}");
        worker.close(peer, wait()).unwrap();
    }
}

#[test]
fn large_messages_arrive_with_no_kernel_copies_and_no_proc() {
    let mut child = Role::new(|line| exchange(line, false)).spawn();
    // The filter stays with its thread, and the test's own must be able to report a failure.
    std::thread::scope(|scope| _ = scope.spawn(|| exchange(&mut child.line, true)));
    child.join();
}
