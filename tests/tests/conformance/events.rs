//! Sleeping, and never through an event.

use std::os::fd::BorrowedFd;

use rclink::transport::{Interest, Operations};
use rclink_loopback::Odds;

use crate::prelude::*;

on_every_backend!(
    each_message_wakes_a_sleeping_receiver_with_few_spurious_wakeups,
    a_sleeping_sender_is_woken_for_all_that_it_may_lack,
    an_arrival_at_any_point_before_sleep_is_not_missed,
    a_grant_at_any_point_before_sleep_is_not_missed,
    a_completion_at_any_point_before_sleep_is_not_missed,
    work_that_only_the_iface_knows_of_prevents_sleep,
    an_idle_iface_sleeps_until_its_deadline,
    a_sleeper_learns_by_keepalive_that_its_peer_has_died,
    two_sleepers_exchange_everything_through_full_queues_and_delays,
    a_scripted_fault_neither_spins_a_sleeper_nor_loses_its_wakeup,
    the_hosts_sleep_ends_at_a_message_a_timer_or_its_timeout,
);

const LONG: Duration = Duration::from_secs(30);

fn is_readable(node: &Node, within: Duration) -> bool {
    assert!(node.capabilities().operations.contains(Operations::EVENTS));
    // SAFETY: the descriptor is open for as long as the node is borrowed.
    let descriptor = unsafe { BorrowedFd::borrow_raw(node.event_descriptor().unwrap().get()) };
    os::is_readable(descriptor, within)
}

/// Makes progress until `arm` agrees.
#[track_caller]
fn arm(node: &mut Node, events: Interest) {
    node.retry(|node| node.arm(events));
}

/// Whether a node that has armed would be awake by now.
fn is_woken(node: &Node) -> bool {
    node.next_deadline().is_some_and(|due| due <= node.now()) || is_readable(node, Duration::ZERO)
}

/// Sleeps, after arming, while only `peer` makes progress.
#[track_caller]
fn sleep(node: &Node, peer: &mut Node) {
    peer.until("the sleeper to be woken", |_| is_woken(node));
}

/// Runs `node` as a program that sleeps would, until `done`.
#[track_caller]
fn sleep_until(
    node: &mut Node,
    peer: &mut Node,
    events: Interest,
    mut done: impl FnMut(&mut Node) -> bool,
) {
    for _ in 0..1000 {
        let finished = node.until_some("an idle moment", |node| match done(node) {
            true => Some(true),
            false => node.arm(events).ok().map(|()| false),
        });
        if finished {
            return;
        }
        sleep(node, peer);
        node.poll();
    }
    panic!("it is woken without end\n{}", node.describe());
}

fn each_message_wakes_a_sleeping_receiver_with_few_spurious_wakeups(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.fc_window = 16));
    let mut spurious = 0;
    for number in 0..100 {
        arm(&mut p.b, Interest::RECEIVE);
        spurious += u32::from(is_readable(&p.b, Duration::ZERO));
        p.a.retry(|a| a.send(p.ab, number));
        sleep(&p.b, &mut p.a);
        p.b.until("the message", |b| b.seen.messages.len() as u64 > number);
    }
    assert!(spurious <= 10, "{spurious} spurious wake-ups");
}

fn a_sleeping_sender_is_woken_for_all_that_it_may_lack(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let shortages = [
        (config(|c| c.tx_queue_len = 4), 0),
        (config(|c| c.tx_cq_len = 4), 0),
        (config(|c| c.tx_buffers = 4), 0),
        (config(|c| c.fc_window = 4), 0),
        (config(|_| {}), 1),
    ];
    for (config, refusals) in shortages {
        let mut p = rig.pair(&config);
        for number in 0..20 {
            p.a.device().refuse_posts(refusals);
            sleep_until(&mut p.a, &mut p.b, Interest::SEND, |a| {
                send_copy(&mut **a, p.ab, number).is_ok()
            });
        }
        sleep_until(&mut p.a, &mut p.b, Interest::SEND, |a| a.poll_flush(p.ab).unwrap());
        p.deliver_in_order(20);
    }
}

