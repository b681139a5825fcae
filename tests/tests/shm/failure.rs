//! Peers that die, stop or scribble.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use rclink::prelude::*;
use rclink::transport::{Endpoint, Interest};
use rclink::{Config, Error, Fault, RendezvousScheme, SetupErrorKind, Tag};
use rclink_host::connection::{connect, listen};
use rclink_host::{Backend, open_worker};
use rclink_tests::{Drive, ID, Node, Pace, UNREACHABLE, pattern};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::process::{Child, Line, Memory, PATIENCE, Role, node};

/// Sends each message back, until its peer goes.
fn echo(line: &mut Line) {
    let mut node = node();
    let peer = line.connect(&mut node);
    node.on_message(move |context, message| {
        context.am_short_iov(peer, ID, &[message.payload]).unwrap()
    });
    node.until("the end", |node| !node.seen.errors.is_empty());
}

#[track_caller]
fn assert_echoes(node: &mut Node, peer: Endpoint) {
    let before = node.numbers_from(peer).len();
    node.send(peer, 5).unwrap();
    node.until("the echo", |node| node.numbers_from(peer)[before..] == [5]);
}

#[test]
fn a_client_killed_in_the_middle_of_a_message_fails_alone_after_its_last_whole_one() {
    let healthy = Role::new(echo);
    let doomed = Role::new(|line| {
        let mut node = node();
        let server = line.connect(&mut node);
        (0..200).for_each(|number| node.send(server, number).unwrap());
        let _ = node.am_bcopy(server, ID, 4000, |room| {
            room[..2000].fill(0xff);
            line.say(&[]);
            line.hear();
        });
    });
    let (mut node, mut first, mut victim) = (node(), healthy.spawn(), doomed.spawn());
    let (to_first, to_victim) = (first.line.connect(&mut node), victim.line.connect(&mut node));
    victim.line.hear();
    drop(victim);

    node.until("the failure", |node| !node.seen.errors.is_empty());
    assert_eq!(node.numbers(), Vec::from_iter(0..200));
    node.destroy_and_wait(to_victim);
    let mut second = healthy.spawn();
    let to_second = second.line.connect(&mut node);
    [to_first, to_second].into_iter().for_each(|peer| assert_echoes(&mut node, peer));
    assert_eq!(node.seen.errors, [(to_victim, UNREACHABLE)]);
}

#[test]
fn a_death_wakes_a_sleeper_and_a_poller_finds_it_within_a_second() {
    let role = Role::new(echo);
    for sleeps in [true, false] {
        let (mut node, mut child) = (node(), role.spawn());
        node.clock().set_pace(Pace::Frozen);
        let peer = child.line.connect(&mut node);
        assert_echoes(&mut node, peer);
        node.settle();
        child.process.kill().unwrap();
        while sleeps && node.seen.errors.is_empty() {
            assert_eq!(
                rclink_host::sleep_iface(&mut *node, Interest::RECEIVE, &[], PATIENCE),
                Ok(true)
            );
            node.poll();
        }
        drop(child);
        node.pass(Duration::from_secs(1));
        assert_eq!(node.seen.errors, [(peer, UNREACHABLE)]);
    }
}

#[test]
fn an_operation_that_waits_for_a_peer_ends_when_that_dies() {
    let role = Role::new(|line| {
        let mut node = node();
        line.connect(&mut node);
        let (_region, key) = Memory::Heap.expose(&mut node, 8);
        line.say(&key.to_bytes());
        line.hear();
    });
    let (mut node, mut child) = (node(), role.spawn());
    let (peer, key) = (child.line.connect(&mut node), child.line.hear_key());
    let add = node.atomic_fetch(peer, key, rclink::Atomic::Add(1_u64)).unwrap();
    drop(child);
    assert_eq!(node.until_some("the add", |node| node.try_finish(add)).status, Err(UNREACHABLE));
}

/// Overwrites every ring and doorbell that this process has mapped.
fn scribble(seed: u64) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| line.contains("rclink-shared")) {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        let len = end - start;
        let noise = match seed {
            0 => vec![0; len],
            1 => vec![0xff; len],
            _ => pattern(seed, len),
        };
        // SAFETY: the range is mapped and writable, and this process does not use it again.
        unsafe { noise.as_ptr().copy_to(std::ptr::with_exposed_provenance_mut(start), len) };
    }
}

