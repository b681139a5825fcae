//! A datatype or a waker that panics leaves the worker whole.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Wake, Waker};

use rclink::{Error, Filter, Pack, Tag, Unpack};
use rclink_host::allocate;
use rclink_host::loopback::{WorkerPair, worker_pair};

use crate::hosted::{FRAGMENTED, LONE, PATIENCE, config, finished_on_b, pair, send, settle};

#[track_caller]
fn unwinds<R>(action: impl FnOnce() -> R) {
    assert!(catch_unwind(AssertUnwindSafe(action)).is_err());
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
fn a_lent_sink_that_unwinds_on_a_stored_message_frees_it() {
    let mut pair = pair();
    send(&mut pair, Tag(1), LONE);
    settle(&mut pair);
    unwinds(|| pair.b.receive_unpacked(Tag(1), &mut Brittle { len: LONE, breaks_at: 1 }, PATIENCE));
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

    // A datatype is given a message only once that is whole, so it has been received.
    assert_eq!(pair.b.probe(Tag(1)), None);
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
fn a_source_that_unwinds_in_progress_is_canceled_and_its_peer_lives() {
    const LEN: usize = 1 << 20;
    let mut pair = pair();
    let _receive = pair.a.start_receive(Tag(1), allocate(LEN).unwrap()).unwrap();
    let source = Box::leak(Box::new(Brittle::at_the_end_of(LEN)));
    let sent = pair.b.start_send(pair.b_to_a, Tag(1), source).ok().unwrap();
    unwinds(|| settle(&mut pair));
    assert_eq!(finished_on_b(&mut pair, sent).status, Err(Error::Canceled));

    assert_unharmed(&mut pair);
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
