//! Who can connect, when, and what that leaves behind.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rclink::device::DeviceOps;
use rclink::prelude::*;
use rclink::{Config, SetupErrorKind};
use rclink_tests::{Drive, Node, Pace, Rig, UNREACHABLE, backend, config};

use crate::process::{Role, node};

#[test]
fn messages_sent_before_the_peer_connects_arrive() {
    let role = Role::new(|line| {
        let mut node = node();
        let (endpoint, peer) = line.swap_addresses(&mut node);
        node.connect(endpoint, &peer).unwrap();
        (0..100).for_each(|number| node.send(endpoint, number).unwrap());
        line.say(&[]);
        node.until("the flush", |node| node.poll_flush(endpoint).unwrap());
    });
    let (mut child, mut node) = (role.spawn(), node());
    let (endpoint, peer) = child.line.swap_addresses(&mut node);
    child.line.hear();
    node.settle();
    node.connect(endpoint, &peer).unwrap();
    child.join();
    node.until("the failure", |node| !node.seen.errors.is_empty());
    assert_eq!(node.numbers(), Vec::from_iter(0..100));
}

#[test]
fn work_for_a_peer_that_never_connects_fails_at_its_deadline() {
    let rig = Rig::new(backend::Shm);
    rig.clock.set_pace(Pace::Frozen);
    let [mut a, mut b] = [(); 2].map(|()| rig.node(&config(|_| {})));
    let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    a.connect(ab, &b.address(ba).unwrap()).unwrap();
    a.send(ab, 0).unwrap();
    let flush = a.flush(ab).unwrap().unwrap();
    a.settle();
    a.pass(Duration::from_secs(6));
    assert_eq!(a.is_finished(flush), Ok(false));
    a.pass(Duration::from_secs(1));
    assert_eq!(a.try_finish(flush).unwrap().status, Err(UNREACHABLE));
}

#[test]
fn an_idle_endpoint_fails_if_its_peer_is_destroyed_before_they_have_met() {
    for (has_peer_connected, is_destroyed_first) in [(false, false), (false, true), (true, true)] {
        let rig = Rig::new(backend::Shm);
        rig.clock.set_pace(Pace::Frozen);
        let [mut a, mut b] = [(); 2].map(|()| rig.node(&Config::new()));
        // Another connection keeps the link between the two ifaces open.
        let [(ab, ba), kept] =
            [(); 2].map(|()| (a.create_endpoint().unwrap(), b.create_endpoint().unwrap()));
        a.connect(kept.0, &b.address(kept.1).unwrap()).unwrap();
        b.connect(kept.1, &a.address(kept.0).unwrap()).unwrap();
        let address = b.address(ba).unwrap();
        if has_peer_connected {
            b.connect(ba, &a.address(ab).unwrap()).unwrap();
        }
        if !is_destroyed_first {
            a.connect(ab, &address).unwrap();
        }
        b.destroy_endpoint(ba).unwrap();
        b.pass(Duration::from_secs(1));
        if is_destroyed_first {
            a.connect(ab, &address).unwrap();
        }
        for _ in 0..10 {
            b.pass(Duration::from_millis(100));
            a.pass(Duration::from_millis(100));
        }
        assert_eq!(a.seen.errors, [(ab, UNREACHABLE)]);
        assert_eq!(a.status(kept.0), Ok(()));
    }
}