/// A sleeper polls, arms and sleeps. `cause` comes before the first step, the second or the third,
/// and has its effect with no call on the sleeper, `a`.
fn check_no_lost_wakeup(
    p: &mut Pair,
    events: Interest,
    mut prepare: impl FnMut(&mut Pair),
    mut cause: impl FnMut(&mut Pair),
    mut noticed: impl FnMut(&mut Pair) -> bool,
) {
    for point in 0..3 {
        prepare(p);
        let mut step = |p: &mut Pair, number| {
            if number == point {
                cause(p);
                p.b.settle();
            }
        };
        step(p, 0);
        p.a.poll();
        step(p, 1);
        let armed = p.a.arm(events);
        step(p, 2);
        match armed {
            Ok(()) => assert!(noticed(p) || is_readable(&p.a, LONG), "missed at point {point}"),
            Err(error) => assert_eq!(error, Error::TryAgain(Resource::Events)),
        }
        p.until("the event", &mut noticed);
    }
}

fn an_arrival_at_any_point_before_sleep_is_not_missed(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    check_no_lost_wakeup(
        &mut rig.pair(&config(|_| {})),
        Interest::RECEIVE,
        |p| p.a.seen.messages.clear(),
        |p| p.b.send(p.ba, 0).unwrap(),
        |p| !p.a.seen.messages.is_empty(),
    );
}

fn a_grant_at_any_point_before_sleep_is_not_missed(rig: &Rig) {
    rig.account_for_messages();
    rig.clock.set_pace(Pace::Frozen);
    check_no_lost_wakeup(
        &mut rig.pair(&config(|c| c.fc_window = 4)),
        Interest::SEND,
        |p| {
            p.a.send_until_refused(p.ab, 0);
            p.a.until("the flush", |a| a.poll_flush(p.ab).unwrap());
        },
        |_| {},
        |p| p.a.window(p.ab) > 0,
    );
}

fn a_completion_at_any_point_before_sleep_is_not_missed(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::READ);
    check_no_lost_wakeup(
        &mut p,
        Interest::SEND,
        |p| p.a.seen.completions.clear(),
        |p| _ = Operation::GetShort.post_or_send(&mut p.a, p.ab, key),
        |p| !p.a.seen.completions.is_empty(),
    );
}

fn work_that_only_the_iface_knows_of_prevents_sleep(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|_| {}));
    let busy = Err(Error::TryAgain(Resource::Events));
    arm(&mut p.a, Interest::all());
    p.a.pending_add(p.ab, 0).unwrap();
    assert_eq!(p.a.arm(Interest::all()), busy, "a request could run");
    p.deliver(1);

    p.a.device().fail_post(0, Fault::Device);
    assert!(p.a.send(p.ab, 1).is_err());
    assert_eq!(p.a.arm(Interest::all()), busy, "an error has not been reported");
}

fn an_idle_iface_sleeps_until_its_deadline(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.keepalive = Some(10 * SECOND)));
    assert_works(&mut p);
    p.settle();
    arm(&mut p.a, Interest::all());
    assert!(!is_readable(&p.a, Duration::from_millis(50)));
    assert_eq!(p.a.next_deadline(), Some(p.a.now() + 10 * SECOND));
}

#[test]
fn room_for_endpoints_costs_a_sleeper_no_wakeups() {
    let rig = loopback_rig();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| (c.keepalive, c.max_endpoints) = (Some(SECOND), 256)));
    arm(&mut p.a, Interest::all());
    rig.clock.advance(SECOND);
    p.a.poll();
    assert_eq!(p.a.next_deadline(), Some(p.a.now() + SECOND));
}

fn a_sleeper_learns_by_keepalive_that_its_peer_has_died(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let period = 10 * SECOND;
    for events in [Interest::RECEIVE, Interest::all()] {
        let Pair { mut a, b, ab, .. } = rig.pair(&impatient(|c| c.keepalive = Some(period)));
        let died = a.now();
        drop(b);
        let mut wakeups = 0;
        while a.seen.errors.is_empty() {
            if a.arm(events).is_ok() {
                // The clock stands still while a probe is out, as if the device were quick.
                let probing = a.state(ab).outstanding > 0;
                let patience = if probing { 3 * SECOND } else { Duration::from_millis(20) };
                if !is_readable(&a, patience) {
                    rig.clock.advance(a.next_deadline().unwrap().since(a.now()));
                }
            }
            a.poll();
            wakeups += 1;
            assert!(wakeups < 12, "too many wake-ups\n{}", a.describe());
        }
        assert_eq!(a.seen.errors, [(ab, UNREACHABLE)]);
        assert!(a.now().since(died) <= 2 * period, "{events:?}: {:?}", a.now().since(died));
    }
}

