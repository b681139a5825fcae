use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rclink::Fault;

use super::*;

fn ends(ring: &Ring) -> (Producer, Consumer) {
    (Producer::new(ring.clone()), Consumer::new(ring.clone(), usize::MAX))
}

/// Sends a body in which every line starts with the stamp that it will need on the next lap.
fn send_decoys(producer: &mut Producer, len: usize, lap: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![len as u8; len];
    let lines = bytes.get_mut(LINE - HEADER..).unwrap_or_default().chunks_mut(LINE);
    for (line, position) in lines.zip(producer.position() + 1..) {
        let decoy = ((position + lap) as u32).to_ne_bytes();
        line.iter_mut().zip(decoy).for_each(|(byte, decoy)| *byte = decoy);
    }
    let record = producer.reserve(len).unwrap()?;
    // SAFETY: a body is the producer's alone until it is committed.
    unsafe { record.body().as_mut() }.copy_from_slice(&bytes);
    _ = producer.commit(record, Tag::MESSAGE);
    Some(bytes)
}

/// Mostly one line, so that records often start where an old body lay.
fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![9 => 1..=56_usize, 1 => 1..=248_usize]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn it_is_a_queue_whatever_old_bodies_hold(
        steps in prop::collection::vec((any::<bool>(), lengths()), 400),
    ) {
        let (mut producer, mut consumer) = ends(&Ring::with_lines(16, 4));
        let mut model = VecDeque::new();
        for (is_send, len) in steps {
            if consumer.should_release() {
                _ = consumer.release();
            }
            if is_send {
                let sent = send_decoys(&mut producer, len, 16);
                prop_assert!(sent.is_some() || !model.is_empty(), "an empty ring is full");
                model.extend(sent);
            } else {
                consumer.begin_turn(1);
                // SAFETY: the record has not been released.
                let taken = consumer.take_message().map(|body| unsafe { body.as_ref() }.to_vec());
                prop_assert_eq!(taken, model.pop_front());
            }
        }
    }
}

#[test]
fn a_length_beyond_the_largest_record_is_refused() {
    let ring = Ring::with_lines(8, 2);
    let (mut producer, mut consumer) = ends(&ring);
    send_decoys(&mut producer, 8, 0).unwrap();
    for tag in [ring.shape().max_body() as u32 + 1, u32::MAX] {
        ring.line(FIRST).tag.store(tag, Relaxed);
        consumer.begin_turn(1);
        assert_eq!((consumer.take_message(), consumer.take().err()), (None, Some(Fault::Protocol)));
    }
}

#[test]
fn a_consumer_can_neither_pass_the_producer_nor_go_back() {
    for (honest, lie) in [(0, 9), (0, u64::MAX), (1, 0)] {
        let ring = Ring::with_lines(8, 2);
        let mut producer = Producer::new(ring.clone());
        ring.control().feedback.consumed.store(honest, Relaxed);
        while send_decoys(&mut producer, 8, 0).is_some() {}
        ring.control().feedback.consumed.store(lie, Relaxed);
        assert_eq!(producer.reserve(8), Err(Fault::Protocol));
    }
}
