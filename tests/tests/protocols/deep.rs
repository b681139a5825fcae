//! Queues as deep as programs make them, with a host's defaults, and the errors beyond the budget.

use std::sync::Arc;
use std::time::Duration;

use rclink::{Config, Error, Filter, Peer, Resource, Tag};
use rclink_host::{Backend, Worker, connect_workers, open_worker};

const PATIENCE: Duration = Duration::from_secs(300);
const BARRIER: Tag = Tag(u64::MAX);

/// A receiver, and senders with their peers for it.
fn star(config: &Config, senders: usize) -> (Worker, Vec<(Worker, Peer)>) {
    let open = || open_worker([Backend::Shm], config).unwrap();
    let mut receiver = open();
    let join = |mut sender| {
        let peer = connect_workers(&mut sender, &mut receiver).unwrap().0;
        (sender, peer)
    };
    let senders = (0..senders).map(|_| open()).map(join).collect();
    (receiver, senders)
}

#[test]
fn a_million_small_messages_wait_unmatched_behind_a_barrier() {
    const EACH: u64 = 250_000;
    let (mut receiver, mut senders) = star(&Config::new(), 4);
    for (sender, peer) in &mut senders {
        for tag in (0..EACH).map(Tag).chain([BARRIER]) {
            let wait = (PATIENCE, || _ = receiver.progress());
            sender.send(*peer, tag, &tag.0.to_le_bytes(), wait).unwrap();
        }
    }
    let mut room = [0; 8];
    for _ in &senders {
        receiver.receive(BARRIER, &mut room, PATIENCE).unwrap();
    }
    assert_eq!(receiver.snapshot().stored_messages, 1_000_000);

    let mut next = [0; 4];
    for _ in 0..4 * EACH {
        let envelope = receiver.receive(Filter::ANY, &mut room, Duration::ZERO).unwrap();
        let number = &mut next[envelope.source.index()];
        assert_eq!((envelope.tag.0, u64::from_le_bytes(room)), (*number, *number));
        *number += 1;
    }
}

/// Each is also a request in flight, on both sides.
#[test]
fn a_hundred_thousand_large_messages_wait_unmatched_behind_a_barrier() {
    const COUNT: u64 = 100_000;
    let (mut receiver, mut senders) = star(&Config::new(), 1);
    let (sender, peer) = &mut senders[0];
    let large = Arc::<[u8]>::from(vec![7; 1 << 20]);
    let start = |tag| sender.start_send(*peer, tag, large.clone()).unwrap();
    let sends = Vec::from_iter((0..COUNT).map(Tag).chain([BARRIER]).map(start));
    let barrier = receiver.start_receive(BARRIER, vec![0; 1 << 20]).unwrap();
    let barrier = receiver.wait(barrier, (PATIENCE, || _ = sender.progress())).unwrap();
    assert!(barrier.into_result().unwrap()[..] == large[..]);
    assert_eq!(receiver.snapshot().stored_messages as u64, COUNT);

    // Only their first bytes are taken, or this would copy 100 GiB.
    let start = |_| receiver.start_receive(Filter::ANY, vec![0; 8]).unwrap();
    for (receive, tag) in Vec::from_iter((0..COUNT).map(start)).into_iter().zip(0..) {
        let received = receiver.wait(receive, (PATIENCE, || _ = sender.progress())).unwrap();
        assert_eq!((received.status, received.data), (Err(Error::Truncated), vec![7; 8]));
        assert_eq!(received.envelope.unwrap().tag, Tag(tag));
    }
    let sent = sender.wait_all(&sends, (PATIENCE, || _ = receiver.progress())).unwrap();
    assert_eq!(sent.filter(|sent| sent.status.is_ok()).count(), sends.len());
}

