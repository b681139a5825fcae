//! The defaults under an ordinary user's limits on descriptors, file size and address space.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rclink::{Config, Filter, Peer, Tag, WorkerAddress};
use rclink_host::connection::connect;
use rclink_host::{Backend, Worker, allocate_for, connect_workers, open_worker};
use rclink_tests::host::{patient_listener, untimed_config};
use rclink_tests::pattern;
use rclink_tests::process::{PATIENCE, Role};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{DumpableBehavior, Resource, set_dumpable_behavior};

use crate::support::{WAIT, assert_talk, become_ordinary, descriptors, limit};

fn open(config: &Config) -> Worker {
    open_worker([Backend::Shm], config).unwrap()
}

/// A client's, of which one process has many.
fn frugal() -> Config {
    let mut config = untimed_config();
    (config.max_endpoints, config.rx_queue_len, config.tx_buffers) = (1, 8, 8);
    (config.worker.max_requests, config.worker.memory_budget) = (8, 0);
    config
}

#[test]
fn a_default_server_takes_all_its_peers_within_1024_descriptors_and_4_gib() {
    const PROCESSES: usize = 4;
    const LEN: usize = 256 << 10;
    let (each, message) = (usize::from(Config::new().max_endpoints) / PROCESSES, pattern(1, LEN));
    let client = Role::new(|line| {
        become_ordinary();
        let address = line.hear_address();
        let join = |_| {
            let mut worker = open(&frugal());
            let peer = connect(&mut worker, address, PATIENCE).unwrap();
            let mut data = allocate_for(&mut worker, LEN).unwrap();
            data.copy_from_slice(&message);
            let send = worker.start_send(peer, Tag(1), data).unwrap();
            worker.wait(send, WAIT).unwrap().status.unwrap();
            worker
        };
        for mut worker in Vec::from_iter((0..each).map(join)) {
            worker.receive(Tag(2), &mut [], WAIT).unwrap();
        }
        line.hear();
    });
    let server = Role::new(|_| {
        let mut clients = [(); PROCESSES].map(|()| client.spawn());
        become_ordinary();
        limit(Resource::As, 4 << 30);
        limit(Resource::Fsize, 64 << 20);
        let (mut worker, mut listener) = (open(&Config::new()), patient_listener());
        clients.iter_mut().for_each(|client| client.line.say_address(listener.local_addr()));
        let mut room = vec![0; LEN];
        let serve = |_| {
            let peer = listener.accept(&mut worker, PATIENCE).unwrap();
            worker.receive(Filter::from_peer(peer, Tag(1)), &mut room, WAIT).unwrap();
            assert!(room == message);
            peer
        };
        for peer in Vec::from_iter((0..each * PROCESSES).map(serve)) {
            worker.send(peer, Tag(2), b"", WAIT).unwrap();
        }
        for mut client in clients {
            client.line.say(&[]);
            client.join();
        }
    });
    server.spawn().join();
}

#[test]
fn several_default_workers_fit_in_4_gib_and_reuse_a_small_file() {
    let role = Role::new(|_| {
        limit(Resource::As, 4 << 30);
        limit(Resource::Fsize, 8 << 20);
        let [mut a, mut b, _others @ ..] = [(); 6].map(|()| open(&Config::new()));
        for _ in 0..100 {
            let (to_b, to_a) = connect_workers(&mut a, &mut b).unwrap();
            assert_talk(&mut a, to_b, &mut b, to_a);
            let mut buffer = rclink::MemoryOps::allocate(&mut a, 4 << 20).unwrap();
            assert_eq!(std::mem::replace(&mut buffer[1 << 20], 1), 0);
            a.abort(to_b).unwrap();
            b.abort(to_a).unwrap();
            (0..20).for_each(|_| _ = a.progress() + b.progress());
        }
        let refused = rclink::MemoryOps::allocate(&mut a, 9 << 20).unwrap_err();
        assert!(refused.to_string().contains("ulimit -f"), "{refused}");
        allocate_for(&mut a, 9 << 20).unwrap();
    });
    role.spawn().join();
}

#[test]
fn a_closed_client_that_lives_on_leaves_the_server_no_descriptor() {
    const CLIENTS: usize = 20;
    let clients = Role::new(|line| {
        let address = line.hear_address();
        let visit = |_| {
            let mut worker = open(&frugal());
            let peer = connect(&mut worker, address, PATIENCE).unwrap();
            worker.close(peer, WAIT).unwrap();
            worker
        };
        let _kept = Vec::from_iter((0..CLIENTS).map(visit));
        line.hear();
    });
    let server = Role::new(|_| {
        let (mut worker, mut listener) = (open(&untimed_config()), patient_listener());
        let (mut child, before) = (clients.spawn(), descriptors());
        child.line.say_address(listener.local_addr());
        for _ in 0..CLIENTS {
            let peer = listener.accept(&mut worker, PATIENCE).unwrap();
            worker.wait_event(WAIT).unwrap();
            worker.close(peer, WAIT).unwrap();
        }
        while worker.ifaces()[0].snapshot().closing_endpoints > 0 {
            worker.progress();
        }
        assert_eq!(descriptors(), before);
    });
    server.spawn().join();
}

