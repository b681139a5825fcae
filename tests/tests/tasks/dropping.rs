//! Futures that are dropped or forgotten, at every point.

use std::mem::forget;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use rclink::storage::{Lease, Ledger};

use crate::stage::*;

on_every_backend!(
    receives_that_are_dropped_at_random_lose_nothing_and_keep_the_order,
    nothing_writes_to_the_freed_buffer_of_a_receive_that_was_dropped_or_forgotten,
);

fn receives_that_are_dropped_at_random_lose_nothing_and_keep_the_order(rig: &Rig) {
    for (protocol, seed) in Protocol::ALL.into_iter().zip(1..) {
        let (s, mut dice) = (Stage::new(rig, &protocol.config()), Dice::new(seed));
        let messages =
            Vec::from_iter((0..24).map(|n| pattern(n, dice.pick(&[0, 8, SEVERAL, LARGE]))));
        messages.iter().zip(0..).for_each(|(bytes, tag)| s.tell(Tag(tag % 3), bytes));
        let mut buffer = room(LARGE);
        let address = buffer.as_ptr();
        for bytes in &messages {
            let envelope = (&s).until_some("a receive that is not dropped", |_| {
                let mut receiving = start(s.b.receive(Filter::ANY, &mut buffer));
                for _ in 0..dice.below(3) {
                    receiving.is_done();
                    s.step();
                }
                receiving.output
            });
            assert!(buffer[..envelope.unwrap().len] == bytes[..], "{protocol:?}");
            assert_eq!(buffer.as_ptr(), address);
        }
        s.until_idle();
    }
}

/// Memory that is poisoned when it is freed, and stays mapped so that a later write shows.
#[repr(C)]
struct Grave {
    ledger: Ledger,
    bytes: NonNull<[u8]>,
    is_freed: AtomicBool,
}

impl Grave {
    const POISON: u8 = 0xdd;

    fn dig(len: usize) -> (&'static Self, Buffer) {
        let free = |ledger: NonNull<Ledger>| {
            // SAFETY: the ledger is the first field of a leaked grave, whose bytes are now unused.
            unsafe {
                let grave = ledger.cast::<Self>().as_ref();
                (*grave.bytes.as_ptr()).fill(Self::POISON);
                grave.is_freed.store(true, Ordering::Release);
            }
        };
        let bytes = NonNull::from(vec![0; len].leak());
        let grave = Self { ledger: Ledger::new(free), bytes, is_freed: false.into() };
        let grave = &*Box::leak(Box::new(grave));
        // SAFETY: the bytes and the ledger are new, and live for ever.
        (grave, unsafe { Buffer::from_raw(bytes, Lease::new(NonNull::from(grave).cast())) })
    }

    /// Returns whether it has been freed.
    fn check(&self) -> bool {
        let is_freed = self.is_freed.load(Ordering::Acquire);
        // SAFETY: nothing should touch them once they are freed.
        let is_intact = || unsafe { self.bytes.as_ref() }.iter().all(|&byte| byte == Self::POISON);
        assert!(!is_freed || is_intact(), "freed memory was written");
        is_freed
    }
}

fn nothing_writes_to_the_freed_buffer_of_a_receive_that_was_dropped_or_forgotten(rig: &Rig) {
    #[derive(Clone, Copy, PartialEq)]
    enum Fate {
        Dropped,
        Forgotten,
        /// A plain request, whose handle is let go.
        Untaken,
    }
    let most_steps = if rig.clock.devices_run_alone() { 1 } else { 4 };
    for protocol in Protocol::RENDEZVOUS {
        for fate in [Fate::Dropped, Fate::Forgotten, Fate::Untaken] {
            for steps in 0..most_steps {
                let (s, (grave, mut buffer)) =
                    (Stage::new(rig, &protocol.config()), Grave::dig(LARGE));
                s.tell(TAG, &pattern(1, LARGE));
                s.until("the RTS", || s.b.inspect(|b| b.probe(TAG).is_some()));
                if fate == Fate::Untaken {
                    _ = s.b.with(|b| b.start_receive(TAG, std::mem::take(&mut buffer))).unwrap();
                } else {
                    let receiving = start(s.b.receive(TAG, &mut buffer));
                    assert!(receiving.output.is_none());
                    if fate == Fate::Forgotten { forget(receiving) } else { drop(receiving) }
                }
                drop(buffer);
                (0..steps).for_each(|_| s.step());
                assert!(!grave.check(), "it was freed with a receive in flight");

                // The sender goes on, after the receiver's worker and its requests have gone.
                let Stage { a, b, ab, .. } = s;
                drop(b);
                assert!(grave.check(), "it was leaked");
                (0..1000).for_each(|_| _ = a.progress());
                a.with(|a| a.abort(ab)).unwrap();
                grave.check();
            }
        }
    }
}

