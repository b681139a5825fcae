//! The worker when the program's own code unwinds, comes late to a close, sleeps or stalls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use rclink::{
    Buffer, Config, Error, Event, Fault, Filter, Finished, Label, Pack, Peer, RendezvousScheme,
    Request, Returned, Tag, Threshold, Unpack,
};
use rclink_host::loopback::{WorkerPair, worker_pair};
use rclink_host::{Backend, Worker, allocate, connect_workers, open_worker};

const PATIENCE: Duration = Duration::from_secs(5);
/// Lengths that go in one piece, and in several.
const LONE: usize = 1000;
const FRAGMENTED: usize = 20_000;

fn config() -> Config {
    let mut config = Config::new();
    config.max_endpoints = 2;
    config.worker.max_requests = 128;
    config.worker.rendezvous_threshold = Threshold::Never;
    config.worker.zcopy_threshold = Threshold::Never;
    config
}

fn pair() -> WorkerPair {
    worker_pair(&config()).unwrap()
}

fn settle(pair: &mut WorkerPair) {
    for _ in 0..100 {
        pair.a.progress();
        pair.b.progress();
    }
}

fn send(pair: &mut WorkerPair, tag: Tag, len: usize) {
    pair.a.send(pair.a_to_b, tag, &vec![7; len], PATIENCE).unwrap();
}

#[track_caller]
fn unwinds<R>(action: impl FnOnce() -> R) {
    assert!(catch_unwind(AssertUnwindSafe(action)).is_err());
}

#[track_caller]
fn finished_on_b<T: Returned>(pair: &mut WorkerPair, request: Request<T>) -> Finished<T> {
    settle(pair);
    pair.b.take(request).unwrap().expect("the request has not ended")
}

/// Nothing is held, and a message still finds its receive.
#[track_caller]
fn assert_unharmed(pair: &mut WorkerPair) {
    let receive = pair.b.start_receive(Filter::ANY, allocate(FRAGMENTED).unwrap()).unwrap();
    send(pair, Tag(99), FRAGMENTED);
    assert_eq!(finished_on_b(pair, receive).into_result().unwrap()[..], [7; FRAGMENTED]);
    let left = pair.b.snapshot();
    assert_eq!((left.free_requests, left.stored_messages, left.stored_bytes), (128, 0, 0));
}

/// A datatype that panics on reaching an offset.
struct Brittle {
    len: usize,
    breaks_at: usize,
}

impl Brittle {
    const fn at_the_end_of(len: usize) -> Self {
        Self { len, breaks_at: len }
    }
}

impl Pack for Brittle {
    fn start(&mut self) -> usize {
        self.len
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        assert!(offset + into.len() < self.breaks_at);
    }
}

impl Unpack for Brittle {
    fn start(&mut self) -> usize {
        self.len
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        assert!(offset + bytes.len() < self.breaks_at);
        Ok(())
    }
}

struct Alarming;

impl Wake for Alarming {
    fn wake(self: Arc<Self>) {
        panic!("woken");
    }
}

#[test]
fn a_lent_sink_that_unwinds_on_arrival_leaves_the_posted_receives_whole() {
    let mut pair = pair();
    send(&mut pair, Tag(1), LONE);
    let wanted = Filter::from_peer(pair.b_to_a, Tag(1));
    unwinds(|| pair.b.receive_unpacked(wanted, &mut Brittle::at_the_end_of(LONE), PATIENCE));
    assert_unharmed(&mut pair);
}

#[test]
fn a_lent_sink_that_unwinds_on_a_stored_message_frees_it_and_answers_its_sender() {
    let mut pair = pair();
    let sent = pair.a.start_send(pair.a_to_b, Label::synchronous(Tag(1)), allocate(LONE).unwrap());
    settle(&mut pair);
    unwinds(|| pair.b.receive_unpacked(Tag(1), &mut Brittle { len: LONE, breaks_at: 1 }, PATIENCE));
    settle(&mut pair);
    assert_eq!(pair.a.take(sent.unwrap()).unwrap().unwrap().status, Ok(()));
    assert_unharmed(&mut pair);
}

#[test]
fn the_rest_of_a_message_whose_sink_unwound_reaches_no_other_request() {
    let mut config = config();
    config.rx_max_poll = 1;
    let mut pair = worker_pair(&config).unwrap();
    send(&mut pair, Tag(1), FRAGMENTED);
    while pair.b.probe(Tag(1)).is_none() {
        pair.b.progress();
    }
    let mut sink = Brittle { len: FRAGMENTED, breaks_at: 1 };
    unwinds(|| pair.b.receive_unpacked(Tag(1), &mut sink, PATIENCE));

    let bystander = pair.b.start_receive(Tag(2), allocate(FRAGMENTED).unwrap()).unwrap();
    settle(&mut pair);
    pair.b.cancel(bystander).unwrap();
    let bystander = finished_on_b(&mut pair, bystander);
    assert_eq!(bystander.status, Err(Error::Canceled));
    assert!(bystander.data.iter().all(|&byte| byte == 0));
    assert_unharmed(&mut pair);
}

