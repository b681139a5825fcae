//! What the other side gets of a close that it comes late to, or that is canceled.

use rclink::{Error, Event, Fault, Filter, Label, Tag};
use rclink_host::loopback::worker_pair;
use rclink_host::{Backend, allocate, connect_workers, open_worker};

use crate::hosted::{FRAGMENTED, PATIENCE, config, finished_on_b, send};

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