#[test]
fn past_the_budget_each_error_names_it_and_nothing_is_lost() {
    let mut config = Config::new();
    config.worker.memory_budget = 1 << 20;
    let (mut receiver, mut senders) = star(&config, 1);
    let (sender, peer) = &mut senders[0];
    let mut send = |number: u64| {
        let wait = (Duration::from_millis(200), || _ = receiver.progress());
        Some(number).zip(sender.send(*peer, Tag(0), &number.to_le_bytes(), wait).err())
    };
    let (sent, held_up) = (0..).find_map(&mut send).unwrap();
    assert_eq!(held_up, Error::LimitReached(Resource::PeerCredits));

    let source = receiver.snapshot().peers().next().unwrap().peer;
    let behind = receiver.receive(Filter::from_peer(source, BARRIER), &mut [], PATIENCE);
    assert_eq!(behind.unwrap_err().error, Error::LimitReached(Resource::UnexpectedMessages));

    let refused = (0..).find_map(|_| sender.start_receive(Tag(0), vec![]).err()).unwrap().error;
    assert_eq!(refused, Error::TryAgain(Resource::MemoryBudget));
    for error in [held_up, behind.unwrap_err().error, refused] {
        assert!(error.to_string().contains("memory_budget"), "{error}");
    }

    for number in 0..sent {
        let mut room = [0; 8];
        receiver.receive(Tag(0), &mut room, Duration::ZERO).unwrap();
        assert_eq!(room, number.to_le_bytes());
    }
    assert_eq!(receiver.snapshot().free_budget_bytes, 1 << 20);
}

#[test]
fn a_long_send_that_lacks_credits_looks_for_them_and_keeps_its_program_awake() {
    use rclink_host::{Backend, connect_workers, open_worker};
    const LEN: usize = 8000;
    let [mut a, mut b] = [(); 2].map(|()| open_worker([Backend::Shm], &Config::new()).unwrap());
    let (ab, ba) = connect_workers(&mut a, &mut b).unwrap();
    let answer = a.start_receive(Tag(2), vec![0; 8]).unwrap();
    b.send(ba, Tag(2), b"answered", Duration::MAX).unwrap();
    // These are four windows of credits, and the sender's program never makes progress.
    for number in 0..128 {
        let send = a.start_send(ab, Tag(1), vec![number; LEN]).unwrap();
        assert_eq!(a.is_finished(send), Ok(true), "send {number}");
        let mut room = [0; LEN];
        b.receive(Tag(1), &mut room, Duration::MAX).unwrap();
        assert_eq!(room, [number; LEN]);
    }
    assert_eq!(a.is_finished(answer), Ok(true));
    assert!(a.arm().is_err_and(|error| error.is_try_again()));
}

#[test]
fn a_long_send_leaves_an_armed_worker_armed() {
    let mut p = rclink_host::loopback::worker_pair(&Config::new()).unwrap();
    let answer = p.a.start_receive(Tag(2), vec![0; 8]).unwrap();
    while p.a.progress() > 0 || p.a.arm().is_err() {}
    p.b.try_send(p.b_to_a, Tag(2), b"answered").unwrap();
    let _unmatched = p.a.start_send(p.a_to_b, Tag(1), vec![0; 1 << 20]).unwrap();
    assert_eq!(p.a.is_finished(answer), Ok(false));
}

#[test]
fn a_slow_receiver_of_a_long_stream_is_not_stalled_and_small_sends_pass_it() {
    use rclink_host::{Backend, connect_workers, open_worker};
    let mut config = Config::new();
    config.stall_timeout = Some(Duration::from_millis(400));
    config.worker.rendezvous_scheme = rclink::RendezvousScheme::Messages;
    config.rx_max_poll = 1;
    let [mut a, mut b] = [(); 2].map(|()| open_worker([Backend::Shm], &config).unwrap());
    let (ab, _) = connect_workers(&mut a, &mut b).unwrap();
    let large = b.start_receive(Tag(1), vec![0; 2 << 20]).unwrap();
    let send = a.start_send(ab, Tag(1), vec![7; 2 << 20]).unwrap();
    let mut small = None;
    for round in 0.. {
        if round == 20 {
            small = Some(a.start_send(ab, Tag(2), vec![7; 8]).unwrap());
        } else if round == 60 {
            assert_eq!(a.is_finished(small.unwrap()), Ok(true));
        } else if b.is_finished(large).unwrap() {
            break;
        }
        a.progress();
        b.progress();
        std::thread::sleep(Duration::from_millis(4));
    }
    assert_eq!(a.wait(send, Duration::MAX).unwrap().status, Ok(()));
}