#[test]
fn a_receive_whose_sink_unwinds_in_progress_ends_with_an_error() {
    for (len, breaks_at) in [(LONE, LONE), (FRAGMENTED, 1), (FRAGMENTED, FRAGMENTED)] {
        let mut pair = pair();
        let sink = Box::leak(Box::new(Brittle { len, breaks_at }));
        let receive = pair.b.start_receive(Tag(1), sink).ok().unwrap();
        send(&mut pair, Tag(1), len);
        unwinds(|| settle(&mut pair));
        assert_eq!(finished_on_b(&mut pair, receive).status, Err(Error::Unpack));
        assert_unharmed(&mut pair);
    }
}

#[test]
fn a_source_that_unwinds_in_progress_fails_its_peer_and_frees_the_endpoint() {
    const LEN: usize = 1 << 20;
    let mut config = config();
    config.max_endpoints = 1;
    let mut pair = worker_pair(&config).unwrap();
    let _receive = pair.a.start_receive(Tag(1), allocate(LEN).unwrap()).unwrap();
    let source = Box::leak(Box::new(Brittle::at_the_end_of(LEN)));
    let sent = pair.b.start_send(pair.b_to_a, Tag(1), source).ok().unwrap();
    unwinds(|| settle(&mut pair));
    assert_eq!(finished_on_b(&mut pair, sent).status, Err(Error::Canceled));

    pair.b.abort(pair.b_to_a).unwrap();
    settle(&mut pair);
    pair.b.create_peer().unwrap();
}

#[test]
fn a_waker_that_unwinds_does_not_keep_a_peers_other_requests_from_ending() {
    let mut pair = pair();
    let wanted = Filter::from_peer(pair.b_to_a, Tag(1));
    let receives = [(); 2].map(|()| pair.b.start_receive(wanted, allocate(8).unwrap()).unwrap());
    pair.b.set_waker(receives[0], &Waker::from(Arc::new(Alarming))).unwrap();
    unwinds(|| pair.b.abort(pair.b_to_a));
    for receive in receives {
        assert_eq!(finished_on_b(&mut pair, receive).status, Err(Error::Canceled));
    }
}

#[test]
fn a_waker_that_unwinds_loses_no_other_deadline() {
    let mut pair = pair();
    let receives = [(); 2].map(|()| pair.b.start_receive(Tag(1), allocate(8).unwrap()).unwrap());
    pair.b.set_waker(receives[0], &Waker::from(Arc::new(Alarming))).unwrap();
    let now = pair.b.now();
    receives.iter().for_each(|&receive| pair.b.set_deadline(receive, now).unwrap());
    unwinds(|| (0..10).for_each(|_| settle(&mut pair)));
    for receive in receives {
        assert_eq!(finished_on_b(&mut pair, receive).status, Err(Error::TimedOut));
    }
}

#[test]
fn a_close_whose_waker_unwinds_still_removes_its_peer() {
    let mut pair = pair();
    let close = pair.b.start_close(pair.b_to_a).unwrap();
    pair.b.set_waker(close, &Waker::from(Arc::new(Alarming))).unwrap();
    unwinds(|| settle(&mut pair));
    assert_eq!(finished_on_b(&mut pair, close).status, Ok(()));
    assert_eq!(pair.b.snapshot().peers().count(), 0);
}

/// The receiver finds its peer's endpoint gone, with all the messages still unread.
#[test]
fn all_that_was_sent_before_a_close_is_received_however_late() {
    const MESSAGES: u64 = 12;
    let mut config = config();
    config.rx_max_poll = 1;
    let mut pair = worker_pair(&config).unwrap();
    let receives = Vec::from_iter((0..MESSAGES).map(|tag| {
        let wanted = Filter::from_peer(pair.b_to_a, Tag(tag));
        pair.b.start_receive(wanted, allocate(FRAGMENTED).unwrap()).unwrap()
    }));
    (0..MESSAGES).for_each(|tag| send(&mut pair, Tag(tag), FRAGMENTED));
    pair.a.close(pair.a_to_b, PATIENCE).unwrap();
    (0..100).for_each(|_| _ = pair.a.progress());
    pair.b.try_send(pair.b_to_a, Tag(0), b"too late").unwrap();
    let flush = pair.b.start_flush(pair.b_to_a);

    for receive in receives {
        assert_eq!(finished_on_b(&mut pair, receive).into_result().unwrap()[..], [7; FRAGMENTED]);
    }
    assert!(flush.and_then(|flush| finished_on_b(&mut pair, flush).status).is_err());
    assert_eq!(pair.b.next_event(), Some(Event::PeerEnded(pair.b_to_a, Error::Closed)));
}

