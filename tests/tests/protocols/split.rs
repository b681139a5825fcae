//! How long the sender of a split message can write to its receiver's memory.

use std::time::Duration;

use rclink::{Buffer, Error, Peer, RendezvousScheme, Request, Tag, Threshold};
use rclink_host::{Backend, Worker, connect_workers, open_worker};

use crate::hosted::{PATIENCE, config};

const SPLIT: usize = 1 << 20;

/// A sender on shared memory that has sent the RTS of a split message of sevens, and its receiver.
fn offer_split(receivers_scheme: RendezvousScheme) -> (Worker, Request<Buffer>, Worker, Peer) {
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
    let (mut sender, send, mut receiver, _) = offer_split(RendezvousScheme::Split);
    let mut room = vec![0; SPLIT];
    receiver.receive(Tag(1), &mut room, PATIENCE).unwrap();
    assert!(room == [7; SPLIT]);
    assert_eq!(sender.wait(send, PATIENCE).unwrap().status, Ok(()));
}

#[test]
fn a_split_senders_half_is_out_of_its_reach_once_the_receive_has_ended() {
    let (mut sender, send, mut receiver, peer) = offer_split(RendezvousScheme::Auto);
    let room = rclink_host::allocate_for(&mut receiver, SPLIT).unwrap();
    let receive = receiver.start_receive(rclink::Filter::from_peer(peer, Tag(1)), room).unwrap();
    (0..100).for_each(|_| _ = receiver.progress());
    assert_eq!(receiver.is_finished(receive), Ok(false));
    receiver.abort(peer).unwrap();
    let received = receiver.wait(receive, PATIENCE).unwrap();
    assert_eq!(received.status, Err(Error::Canceled));

    // Only now does the sender see the RTR.
    let sent = sender.wait(send, (PATIENCE, || _ = receiver.progress())).unwrap();
    assert!(matches!(sent.status, Err(Error::ConnectionLost(_))), "{:?}", sent.status);
    let (senders, receivers) = received.data.split_at(SPLIT / 2);
    assert!(!senders.contains(&7) && !receivers.contains(&0));
}

#[test]
fn a_split_receive_that_is_past_its_deadline_still_gets_the_senders_half() {
    let (mut sender, send, mut receiver, peer) = offer_split(RendezvousScheme::Auto);
    let room = rclink_host::allocate_for(&mut receiver, SPLIT).unwrap();
    let receive = receiver.start_receive(rclink::Filter::from_peer(peer, Tag(1)), room).unwrap();
    receiver.set_deadline(receive, receiver.now()).unwrap();
    assert_eq!(receiver.wait(receive, Duration::from_millis(20)).err(), Some(Error::TimedOut));

    let sent = sender.wait(send, (PATIENCE, || _ = receiver.progress())).unwrap();
    let received = receiver.wait(receive, PATIENCE).unwrap();
    assert_eq!([sent.status, received.status], [Ok(()); 2]);
    assert!(received.data[..] == [7; SPLIT]);
}
