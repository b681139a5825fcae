//! The ring, the wake-up protocol and the ending of access, under every order that loom allows.
//!
//! `RUSTFLAGS="--cfg loom" cargo test -p rclink-shm --lib`

use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use rclink::Access;
use rclink::device::QpSlot;

use super::poller::Poller;
use super::qp::Qp;
use crate::memory::table::{Entry, Grant, Intent, Version};
use crate::ring::{BULK_BYTES, BulkReader, BulkWriter, Consumer, Doorbell, Producer, Ring, Tag};
use crate::sync::{AtomicU64, barrier};

/// Sends one line, as the device does. Returns `None` if the ring is full, and otherwise whether
/// to ask `must_ring`.
fn send(producer: &mut Producer, fill: impl FnOnce()) -> Option<bool> {
    let record = producer.reserve(8).unwrap()?;
    fill();
    Some(producer.commit(record, Tag::MESSAGE))
}

#[test]
fn a_ring_of_two_slots_delivers_in_order_and_reuses_none_too_early() {
    const COUNT: usize = 3;
    loom::model(|| {
        let ring = Ring::with_lines(2, 1);
        let (mut producer, mut consumer) = (Producer::new(ring.clone()), Consumer::new(ring, 8));
        assert!(!consumer.release());
        // Loom cannot see accesses through a pointer, so these stand for the two bodies.
        let bodies = Arc::new([UnsafeCell::new(0), UnsafeCell::new(0)]);
        let written = bodies.clone();
        let sender = thread::spawn(move || {
            for number in 1..=COUNT {
                // SAFETY: loom checks it.
                let fill = || written[number % 2].with_mut(|body| unsafe { *body = number });
                while send(&mut producer, fill).is_none() {
                    thread::yield_now();
                }
            }
        });
        for number in 1..=COUNT {
            consumer.begin_turn(1);
            // By turns, the short way and the long.
            let body = loop {
                let taken = match number % 2 {
                    0 => consumer.take().unwrap().map(|record| record.body),
                    _ => consumer.take_message(),
                };
                match taken {
                    Some(body) => break body,
                    None => thread::yield_now(),
                }
            };
            // SAFETY: loom checks it.
            assert_eq!((body.len(), bodies[number % 2].with(|body| unsafe { *body })), (8, number));
            _ = consumer.release();
        }
        sender.join().unwrap();
    });
}

/// The first message takes the whole buffer, so the second must wait for its release. Then the
/// buffer goes to another user.
#[test]
fn a_bulk_buffer_is_used_only_once_mapped_and_reused_only_once_released() {
    loom::model(|| {
        let ring = Ring::with_lines(4, 1);
        let (mut producer, mut consumer) = (Producer::new(ring.clone()), Consumer::new(ring, 8));
        // These stand for the buffer, and for the bodies of the two descriptors.
        let shared = Arc::new((UnsafeCell::new(0), [UnsafeCell::new(None), UnsafeCell::new(None)]));
        let senders = shared.clone();
        let sender = thread::spawn(move || {
            let mut writer = BulkWriter::default();
            writer.offer(producer.ring(), 4096);
            for number in 0..2 {
                let place = loop {
                    match writer.reserve(producer.ring(), BULK_BYTES) {
                        Some(place) => break place,
                        None => thread::yield_now(),
                    }
                };
                writer.commit(place);
                // SAFETY: loom checks it.
                let fill = || unsafe {
                    senders.0.with_mut(|buffer| *buffer = number);
                    senders.1[number].with_mut(|body| *body = Some(place));
                };
                send(&mut producer, fill).unwrap();
            }
            while !writer.withdraw(producer.ring()) {
                thread::yield_now();
            }
            // SAFETY: loom checks it.
            senders.0.with_mut(|buffer| unsafe { *buffer = 9 });
        });
        let mut reader = BulkReader::new();
        for number in 0..2 {
            while consumer.take().unwrap().is_none() {
                reader.follow_offer(consumer.ring(), Some);
                thread::yield_now();
            }
            // SAFETY: loom checks it.
            let place = shared.1[number].with(|body| unsafe { *body }).unwrap();
            assert_eq!(reader.take(place, BULK_BYTES), Ok(&4096));
            // SAFETY: loom checks it.
            assert_eq!(shared.0.with(|buffer| unsafe { *buffer }), number);
            reader.release(consumer.ring());
        }
        sender.join().unwrap();
    });
}

