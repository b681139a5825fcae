//! Connecting and closing leaves nothing behind, on either side.

use std::time::Instant;

use rclink::{Filter, Peer, Tag};
use rclink_host::Worker;
use rclink_host::connection::connect;
use rclink_tests::host::{patient_listener, untimed_config};
use rclink_tests::process::{PATIENCE, Role};

use crate::payload::{fill, verify};
use crate::support::{see_off, shm_worker, sleep_on, sleep_until};
use crate::usage::Usage;

/// Cycles that bring in the code, the allocator's arenas and the protocol tables.
const WARM_UP: u64 = 30;
/// What the allocator's choices may add. In the full run it is 13 bytes a cycle.
const SLACK_KIB: u64 = 128;

#[test]
fn a_few_cycles_leave_nothing() {
    cycle(30);
}

#[test]
#[ignore = "takes minutes; tools/endure runs it"]
fn ten_thousand_cycles_leave_nothing() {
    cycle(10_000);
}

/// The client keeps one worker, so that its rings come and go in files that stay, and then opens a
/// worker for each connection, so that the files and sockets come and go too.
fn cycle(cycles: u64) {
    let mut config = untimed_config();
    (config.max_endpoints, config.worker.max_requests) = (4, 16);
    let client = Role::new(|line| {
        let address = line.hear_address();
        for reopens in [false, true] {
            let mut kept = (!reopens).then(|| shm_worker(&config));
            stays_flat("client", reopens, cycles, |number, is_measured| {
                let mut worker = kept.take().unwrap_or_else(|| shm_worker(&config));
                let peer = connect(&mut worker, address, PATIENCE).unwrap();
                converse(&mut worker, peer, number, number % 2 == 0);
                let usage = is_measured.then(|| {
                    // Both have left the rings before either counts.
                    line.meet();
                    let usage = Usage::now();
                    line.meet();
                    usage
                });
                kept = (!reopens).then_some(worker);
                usage
            });
        }
    });
    let server = Role::new(|_| {
        let (mut worker, mut listener) = (shm_worker(&config), patient_listener());
        let mut child = client.spawn();
        child.line.say_address(listener.local_addr());
        for reopens in [false, true] {
            stays_flat("server", reopens, cycles, |number, is_measured| {
                let peer = listener.accept(&mut worker, PATIENCE).unwrap();
                converse(&mut worker, peer, number, number % 2 == 1);
                is_measured.then(|| {
                    child.line.meet();
                    let usage = Usage::now();
                    child.line.meet();
                    usage
                })
            });
        }
        child.join();
    });
    server.spawn().join();
}

fn stays_flat(
    side: &str,
    reopens: bool,
    cycles: u64,
    mut once: impl FnMut(u64, bool) -> Option<Usage>,
) {
    let mut run = |count| (1..=count).filter_map(|n| once(n, n == count)).last().unwrap();
    let (before, start) = (run(WARM_UP), Instant::now());
    let after = run(cycles);
    let (time, kind) = (start.elapsed(), if reopens { "a new worker each" } else { "one worker" });
    let report = format!(
        "{side}, {cycles} cycles from {kind}, {time:.1?}\n  before: {before}\n  after:  {after}\n"
    );
    eprint!("{report}");
    let counts = |usage: Usage| (usage.mappings, usage.descriptors, usage.shared_kib);
    assert_eq!(counts(after), counts(before));
    assert!(after.private_kib <= before.private_kib + SLACK_KIB);
}

/// Sends a message each way, and closes.
fn converse(worker: &mut Worker, peer: Peer, number: u64, closes: bool) {
    let len = [8, 20_000, 300_000][number as usize % 3];
    let [mut outgoing, incoming] = [(); 2].map(|()| rclink_host::allocate(len).unwrap());
    fill(&mut outgoing, number);
    let receive = worker.start_receive(Filter::from_peer(peer, Tag(number)), incoming).unwrap();
    let send = worker.start_send(peer, Tag(number), outgoing).unwrap();
    sleep_on(worker, send).status.unwrap();
    verify(&sleep_on(worker, receive).into_result().unwrap(), number);
    if closes {
        // The other side's word that it has finished, after which a close refuses it nothing.
        let done = worker.start_receive(Filter::from_peer(peer, Tag(0)), rclink::Buffer::default());
        sleep_on(worker, done.unwrap()).status.unwrap();
        let close = worker.start_close(peer).unwrap();
        sleep_on(worker, close).status.unwrap();
    } else {
        worker.send(peer, Tag(0), &[], PATIENCE).unwrap();
        see_off(worker, peer);
    }
    sleep_until(worker, |worker| {
        (worker.ifaces()[0].snapshot().closing_endpoints == 0).then_some(())
    });
}