/// `count` receives, which have each matched one of as many large messages.
fn in_flight(s: &Stage, count: u64) -> Vec<Task<'_, Result<Vec<u8>, Error>>> {
    (0..count).for_each(|number| s.tell(Tag(number), &pattern(number, LARGE)));
    s.settle();
    let receives = Vec::from_iter((0..count).rev().map(|tag| start(receive(&s.b, Tag(tag)))));
    assert!(receives.iter().all(|task| task.output.is_none()));
    receives
}

#[test]
fn the_messages_of_dropped_receives_come_next_in_the_order_of_sending() {
    for is_finished in [false, true] {
        let s = Stage::new(&loopback_rig(), &defaults());
        let mut receives = in_flight(&s, 3);
        s.tell(Tag(3), &pattern(3, LARGE));
        if is_finished {
            s.settle();
        }
        receives.swap(0, 1);
        drop(receives);
        for number in 0..4 {
            assert!(s.run(receive(&s.b, Filter::ANY)) == Ok(pattern(number, LARGE)), "{number}");
        }
        s.until_idle();
    }
}

#[test]
fn a_receive_that_is_waiting_is_woken_for_the_message_of_one_that_is_dropped() {
    for (len, is_whole) in [(8, true), (LARGE, true), (LARGE, false)] {
        let s = Stage::new(&loopback_rig(), &defaults());
        let [first, second] = [(); 2].map(|()| start(receive(&s.b, TAG)));
        s.tell(TAG, &pattern(1, len));
        if is_whole {
            s.settle()
        } else {
            s.step()
        }
        drop(first);
        assert!(s.finish(second) == Ok(pattern(1, len)));
        s.until_idle();
    }
}

#[test]
fn a_receive_takes_a_message_that_was_put_back_before_the_later_one_that_it_was_woken_for() {
    let s = Stage::new(&loopback_rig(), &defaults());
    let [first, second] = [(); 2].map(|()| start(receive(&s.b, TAG)));
    [b"1", b"2"].into_iter().for_each(|bytes| s.tell(TAG, bytes));
    s.settle();
    drop(first);
    assert_eq!(s.finish(second).unwrap(), b"1");
    assert_eq!(s.run(receive(&s.b, TAG)).unwrap(), b"2");
}

#[test]
fn a_held_message_outlasts_the_closes_of_both_sides() {
    let s = Stage::new(&loopback_rig(), &defaults());
    drop(in_flight(&s, 3));
    assert_eq!(s.run(s.a.close(s.ab)), Ok(()));
    assert_eq!(s.b.inspect(|b| b.probe(Filter::ANY)).unwrap().tag, Tag(0));
    assert!(s.run(receive(&s.b, Tag(1))) == Ok(pattern(1, LARGE)));
    assert_eq!(s.run(s.b.receive(Tag(2), &mut room(5))).unwrap_err().error, Error::Truncated);
    assert_eq!(s.run(s.b.close(s.ba)), Ok(()));
    let request = s.b.with(|b| b.start_receive(Tag(0), room(LARGE))).unwrap();
    assert_received(s.run(s.b.wait(request)).unwrap(), &pattern(0, LARGE));
    s.until_idle();
}