/// The peer never sends its files then. It has other endpoints that it has yet to connect, and those
/// that wait for them must go on waiting.
#[test]
fn an_idle_endpoint_fails_if_its_peer_is_destroyed_and_the_ifaces_have_no_connection() {
    for (has_peer_connected, is_destroyed_first) in [(false, false), (false, true), (true, true)] {
        let rig = Rig::new(backend::Shm);
        rig.clock.set_pace(Pace::Frozen);
        let [mut a, mut b] = [(); 2].map(|()| rig.node(&Config::new()));
        let [first, second, (ab, ba)] =
            [(); 3].map(|()| (a.create_endpoint().unwrap(), b.create_endpoint().unwrap()));
        let address = b.address(ba).unwrap();
        if has_peer_connected {
            b.connect(ba, &a.address(ab).unwrap()).unwrap();
        }
        if is_destroyed_first {
            b.destroy_endpoint(ba).unwrap();
        }
        for (own, peer) in [first, second] {
            a.connect(own, &b.address(peer).unwrap()).unwrap();
        }
        a.connect(ab, &address).unwrap();
        let pass_minutes = |a: &mut Node, b: &mut Node| {
            for _ in 0..10 {
                a.pass(Duration::from_secs(20));
                b.settle();
            }
        };
        if !is_destroyed_first {
            pass_minutes(&mut a, &mut b);
            assert_eq!(a.seen.errors, []);
            b.destroy_endpoint(ba).unwrap();
        }
        pass_minutes(&mut a, &mut b);
        assert_eq!(a.seen.errors, [(ab, UNREACHABLE)]);

        b.connect(first.1, &a.address(first.0).unwrap()).unwrap();
        b.send(first.1, 7).unwrap();
        pass_minutes(&mut a, &mut b);
        assert_eq!(a.numbers(), [7]);
    }
}

/// A QP's number counts the uses of its index in eight bits.
#[test]
fn a_destroyed_peer_is_told_from_a_new_one_however_often_its_number_has_been_used() {
    let rig = Rig::new(backend::Shm);
    rig.clock.set_pace(Pace::Frozen);
    let [mut a, mut b] = [(); 2].map(|()| rig.node(&Config::new()));
    // It waits throughout, which keeps the link and what has been answered on it.
    let kept = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    a.connect(kept.0, &b.address(kept.1).unwrap()).unwrap();
    for _ in 0..260 {
        let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
        a.connect(ab, &b.address(ba).unwrap()).unwrap();
        assert_eq!(a.status(ab), Ok(()));
        b.destroy_endpoint(ba).unwrap();
        for _ in 0..6 {
            a.pass(Duration::from_secs(20));
            b.pass(Duration::from_secs(1));
        }
        assert_eq!(std::mem::take(&mut a.seen.errors), [(ab, UNREACHABLE)]);
        a.destroy_and_wait(ab);
    }
}

/// The default keepalive posts a probe, which must not count as work.
#[test]
fn an_idle_endpoint_waits_for_a_peer_that_is_away_for_an_hour() {
    let role = Role::new(|line| {
        let mut node = node();
        let (endpoint, peer) = line.swap_addresses(&mut node);
        line.hear();
        node.settle();
        line.say(&[]);
        line.meet();
        node.connect(endpoint, &peer).unwrap();
        node.send(endpoint, 7).unwrap();
        node.until("the flush", |node| node.poll_flush(endpoint).unwrap());
    });
    let (mut child, rig) = (role.spawn(), Rig::new(backend::Shm));
    rig.clock.set_pace(Pace::Frozen);
    let mut node = rig.node(&Config::new());
    let (endpoint, peer) = child.line.swap_addresses(&mut node);
    node.connect(endpoint, &peer).unwrap();
    // The peer does nothing at first. Then it has polled, but has still not connected.
    for _ in 0..2 {
        (0..30).for_each(|_| node.pass(Duration::from_secs(60)));
        assert_eq!((node.status(endpoint), &node.seen.errors[..]), (Ok(()), &[][..]));
        assert_eq!(node.device().next_deadline(), None, "a sleeper would be woken for nothing");
        child.line.meet();
    }
    child.join();
    node.until("the message", |node| node.numbers() == [7]);
}

#[test]
fn the_deadline_of_an_endpoint_that_was_idle_runs_from_its_first_message() {
    let rig = Rig::new(backend::Shm);
    rig.clock.set_pace(Pace::Frozen);
    let [mut a, mut b] = [(); 2].map(|()| rig.node(&Config::new()));
    let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    a.connect(ab, &b.address(ba).unwrap()).unwrap();
    (0..3).for_each(|_| a.pass(Duration::from_secs(60)));
    a.send(ab, 0).unwrap();
    a.settle();
    a.pass(Duration::from_secs(6));
    assert_eq!(a.seen.errors, []);
    a.pass(Duration::from_secs(1));
    assert_eq!(a.seen.errors, [(ab, UNREACHABLE)]);
}

