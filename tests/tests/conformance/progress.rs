//! What one call of `progress` serves, and sharing an iface between threads.

use std::thread;
use std::time::Instant;

use rclink::Shared;
use rclink::transport::{Message, Progress};

use crate::prelude::*;

on_every_backend!(
    nothing_is_received_while_receive_progress_is_off,
    no_receive_buffer_is_posted_until_receive_progress_is_on,
    nothing_ends_or_runs_while_send_progress_is_off,
    one_call_handles_a_bounded_number_of_events,
    poll_always_finds_completions_behind_a_stream_of_messages,
    a_stream_of_messages_does_not_starve_completions_for_ever,
    threads_share_an_iface,
);

fn nothing_is_received_while_receive_progress_is_off(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    p.b.disable_progress(Progress::RECEIVE);
    p.a.send(p.ab, 0).unwrap();
    p.b.send(p.ba, 0).unwrap();
    p.until("both flushes", |p| p.a.poll_flush_all() && p.b.poll_flush_all());
    p.settle();
    assert_eq!((p.a.numbers(), p.b.numbers()), (vec![0], vec![]));
    p.b.enable_progress(Progress::RECEIVE);
    p.deliver_in_order(1);
}

fn no_receive_buffer_is_posted_until_receive_progress_is_on(rig: &Rig) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.progress = Progress::SEND));
    p.a.send(p.ab, 0).unwrap();
    let flush = p.a.flush(p.ab).unwrap().unwrap();
    p.settle();
    // A ring takes the message, and holds it meanwhile.
    assert_eq!(p.a.is_finished(flush), Ok(p.b.receives_in_place()));
    assert_eq!(p.b.seen.messages, []);
    p.b.enable_progress(Progress::RECEIVE);
    p.deliver_in_order(1);
    assert_eq!(p.finish(flush).status, Ok(()));
}

fn nothing_ends_or_runs_while_send_progress_is_off(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    p.a.disable_progress(Progress::SEND);
    let got = Operation::GetShort.post_or_send(&mut p.a, p.ab, key);
    p.a.pending_add(p.ab, 0).unwrap();
    p.b.send(p.ba, 0).unwrap();
    p.until("the message", |p| p.a.numbers() == [0]);
    p.settle();
    if !rig.has_rma() {
        // This one stands in for the get.
        assert_eq!(p.b.seen.messages.remove(0).number(), 1);
    }
    assert_eq!((p.a.is_finished(got), p.b.numbers()), (Ok(false), vec![]));
    p.a.enable_progress(Progress::SEND);
    assert_eq!(p.finish(got).status, Ok(()));
    p.deliver_in_order(1);
}

/// A pair with `count` messages and as many completions waiting at `a`.
fn backlog(rig: &Rig, config: &Config, count: u64) -> Pair {
    let mut p = rig.pair(config);
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    for number in 0..count {
        let _ = Operation::GetShort.post_or_send(&mut p.a, p.ab, key);
        p.b.send(p.ba, number).unwrap();
    }
    p.b.until("the flush", |b| b.poll_flush_all());
    p.b.settle();
    p
}

fn one_call_handles_a_bounded_number_of_events(rig: &Rig) {
    let mut p = backlog(rig, &config(|c| (c.rx_max_poll, c.tx_max_poll) = (3, 2)), 12);
    let mut before = (0, 0);
    p.a.until("the backlog", |a| {
        let now = (a.seen.messages.len(), a.seen.completions.len());
        assert!(now.0 - before.0 <= 3 && now.1 - before.1 <= 2, "from {before:?} to {now:?}");
        before = now;
        now == (12, 12)
    });
}

fn poll_always_finds_completions_behind_a_stream_of_messages(rig: &Rig) {
    const CALLS: usize = 30;
    rig.clock.set_pace(Pace::Frozen);
    let [without, with] = [false, true].map(|always| {
        let config = config(|c| (c.rx_max_poll, c.tx_max_poll, c.tx_poll_always) = (1, 1, always));
        let mut p = backlog(rig, &config, CALLS as u64);
        let events: usize = (0..CALLS).map(|_| p.a.poll()).sum();
        let (messages, completions) = (p.a.seen.messages.len(), p.a.seen.completions.len());
        assert_eq!((messages, events), (CALLS, messages + completions));
        completions
    });
    // Without it, only the calls that read the clock look.
    assert!(with == CALLS && without < CALLS / 3, "{with} with, and {without} without");
}

fn a_stream_of_messages_does_not_starve_completions_for_ever(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.rx_max_poll = 1));
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    p.settle();
    let _ = Operation::GetShort.post_or_send(&mut p.a, p.ab, key);
    for _ in 0..1000 {
        if !p.a.seen.completions.is_empty() {
            return;
        }
        p.b.send(p.ba, 0).unwrap();
        p.b.until("the flush", |b| b.poll_flush_all());
        p.a.poll();
    }
    panic!("no completion was handled\n{}", p.describe());
}

fn threads_share_an_iface(rig: &Rig) {
    const THREADS: u64 = 3;
    const EACH: u64 = 200;
    rig.clock.set_pace(Pace::Real);
    let Pair { a, mut b, ab, .. } = rig.pair(&config(|c| (c.tx_queue_len, c.fc_window) = (8, 16)));
    let shared = Shared::new(a.iface);
    let started = Instant::now();
    let pause = || {
        let state = || shared.with(|iface| iface.snapshot().to_string());
        assert!(started.elapsed() < 60 * SECOND, "gave up\n{}", state());
        shared.progress(&mut ());
        thread::yield_now();
    };

    let mut received = Vec::new();
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (shared, pause) = (&shared, &pause);
            scope.spawn(move || {
                for number in thread * EACH..(thread + 1) * EACH {
                    while let Err(error) = shared.with(|iface| iface.am_short(ab, ID, number, &[]))
                    {
                        assert!(error.is_try_again(), "{error}");
                        pause();
                    }
                }
            });
        }
        while (received.len() as u64) < THREADS * EACH {
            b.progress(&mut |_: &mut Context<'_>, message: Message<'_>| {
                received.push(u64::from_le_bytes(message.payload.try_into().unwrap()));
            });
            pause();
        }
    });
    // The sort is stable, so this checks each thread's own order.
    received.sort_by_key(|number| number / EACH);
    assert_eq!(received, Vec::from_iter(0..THREADS * EACH));
}