#[test]
fn a_peer_that_scribbles_fails_its_own_endpoint_and_no_other() {
    let healthy = Role::new(echo);
    let vandal = Role::new(|line| {
        let mut node = node();
        let server = line.connect(&mut node);
        node.until("a message", |node| !node.seen.messages.is_empty());
        node.send(server, 5).unwrap();
        scribble(line.hear()[0].into());
        line.hear();
    });
    let (mut node, mut bystander) = (node(), healthy.spawn());
    let to_bystander = bystander.line.connect(&mut node);
    for seed in 0..6 {
        let mut child = vandal.spawn();
        let peer = child.line.connect(&mut node);
        assert_echoes(&mut node, peer);
        child.line.say(&[seed]);
        node.until("the failure", |node| {
            let _ = node.am_bcopy(peer, ID, 1000, |room| room.fill(1));
            !node.seen.errors.is_empty()
        });
        assert_eq!(node.seen.errors.pop(), Some((peer, Error::ConnectionLost(Fault::Protocol))));
        node.destroy_and_wait(peer);
        assert_echoes(&mut node, to_bystander);
    }
}

fn stop(child: &Child) {
    let id = Pid::from_child(&child.process);
    kill_process(id, Signal::STOP).unwrap();
    assert!(waitpid(Some(id), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
}

#[test]
fn revoking_never_hangs_on_a_stopped_writer_and_succeeds_only_once_it_cannot_write() {
    const LEN: usize = 4 << 20;
    let role = Role::new(|line| {
        let mut node = node();
        let (peer, key) = (line.connect(&mut node), line.hear_key());
        let mut source = node.buffer(&vec![1; LEN]);
        while let Ok(put) = node.put_zcopy(peer, key, source) {
            source = node.until_some("the put", |node| node.try_finish(put)).buffers.remove(0);
        }
        assert_eq!(node.status(peer), Err(Error::ConnectionLost(Fault::RemoteAccess)));
    });
    for is_killed in [false, true, false, true] {
        let (mut node, mut child) = (node(), role.spawn());
        child.line.connect(&mut node);
        let (mut region, key) = Memory::Own.expose(&mut node, LEN);
        child.line.say(&key.to_bytes());
        node.until("the first write", |_| region.load::<u32>(0) != Ok(0));
        stop(&child);

        // It is nearly always stopped in the middle of a copy, but either outcome is right.
        let refusal = node.revoke(&mut region).err();
        let signal = if is_killed { Signal::KILL } else { Signal::CONT };
        let id = Pid::from_child(&child.process);
        if let Some(error) = refusal {
            assert_eq!(error.kind(), SetupErrorKind::TryAgain);
            kill_process(id, signal).unwrap();
            node.until("revocation", |node| node.revoke(&mut region).is_ok());
        }
        let mut buffer = region.into_buffer().unwrap();
        buffer.fill(0);
        kill_process(id, signal).unwrap();
        assert_eq!(child.process.wait().unwrap().success(), !is_killed);
        assert!(*buffer == vec![0; LEN], "it was written after it was revoked");
    }
}

#[test]
fn a_blocking_receive_ends_while_its_sender_is_stopped_in_the_middle_of_a_copy() {
    const LEN: usize = 32 << 20;
    const SCHEMES: [RendezvousScheme; 2] = [RendezvousScheme::Put, RendezvousScheme::Split];
    let worker = |scheme: u8| {
        let mut config = Config::new();
        config.worker.rendezvous_scheme = SCHEMES[usize::from(scheme)];
        config.worker.cancel_timeout = Duration::from_millis(10);
        open_worker([Backend::Shm], &config).unwrap()
    };
    let role = Role::new(|line| {
        let (mut worker, message) = (worker(line.hear()[0]), vec![1; LEN]);
        let peer = connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
        while worker.send(peer, Tag(1), &message, PATIENCE).is_ok() {}
    });
    for scheme in [0, 1, 0, 1] {
        let (mut worker, mut child) = (worker(scheme), role.spawn());
        let mut listener = listen("127.0.0.1:0").unwrap().with_timeout(PATIENCE);
        child.line.say(&[scheme]);
        child.line.say_address(listener.local_addr());
        listener.accept(&mut worker, PATIENCE).unwrap();
        let (mut room, (report, reports)) = (vec![0; LEN], mpsc::channel());
        worker.receive(Tag(1), &mut room, PATIENCE).unwrap();
        let receiver = thread::spawn(move || {
            let error = loop {
                match worker.receive(Tag(1), &mut room, Duration::from_millis(200)) {
                    Ok(_) => {}
                    Err(failure) => break failure.error,
                }
            };
            report.send(error).unwrap();
        });
        // The sender spends nearly all its time copying.
        thread::sleep(Duration::from_millis(20));
        stop(&child);
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(Error::TimedOut));
        receiver.join().unwrap();
    }
}