#[test]
fn a_receive_whose_peer_is_aborted_gets_its_buffer_back_or_frees_its_request() {
    let s = Stage::new(&loopback_rig(), &Protocol::Messages.config());
    let dropped = in_flight(&s, 1);
    s.tell(TAG, &pattern(1, LARGE));
    s.until("the RTS", || s.b.inspect(|b| b.probe(TAG).is_some()));
    let mut buffer = room(LARGE);
    let awaited = start(s.b.receive(TAG, &mut buffer));
    s.b.with(|b| b.abort(s.ba)).unwrap();
    s.a.with(|a| a.abort(s.ab)).unwrap();
    drop(dropped);
    assert_eq!(s.finish(awaited).unwrap_err().error, Error::Canceled);
    assert_eq!(buffer.len(), LARGE);
    s.until_idle();
}

#[test]
fn an_active_message_can_be_received_again_or_discarded_after_its_receive_is_dropped() {
    let s = Stage::new(&loopback_rig(), &defaults());
    for taker in ["a future", "a request", "nobody"] {
        s.tell(Label::active(TAG), &pattern(1, LARGE));
        let Ok(Event::ActiveMessage(message)) = s.run(s.b.next_event()) else { panic!() };
        let first = start(receive(&s.b, message));
        assert_eq!(s.run(receive(&s.b, message)), Err(Invalid::Matched.into()));
        drop(first);
        match taker {
            "a future" => assert!(s.run(receive(&s.b, message)) == Ok(pattern(1, LARGE))),
            "a request" => {
                let request = s.b.with(|b| b.start_receive(message, room(LARGE))).unwrap();
                assert_received(s.run(s.b.wait(request)).unwrap(), &pattern(1, LARGE));
            }
            _ => s.b.with(|b| b.discard(message)).unwrap(),
        }
        s.until_idle();
    }
}

#[test]
fn a_receive_that_was_forgotten_takes_one_message_and_holds_up_no_other() {
    let s = Stage::new(&loopback_rig(), &defaults());
    forget(start(receive(&s.b, TAG)));
    [b"1", b"2"].into_iter().for_each(|bytes| s.tell(TAG, bytes));
    assert_eq!(s.run(receive(&s.b, TAG)).unwrap(), b"2");
    assert_eq!(s.b.inspect(|b| b.probe(TAG)), None);
}

#[test]
fn a_dropped_send_that_has_not_been_matched_is_withdrawn() {
    for protocol in Protocol::RENDEZVOUS {
        let mut config = protocol.config();
        config.worker.max_requests = 2;
        let s = Stage::new(&loopback_rig(), &config);
        let (mut started, mut queued) = (plain(&pattern(1, LARGE)), plain(b"never"));
        let first = start(s.a.send(s.ab, TAG, &mut started));
        let second = start(s.a.send(s.ab, TAG, &mut queued));
        let last = start(send(&s.a, s.ab, TAG, b"last".into()));
        s.settle();
        drop((second, first));
        assert_eq!(&queued[..], b"never");
        s.settle();
        assert_eq!(s.run(receive(&s.b, TAG)).unwrap(), b"last");
        assert_eq!(s.finish(last), Ok(()));
        s.until_idle();
    }
}

#[test]
fn a_dropped_send_that_has_been_matched_goes_whole() {
    let s = Stage::new(&loopback_rig(), &Protocol::Messages.config());
    let (long, mut into) = (pattern(1, 100 * LARGE), room(100 * LARGE));
    let sending = start(send(&s.a, s.ab, TAG, long.clone()));
    let mut receiving = start(s.b.receive(TAG, &mut into));
    (0..10).for_each(|_| s.step());
    assert!(!receiving.is_done());
    drop(sending);
    assert_eq!(s.finish(receiving).unwrap().len, long.len());
    assert!(into[..] == long);
    s.until_idle();
}

#[test]
fn sends_that_are_dropped_while_the_peer_is_stopped_do_not_pile_up() {
    let s = Stage::new(&loopback_rig(), &Protocol::Get.config());
    let kept = (0..20).filter(|_| {
        let mut buffer = plain(&[1; LARGE]);
        drop(start(s.a.send(s.ab, TAG, &mut buffer)));
        buffer.is_empty()
    });
    assert_eq!(kept.count(), 1, "only the first is exposed");
    s.until_idle();
}

