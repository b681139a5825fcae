//! An ordinary user, and what its process holds.

use std::fs;

use rclink::{Peer, Tag};
use rclink_host::{Sleeping, Worker};
use rclink_tests::process::PATIENCE;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

pub const WAIT: Sleeping = Sleeping(PATIENCE);

pub fn limit(resource: Resource, most: u64) {
    let old = getrlimit(resource);
    let current = Some(most.min(old.maximum.unwrap_or(most)));
    setrlimit(resource, Rlimit { current, ..old }).unwrap();
}

/// Gives this process a distribution's stock limits, and takes away root's exemption from them.
pub fn become_ordinary() {
    const NOBODY: libc::uid_t = 65534;
    limit(Resource::Nofile, 1024);
    limit(Resource::Memlock, 8 << 20);
    if geteuid().is_root() {
        // SAFETY: they only change this process's credentials, to what `exec` would have left.
        unsafe {
            assert_eq!((libc::setgid(NOBODY), libc::setuid(NOBODY)), (0, 0));
            assert_eq!(libc::prctl(libc::PR_SET_DUMPABLE, 1), 0);
        }
    }
}

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Sends a message each way between two workers of this thread.
#[track_caller]
pub fn assert_talk(a: &mut Worker, to_b: Peer, b: &mut Worker, to_a: Peer) {
    let pass = |from: &mut Worker, peer, to: &mut Worker| {
        let mut room = [0; 5];
        from.send(peer, Tag(1), b"hello", (PATIENCE, || _ = to.progress())).unwrap();
        to.receive(Tag(1), &mut room, (PATIENCE, || _ = from.progress())).unwrap();
        assert_eq!(&room, b"hello");
    };
    pass(a, to_b, b);
    pass(b, to_a, a);
}