#[test]
fn a_sleeper_meets_its_deadline_in_its_first_progress() {
    let mut pair = pair();
    let receive = pair.b.start_receive(Tag(1), allocate(8).unwrap()).unwrap();
    // A busy worker reads the clock ever more rarely.
    (0..10).for_each(|_| settle(&mut pair));
    let deadline = pair.b.now() + Duration::from_millis(5);
    pair.b.set_deadline(receive, deadline).unwrap();
    pair.b.arm().unwrap();
    assert!(pair.b.next_deadline().unwrap() <= deadline);

    std::thread::sleep(deadline.since(pair.b.now()));
    pair.b.progress();
    assert_eq!(pair.b.take(receive).unwrap().unwrap().status, Err(Error::TimedOut));
}

#[test]
fn a_close_that_is_canceled_tells_the_other_side_as_an_abort_does() {
    let mut config = config();
    config.keepalive = None;
    let [mut a, mut b] = [(); 2].map(|()| open_worker([Backend::Shm], &config).unwrap());
    let (a_to_b, b_to_a) = connect_workers(&mut a, &mut b).unwrap();
    let _unmatched = a.start_send(a_to_b, Label::synchronous(Tag(1)), allocate(8).unwrap());
    let close = a.start_close(a_to_b).unwrap();
    (0..100).for_each(|_| _ = a.progress() + b.progress());
    a.cancel(close).unwrap();
    let lost = b.receive(Filter::from_peer(b_to_a, Tag(2)), &mut [], PATIENCE).unwrap_err();
    assert_eq!(lost.error, Error::ConnectionLost(Fault::Aborted));
}

const SPLIT: usize = 1 << 20;

/// A sender on shared memory that has announced a split message of sevens, and its receiver.
fn announce_split(receivers_scheme: RendezvousScheme) -> (Worker, Request<Buffer>, Worker, Peer) {
    let [mut sender, mut receiver] = [RendezvousScheme::Split, receivers_scheme].map(|scheme| {
        let mut config = config();
        config.worker.rendezvous_threshold = Threshold::From(1);
        config.worker.rendezvous_scheme = scheme;
        config.worker.cancel_timeout = Duration::from_millis(1);
        open_worker([Backend::Shm], &config).unwrap()
    });
    let (to_receiver, to_sender) = connect_workers(&mut sender, &mut receiver).unwrap();
    // In the device's memory, which the receiver can read with no help.
    let mut message = rclink_host::allocate_for(&mut sender, SPLIT).unwrap();
    message.fill(7);
    let send = sender.start_send(to_receiver, Tag(1), message).unwrap();
    (0..100).for_each(|_| _ = sender.progress() + receiver.progress());
    assert!(receiver.probe(Tag(1)).is_some());
    (sender, send, receiver, to_sender)
}

#[test]
fn a_blocking_receive_lets_no_sender_write_its_slice_even_if_it_is_told_to_split() {
    let (mut sender, send, mut receiver, _) = announce_split(RendezvousScheme::Split);
    let mut room = vec![0; SPLIT];
    receiver.receive(Tag(1), &mut room, PATIENCE).unwrap();
    assert!(room == [7; SPLIT]);
    assert_eq!(sender.wait(send, PATIENCE).unwrap().status, Ok(()));
}

#[test]
fn a_split_senders_half_is_out_of_its_reach_once_the_receive_has_ended() {
    for is_aborted in [false, true] {
        let (mut sender, send, mut receiver, peer) = announce_split(RendezvousScheme::Auto);
        let room = rclink_host::allocate_for(&mut receiver, SPLIT).unwrap();
        let receive = receiver.start_receive(Tag(1), room).unwrap();
        (0..100).for_each(|_| _ = receiver.progress());
        assert_eq!(receiver.is_finished(receive), Ok(false));
        let expected = if is_aborted {
            receiver.abort(peer).map(|()| Error::Canceled)
        } else {
            receiver.set_deadline(receive, receiver.now()).map(|()| Error::TimedOut)
        };
        let received = receiver.wait(receive, PATIENCE).unwrap();
        assert_eq!(received.status, Err(expected.unwrap()));

        // Only now does the sender see its invitation.
        let sent = sender.wait(send, (PATIENCE, || _ = receiver.progress())).unwrap();
        assert!(matches!(sent.status, Err(Error::ConnectionLost(_))), "{:?}", sent.status);
        let (senders, receivers) = received.data.split_at(SPLIT / 2);
        assert!(!senders.contains(&7) && !receivers.contains(&0));
    }
}
