//! Sleeping, and never through an event.

use std::os::fd::BorrowedFd;

use rclink::{Events, Operations};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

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
);

const LONG: Duration = Duration::from_secs(30);

fn is_readable(node: &Node, within: Duration) -> bool {
    assert!(node.capabilities().operations.contains(Operations::EVENTS));
    // SAFETY: the descriptor is open for as long as the node is borrowed.
    let descriptor = unsafe { BorrowedFd::borrow_raw(node.event_descriptor().unwrap().raw()) };
    let timeout = Timespec::try_from(within).unwrap();
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout)).unwrap() > 0
}

/// Makes progress until `arm` agrees.
#[track_caller]
fn arm(node: &mut Node, events: Events) {
    node.retry(|node| node.arm(events));
}

/// Sleeps, after arming, while only `peer` makes progress.
#[track_caller]
fn sleep(node: &Node, peer: &mut Node) {
    let is_due = node.next_deadline().is_some_and(|deadline| deadline <= node.now());
    peer.until("the sleeper to be woken", |_| is_due || is_readable(node, Duration::ZERO));
}

/// Runs `node` as a program that sleeps would, until `done`.
#[track_caller]
fn sleep_until(
    node: &mut Node,
    peer: &mut Node,
    events: Events,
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
        arm(&mut p.b, Events::RECEIVE);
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
            sleep_until(&mut p.a, &mut p.b, Events::SEND, |a| {
                send_copy(&mut **a, p.ab, number).is_ok()
            });
        }
        sleep_until(&mut p.a, &mut p.b, Events::SEND, |a| a.poll_flush(p.ab).unwrap());
        p.deliver_in_order(20);
    }
}

/// A sleeper polls, arms and sleeps. `cause` comes before the first step, the second or the third,
/// and has its effect with no call on the sleeper, `a`.
fn check_no_lost_wakeup(
    p: &mut Pair,
    events: Events,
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
        Events::RECEIVE,
        |p| p.a.seen.messages.clear(),
        |p| p.b.send(p.ba, 0).unwrap(),
        |p| !p.a.seen.messages.is_empty(),
    );
}

fn a_grant_at_any_point_before_sleep_is_not_missed(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    check_no_lost_wakeup(
        &mut rig.pair(&config(|c| c.fc_window = 4)),
        Events::SEND,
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
        Events::SEND,
        |p| p.a.seen.completions.clear(),
        |p| _ = p.a.get_short(p.ab, key, 8).unwrap(),
        |p| !p.a.seen.completions.is_empty(),
    );
}

fn work_that_only_the_iface_knows_of_prevents_sleep(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|_| {}));
    let busy = Err(Error::TryAgain(Resource::Events));
    arm(&mut p.a, Events::all());
    p.a.pending_add(p.ab, 0).unwrap();
    assert_eq!(p.a.arm(Events::all()), busy, "a request could run");
    p.deliver(1);

    p.a.device().fail_post(0, Fault::Device);
    assert!(p.a.send(p.ab, 1).is_err());
    assert_eq!(p.a.arm(Events::all()), busy, "an error has not been reported");
}

fn an_idle_iface_sleeps_until_its_deadline(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.keepalive = Some(10 * SECOND)));
    assert_works(&mut p);
    p.settle();
    arm(&mut p.a, Events::all());
    assert!(!is_readable(&p.a, Duration::from_millis(50)));
    assert_eq!(p.a.next_deadline(), Some(p.a.now() + 10 * SECOND));
}

fn a_sleeper_learns_by_keepalive_that_its_peer_has_died(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let period = 10 * SECOND;
    for events in [Events::RECEIVE, Events::all()] {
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