#[test]
fn any_future_can_be_dropped_inside_with_or_inspect() {
    for is_inspecting in [false, true] {
        let s = Stage::new(&loopback_rig(), &worker_config(|c| c.worker.max_requests = 6));
        let (other, other_end) = s.introduce();
        s.tell(Tag(1), b"set aside");
        s.tell(Tag(2), &pattern(2, LARGE));
        let incoming = s.run(s.b.incoming(Tag(1))).unwrap();
        let receives = [2, 3, 3, 3, 3].map(|tag| start(receive(&s.b, Tag(tag))));
        let sends = [(); 8].map(|()| start(send(&s.b, s.ba, TAG, pattern(0, LARGE))));
        let (event, close) = (start(s.b.next_event()), start(s.b.close(other_end)));
        let all = (sends, receives, incoming, event, close);
        if is_inspecting {
            s.b.inspect(|_| drop(all))
        } else {
            s.b.with(|_| drop(all))
        }

        s.until("the close", || s.b.inspect(|b| b.status(other_end)) == Err(STALE));
        s.a.with(|a| a.abort(other)).unwrap();
        s.tell(Tag(3), b"later");
        assert_eq!(s.run(receive(&s.b, Filter::ANY)).unwrap(), b"set aside");
        assert!(s.run(receive(&s.b, Filter::ANY)) == Ok(pattern(2, LARGE)));
        assert_eq!(s.run(receive(&s.b, Filter::ANY)).unwrap(), b"later");
        s.until_idle();
    }
}

#[test]
fn a_dropped_close_aborts_whether_or_not_it_had_a_request() {
    for max_requests in [2, 8] {
        let config = worker_config(|config| config.worker.max_requests = max_requests);
        let s = Stage::new(&loopback_rig(), &config);
        let unmatched = start(send(&s.a, s.ab, TAG, pattern(1, LARGE)));
        let mut closing = start(s.a.close(s.ab));
        s.settle();
        assert!(!closing.is_done());
        drop(closing);
        assert_eq!(s.finish(unmatched), Err(Error::Canceled));
        assert_eq!(s.a.inspect(|a| a.status(s.ab)), Err(STALE));
        s.b.with(|b| b.abort(s.ba)).unwrap();
        s.until_idle();
    }
}

#[test]
fn a_send_that_is_canceled_while_its_message_is_set_aside_stops_when_that_is_put_back() {
    let s = Stage::new(&loopback_rig(), &Protocol::Get.config());
    let send = s.a.with(|a| a.start_send(s.ab, TAG, pattern(1, LARGE))).unwrap();
    let incoming = s.run(s.b.incoming(TAG)).unwrap();
    s.a.with(|a| a.cancel(send)).unwrap();
    s.settle();
    drop(incoming);
    assert_eq!(s.run(s.a.wait(send)).unwrap().status, Err(Error::Canceled));
    s.until_idle();
}

#[test]
fn messages_that_are_put_back_in_any_order_are_found_by_every_filter_in_the_order_of_sending() {
    for seed in 0..50 {
        let config = worker_config(|config| config.worker.memory_budget = 1 << 20);
        let (s, mut dice) = (Stage::new(&loopback_rig(), &config), Dice::new(seed));
        (0..60_u8).for_each(|number| s.tell(Tag(u64::from(number % 6)), &[number]));
        s.until("the messages", || s.b.inspect(|b| b.snapshot().stored_messages == 60));
        let mut aside = Vec::new();
        for _ in 0..200 {
            let filter = Filter::masked(Tag(dice.below(6)), dice.pick(&[u64::MAX, 1, 6]));
            if dice.below(2) == 0 && s.b.inspect(|b| b.probe(filter)).is_some() {
                aside.push(s.run(s.b.incoming(filter)).unwrap());
            } else if !aside.is_empty() {
                drop(aside.swap_remove(dice.below(aside.len() as u64) as usize));
            }
        }
        drop(aside);
        for number in (0..6).rev().flat_map(|tag| (tag..60_u8).step_by(6)) {
            assert_eq!(s.run(receive(&s.b, Tag(u64::from(number % 6)))), Ok(vec![number]));
        }
    }
}