#[test]
fn two_endpoints_of_one_iface_reach_each_other() {
    let mut node = node();
    let [x, y] = [(); 2].map(|()| node.create_endpoint().unwrap());
    for (from, to) in [(x, y), (y, x)] {
        let address = node.address(to).unwrap();
        node.connect(from, &address).unwrap();
        node.send(from, from.index() as u64).unwrap();
    }
    node.until("the messages", |node| node.seen.messages.len() == 2);
    assert_eq!(node.numbers_from(x), [y.index() as u64]);
    assert_eq!(node.numbers_from(y), [x.index() as u64]);
}

#[test]
fn a_process_has_nothing_in_the_file_system_and_its_name_dies_with_it() {
    let role = Role::new(|line| {
        let mut node = node();
        let _buffer = node.allocate(4096).unwrap();
        line.connect(&mut node);
        line.hear();
    });
    let (mut child, mut node) = (role.spawn(), node());
    let (endpoint, peer) = child.line.swap_addresses(&mut node);
    child.line.hear();
    child.line.say(&[]);

    let process = format!("/proc/{}", child.process.id());
    let maps = fs::read_to_string(format!("{process}/maps")).unwrap();
    let shared: Vec<_> = maps.lines().filter(|line| line.contains("-s ")).collect();
    assert!(!shared.is_empty() && shared.iter().all(|line| line.contains("/memfd:")), "{maps}");
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    for file in fs::read_dir(format!("{process}/fd")).unwrap().map(Result::unwrap).skip(3) {
        let target = fs::read_link(file.path()).unwrap();
        // Whatever started the tests may have left a file open in both processes.
        let ours = fs::read_link(Path::new("/proc/self/fd").join(file.file_name()));
        if ours.is_ok_and(|ours| ours == target) {
            continue;
        }
        let target = target.display().to_string();
        if let Some(inode) = target.strip_prefix("socket:[") {
            let inode = format!(" {} /", inode.trim_end_matches(']'));
            assert!(!sockets.contains(&inode), "a socket has a path");
        }
        assert!(!target.starts_with("/dev/shm") && !target.starts_with("/tmp"), "{target}");
    }

    drop(child);
    assert_eq!(node.connect(endpoint, &peer).unwrap_err().kind(), SetupErrorKind::Unreachable);
}

#[test]
#[ignore = "needs root, to become another user"]
fn another_user_is_refused_in_both_directions() {
    const NOBODY: libc::uid_t = 65534;
    let role = Role::new(|line| {
        let mut node = node();
        let (endpoint, peer) = line.swap_addresses(&mut node);
        line.hear();
        // SAFETY: it only changes this process's credentials.
        assert_eq!(unsafe { libc::seteuid(NOBODY) }, 0);
        assert!(node.connect(endpoint, &peer).is_err());

        // It is no help for the address to lie about its user.
        let mut packed = peer.to_bytes().to_vec();
        let user = packed.len() - 20;
        assert_eq!(packed[user..][..4], [0; 4]);
        packed[user..][..4].copy_from_slice(&NOBODY.to_le_bytes());
        let error =
            node.connect(endpoint, &rclink::transport::Address::from_bytes(&packed).unwrap());
        assert!(error.unwrap_err().to_string().contains("another user"));

        // This hangs up on the call that came before.
        node.settle();
        line.say(&[]);
        line.hear();
    });
    let (mut child, mut node) = (role.spawn(), node());
    let (endpoint, peer) = child.line.swap_addresses(&mut node);
    node.connect(endpoint, &peer).unwrap();
    child.line.say(&[]);
    child.line.hear();
    node.until("the failure", |node| node.seen.errors == [(endpoint, UNREACHABLE)]);
}