/// Nodes that make progress only when they would be awake.
struct Sleepers {
    pair: Pair,
    events: Interest,
    asleep: [bool; 2],
}

impl Drive for Sleepers {
    fn poll(&mut self) -> usize {
        let nodes = [&mut self.pair.a, &mut self.pair.b].into_iter().zip(&mut self.asleep);
        let awake = nodes.filter(|(node, asleep)| !**asleep || is_woken(node));
        let turn = |(node, asleep): (&mut Node, &mut bool)| {
            let events = node.poll();
            *asleep = node.arm(self.events).is_ok();
            events
        };
        awake.map(turn).sum()
    }

    fn clock(&self) -> &'static TestClock {
        self.pair.clock()
    }

    fn describe(&self) -> String {
        format!("asleep: {:?}\n{}", self.asleep, self.pair.describe())
    }
}

fn two_sleepers_exchange_everything_through_full_queues_and_delays(rig: &Rig) {
    const EACH: u64 = 30;
    // No sweep comes to the rescue.
    rig.clock.set_pace(Pace::Frozen);
    for seed in 0..if rig.clock.devices_run_alone() { 6 } else { 60 } {
        println!("seed {seed}");
        let size = |step: u64| 2 + (seed / step % 3) as u16;
        let mut odds = Odds::NEVER;
        (odds.full_queue, odds.delay) = (seed as u32 % 4 * 2, 4);
        let config = config(|c| {
            (c.tx_queue_len, c.tx_buffers, c.tx_cq_len) = (size(1), size(2), size(3).into());
            (c.fc_window, c.rx_queue_len) = (size(5), size(7));
        });
        let mut pair = rig.pair_on(&config, |device| device.with_odds(seed, odds));
        let links = [Link { ab: pair.ab, ba: pair.ba }, pair.link()];
        for node in [&mut pair.a, &mut pair.b] {
            node.on_pending(|context, to, number| resume(send_copy(context, to, number)));
        }
        for (link, number) in links.iter().flat_map(|link| (0..EACH).map(move |n| (link, n))) {
            pair.a.pending_add(link.ab, number).unwrap();
            pair.b.pending_add(link.ba, number).unwrap();
        }

        let events = if seed % 5 < 2 { Interest::RECEIVE } else { Interest::all() };
        let mut sleepers = Sleepers { pair, events, asleep: [false; 2] };
        sleepers.until("the messages, and sleep", |Sleepers { pair, asleep, .. }| {
            let counts = [&pair.a, &pair.b].map(|node| node.seen.messages.len() as u64);
            counts == [2 * EACH; 2] && *asleep == [true; 2]
        });
        for link in links {
            let Pair { a, b, .. } = &sleepers.pair;
            assert_eq!(a.numbers_from(link.ab), Vec::from_iter(0..EACH));
            assert_eq!(b.numbers_from(link.ba), Vec::from_iter(0..EACH));
        }
    }
}

fn a_scripted_fault_neither_spins_a_sleeper_nor_loses_its_wakeup(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let switches: [fn(&Wrapper, bool); 3] =
        [Faulty::hold_completions, Faulty::hold_arrivals, Faulty::block_posts];
    for switch in switches {
        let mut p = rig.pair(&config(|c| c.tx_cq_moderation = 0));
        switch(p.a.device(), true);
        p.a.pending_add(p.ab, 0).unwrap();
        p.b.send(p.ba, 0).unwrap();
        p.settle();
        arm(&mut p.a, Interest::all());
        assert!(!is_woken(&p.a));

        switch(p.a.device(), false);
        assert!(is_woken(&p.a));
        sleep_until(&mut p.a, &mut p.b, Interest::all(), |a| {
            a.numbers() == [0] && a.poll_flush_all()
        });
    }
}

fn the_hosts_sleep_ends_at_a_message_a_timer_or_its_timeout(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let brief = Duration::from_millis(5);
    let mut p = rig.pair(&config(|_| {}));
    p.settle();
    assert_eq!(rclink_host::sleep_iface(&mut *p.a, Interest::all(), &[], brief), Ok(false));
    p.b.send(p.ba, 0).unwrap();
    assert_eq!(rclink_host::sleep_iface(&mut *p.a, Interest::all(), &[], LONG), Ok(true));

    let mut p = rig.pair(&config(|c| c.keepalive = Some(brief)));
    p.settle();
    assert_eq!(rclink_host::sleep_iface(&mut *p.a, Interest::all(), &[], LONG), Ok(true));
}