/// A message is sent while the receiver tries to sleep. If it does, it must be woken, and
/// find it.
fn check_no_lost_wakeup(is_watched: bool) {
    loom::model(move || {
        let (slot, ring) = (QpSlot::new(0), Ring::with_lines(2, 1));
        let (mut poller, doorbell) = (Poller::new(1, is_watched), Arc::new(Doorbell::new()));
        let (mut producer, bell) = (Producer::new(ring.clone()), doorbell.clone());
        let qps = &mut [Qp { consumer: Consumer::new(ring.clone(), 8), ..Qp::vacant(&ring) }];
        poller.promote(qps, slot);
        if is_watched {
            qps[0].consumer.watch();
        }
        let sender = thread::spawn(move || {
            send(&mut producer, || ()).unwrap() && producer.must_ring() && bell.ring(slot.index())
        });

        let sleeps = poller.demote_all(qps) && doorbell.fall_asleep();
        let is_woken = sender.join().unwrap();
        assert!(is_woken || !sleeps, "it sleeps through a message");
        if doorbell.has_rung() {
            doorbell.answer(|doorbell_bit| poller.promote(qps, QpSlot::new(doorbell_bit as u16)));
        }
        assert_eq!(poller.advance(qps), Some(slot), "a ring with a message is not polled");
    });
}

#[test]
fn a_message_wakes_a_receiver_whose_senders_fence() {
    check_no_lost_wakeup(false);
}

#[test]
fn a_message_wakes_a_receiver_that_pays_with_a_heavy_barrier() {
    barrier::register();
    check_no_lost_wakeup(true);
}

#[test]
fn two_peers_that_ring_at_once_are_both_heard() {
    loom::model(|| {
        let doorbell = Arc::new(Doorbell::new());
        let threads = [0, 1].map(|doorbell_bit| {
            let doorbell = doorbell.clone();
            thread::spawn(move || doorbell.ring(doorbell_bit))
        });
        let mut heard = [false; 2];
        doorbell.answer(|doorbell_bit| heard[doorbell_bit] = true);
        let sleeps = doorbell.fall_asleep();
        let wakes = threads.map(|thread| thread.join().unwrap());
        assert!(!sleeps || wakes.contains(&true) || heard == [true; 2]);
        doorbell.answer(|doorbell_bit| heard[doorbell_bit] = true);
        assert_eq!(heard, [true; 2]);
    });
}

#[test]
fn a_sender_that_waits_for_room_sees_it_or_is_told() {
    loom::model(|| {
        let ring = Ring::with_lines(2, 1);
        let (mut producer, mut consumer) = (Producer::new(ring.clone()), Consumer::new(ring, 8));
        while send(&mut producer, || ()).is_some() {}
        let receiver = thread::spawn(move || {
            consumer.take().unwrap().unwrap();
            consumer.release()
        });
        producer.wait();
        let has_room = producer.reserve(8).unwrap().is_some();
        assert!(receiver.join().unwrap() || has_room);
    });
}

fn published() -> (Arc<Entry>, Grant) {
    let (version, access) = (Version::before_first(0).next(), Access::all());
    let grant = Grant { version, access, address: 8, len: 8, heap_offset: None };
    let entry = Arc::new(Entry::default());
    entry.publish(&grant);
    (entry, grant)
}

#[test]
fn a_read_that_races_with_revocation_never_succeeds_with_later_bytes() {
    loom::model(|| {
        let ((entry, grant), memory) = (published(), Arc::new(AtomicU64::new(1)));
        let (owners_entry, owners_memory) = (entry.clone(), memory.clone());
        let owner = thread::spawn(move || {
            owners_entry.revoke();
            owners_memory.store(2, Relaxed);
            owners_entry.publish(&Grant { version: grant.version.next(), address: 16, ..grant });
        });
        if let Some(seen) = entry.read(grant.version.key()) {
            assert_eq!(seen, grant);
            let value = memory.load(Relaxed);
            assert!(value == 1 || !entry.still_is(seen.version));
        }
        owner.join().unwrap();
    });
}

#[test]
fn no_write_touches_memory_that_its_owner_has_taken_back() {
    loom::model(|| {
        let (entry, grant) = published();
        let (key, shared) = (
            grant.version.key(),
            Arc::new((Intent::default(), UnsafeCell::new(0), Doorbell::new())),
        );
        let (peers_entry, peers) = (entry.clone(), shared.clone());
        let peer = thread::spawn(move || {
            // SAFETY: loom checks it.
            let write = |_| peers.1.with_mut(|word| unsafe { *word = 1 });
            for _ in 0..2 {
                peers.0.during(key, (&peers.2, 1), || peers_entry.read(key).map(write));
            }
        });
        let mut is_recent = false;
        let mut look = || {
            Intent::find_writers(&shared.2, |_| is_recent = true);
            is_recent = is_recent && shared.0.key().is_some();
            is_recent
        };
        // The first look is for another key, and may take the writer off the list.
        look();
        entry.revoke();
        if !look() {
            // SAFETY: loom checks it.
            shared.1.with_mut(|word| unsafe { *word = 2 });
        }
        peer.join().unwrap();
    });
}