/// The first half of the ranks call all the others, and talk among themselves while the second half
/// have yet to look at a call.
#[test]
fn a_mesh_of_128_ordinary_processes_connects_while_half_of_them_are_away() {
    const RANKS: usize = 128;
    let rank = Role::new(|line| {
        become_ordinary();
        line.wait_for_ever();
        let mut worker = open(&untimed_config());
        let peers = Vec::from_iter((1..RANKS).map(|_| worker.create_peer().unwrap()));
        peers.iter().for_each(|peer| line.say(&worker.address(*peer).unwrap().to_bytes()));
        let addresses = Vec::from_iter(peers.iter().map(|_| line.hear()));
        let is_early = line.hear() == [1];
        for (peer, address) in peers.iter().zip(addresses) {
            worker.connect(*peer, &WorkerAddress::from_bytes(&address).unwrap()).unwrap();
        }
        let mut talk = |peers: &[Peer]| {
            peers.iter().for_each(|peer| worker.send(*peer, Tag(1), b"hello", WAIT).unwrap());
            for peer in peers {
                worker.receive(Filter::from_peer(*peer, Tag(1)), &mut [0; 5], WAIT).unwrap();
                worker.flush(*peer, WAIT).unwrap();
            }
            line.say(&[]);
        };
        let (first, second) = peers.split_at(if is_early { RANKS / 2 - 1 } else { 0 });
        is_early.then(|| talk(first));
        talk(second);
        line.hear();
    });
    let mut ranks = Vec::from_iter((0..RANKS).map(|_| rank.spawn()));
    let addresses =
        ranks.iter_mut().map(|rank| Vec::from_iter((1..RANKS).map(|_| rank.line.hear())));
    let addresses = Vec::from_iter(addresses);
    for (me, rank) in ranks.iter_mut().enumerate() {
        for other in (0..RANKS).filter(|other| *other != me) {
            rank.line.say(&addresses[other][me - usize::from(me > other)]);
        }
    }
    let (early, late) = ranks.split_at_mut(RANKS / 2);
    early.iter_mut().for_each(|rank| rank.line.say(&[1]));
    early.iter_mut().for_each(|rank| _ = rank.line.hear());
    late.iter_mut().for_each(|rank| rank.line.say(&[0]));
    ranks.iter_mut().for_each(|rank| _ = rank.line.hear());
}

/// Puts descriptors in flight until this user may send no more. They stay there with the result.
fn exhaust_descriptors_in_flight() -> impl Sized {
    // Processes with a higher limit are not affected.
    limit(Resource::Nofile, 64);
    let ((sender, receiver), file) = (UnixStream::pair().unwrap(), std::io::stderr());
    let (files, mut space) = ([file.as_fd(); 65], [MaybeUninit::uninit(); 512]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&files)));
    let mut send = || sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty());
    let _ = send();
    assert_eq!(send(), Err(rustix::io::Errno::TOOMANYREFS));
    (sender, receiver)
}

#[test]
fn two_processes_connect_while_their_user_has_too_many_descriptors_in_flight() {
    let side = Role::new(|line| {
        become_ordinary();
        let hides_from_proc = line.hear() == [1];
        if hides_from_proc {
            set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        }
        let mut in_flight = Some(exhaust_descriptors_in_flight());
        let mut worker = open(&frugal());
        let peer = worker.create_peer().unwrap();
        line.say(&worker.address(peer).unwrap().to_bytes());
        worker.connect(peer, &WorkerAddress::from_bytes(&line.hear()).unwrap()).unwrap();
        if hides_from_proc {
            // Then nothing helps but for the count to fall, or the limit to rise.
            in_flight.take();
            limit(Resource::Nofile, 1024);
        }
        worker.send(peer, Tag(1), b"hello", WAIT).unwrap();
        worker.receive(Tag(1), &mut [0; 5], WAIT).unwrap();
        worker.flush(peer, WAIT).unwrap();
        line.meet();
    });
    for hides_from_proc in [0, 1] {
        let mut sides = [(); 2].map(|()| side.spawn());
        sides.iter_mut().for_each(|side| side.line.say(&[hides_from_proc]));
        for _ in 0..2 {
            let [first, second] = sides.each_mut().map(|side| side.line.hear());
            sides.iter_mut().zip([second, first]).for_each(|(side, said)| side.line.say(&said));
        }
        sides.into_iter().for_each(|side| side.join());
    }
}
