//! Many endpoints on one iface, and too few descriptors for them.

use std::error::Error;
use std::fs::File;
use std::iter;
use std::time::Instant;

use rclink::{Config, Filter, Peer, Tag, WorkerAddress};
use rclink_host::connection::connect;
use rclink_host::{Backend, Worker, open_worker};
use rclink_tests::host::{patient_listener, untimed_config};
use rclink_tests::process::{Line, PATIENCE, Role};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::payload::{fill, verify};
use crate::support::{ended_peer, politely, shm_worker, sleep_on, sleep_until};
use crate::usage::Usage;

/// The descriptors that `docs/shm.md` gives for each peer iface.
const PER_IFACE: usize = 3;

#[test]
fn a_few_dozen_endpoints_all_talk() {
    gather(3, 16);
}

#[test]
#[ignore = "takes over 1 GB; tools/endure runs it"]
fn four_thousand_endpoints_all_talk() {
    gather(32, 128);
}

fn config(endpoints: usize) -> Config {
    let mut config = untimed_config();
    config.max_endpoints = endpoints as u16;
    config
}

fn gather(processes: usize, each: usize) {
    const LENS: [usize; 3] = [8, 4000, 70_000];
    let spoke = Role::new(|line| {
        let (mut worker, address) = (shm_worker(&config(each)), line.hear_address());
        let peers: Vec<_> =
            (0..each).map(|_| connect(&mut worker, address, PATIENCE).unwrap()).collect();
        LENS.into_iter().for_each(|len| echo(&mut worker, &peers, len));
        for _ in &peers {
            assert_eq!(sleep_until(&mut worker, ended_peer).1, rclink::Error::Closed);
        }
    });
    let hub = Role::new(|_| {
        let (count, start) = (processes * each, Instant::now());
        let (mut worker, mut listener) = (shm_worker(&config(count)), patient_listener());
        let empty = Usage::now();
        eprintln!("{count} endpoints to {processes} processes\n  opened:      {empty}");
        let mut children: Vec<_> = (0..processes).map(|_| spoke.spawn()).collect();
        children.iter_mut().for_each(|child| child.line.say_address(listener.local_addr()));
        let peers: Vec<_> =
            (0..count).map(|_| listener.accept(&mut worker, PATIENCE).unwrap()).collect();
        for len in LENS {
            call(&mut worker, &peers, len);
            eprintln!("  {len:>5} bytes: {}, at {:.1?}", Usage::now(), start.elapsed());
        }
        // Each child has a line to the test too.
        assert_eq!(Usage::now().descriptors, empty.descriptors + processes * (PER_IFACE + 1));
        peers.iter().for_each(|peer| worker.close(*peer, politely()).unwrap());
        children.into_iter().for_each(|child| child.join());
        let counts = |usage: Usage| (usage.descriptors, usage.shared_mappings);
        sleep_until(&mut worker, |worker| {
            // Arming is what finds the last hang-ups, and that is no event.
            let _ = worker.arm();
            (counts(Usage::now()) == counts(empty)).then_some(())
        });
    });
    hub.spawn().join();
}

/// Has a message of its own on the way to every peer at once, and checks what each sends back.
fn call(worker: &mut Worker, peers: &[Peer], len: usize) {
    let start = |(seed, &peer)| {
        let [mut outgoing, incoming] = [(); 2].map(|()| rclink_host::allocate(len).unwrap());
        fill(&mut outgoing, seed);
        let receive = worker.start_receive(Filter::from_peer(peer, Tag(seed)), incoming).unwrap();
        (seed, worker.start_send(peer, Tag(seed), outgoing).unwrap(), receive)
    };
    for (seed, send, receive) in (0..).zip(peers).map(start).collect::<Vec<_>>() {
        sleep_on(worker, send).status.unwrap();
        verify(&sleep_on(worker, receive).into_result().unwrap(), seed);
    }
}

fn echo(worker: &mut Worker, peers: &[Peer], len: usize) {
    for &peer in peers {
        let room = rclink_host::allocate(len).unwrap();
        let receive = worker.start_receive(Filter::ANY.only_from(peer), room).unwrap();
        let received = sleep_on(worker, receive);
        let tag = received.envelope.unwrap().tag;
        let send = worker.start_send(peer, tag, received.into_result().unwrap()).unwrap();
        sleep_on(worker, send).status.unwrap();
    }
}

/// Opens files until the process has only `spare` descriptors left.
fn hoard(spare: usize) -> Vec<File> {
    let limit = Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut files: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
    files.truncate(files.len() - spare);
    files
}

/// Connects, and returns once the other side has too, or has been told not to.
fn introduce(worker: &mut Worker, line: &mut Line, is_first: bool) -> Result<Peer, Box<dyn Error>> {
    let peer = worker.create_peer()?;
    line.say(&worker.address(peer)?.to_bytes());
    let address = WorkerAddress::from_bytes(&line.hear())?;
    if !is_first && line.hear() != [1] {
        return Err("the other side has failed".into());
    }
    let connected = worker.connect(peer, &address);
    line.say(&[connected.is_ok().into()]);
    connected?;
    if is_first && line.hear() != [1] {
        return Err("the other side has failed".into());
    }
    Ok(peer)
}

#[test]
fn with_any_number_of_descriptors_a_connection_works_or_is_refused_in_plain_words() {
    let partner = Role::new(|line| {
        loop {
            let (is_first, mut worker) = (line.hear() == [1], shm_worker(&config(1)));
            if let Ok(peer) = introduce(&mut worker, line, is_first) {
                echo(&mut worker, &[peer], 8);
                line.hear();
            }
        }
    });
    let pauper = Role::new(|_| {
        let mut child = partner.spawn();
        for is_first in [true, false] {
            let mut attempt = |spare| -> Result<(), Box<dyn Error>> {
                let _taken = hoard(spare);
                let mut worker = open_worker([Backend::Shm], &config(1))?;
                child.line.say(&[(!is_first).into()]);
                let peer = introduce(&mut worker, &mut child.line, is_first)?;
                // The program takes whatever is left before the worker has heard from its peer.
                let _rest = hoard(0);
                call(&mut worker, &[peer], 8);
                child.line.say(&[]);
                Ok(())
            };
            let errors: Vec<_> = (0..32).map_while(|spare| attempt(spare).err()).collect();
            for error in &errors {
                assert!(error.to_string().contains("raise `ulimit -n`"), "{error}");
            }
            assert!(errors.len() < 32);
            eprintln!("{} descriptors connect; fewer: {}", errors.len(), errors.last().unwrap());
        }
    });
    pauper.spawn().join();
}
