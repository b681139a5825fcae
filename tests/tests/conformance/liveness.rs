//! Noticing a peer that is dead, or that takes nothing.

use crate::prelude::*;

on_every_backend!(
    checks_raise_nothing_until_the_peer_dies_and_then_one_error,
    a_check_needs_no_completion_credit,
    keepalive_finds_a_dead_peer_of_an_idle_endpoint,
    keepalive_spares_a_peer_that_is_alive_but_paused,
    a_peer_that_dies_under_steady_sending_is_found,
    a_sender_that_waits_for_a_grant_finds_its_peer_dead,
    the_default_settings_notice_a_dead_peer,
    a_peer_that_never_receives_is_stalled,
    a_slow_peer_is_not_stalled,
    #[not_on_tcp = "a socket shows its peer's end without a check"]
    {
        a_check_that_cannot_be_posted_yet_still_finds_the_dead_peer,
    }
);

const PERIOD: Duration = Duration::from_millis(50);
const STALLED: Error = Error::ConnectionLost(Fault::Stalled);

fn checks_raise_nothing_until_the_peer_dies_and_then_one_error(rig: &Rig) {
    let mut p = rig.pair(&impatient(|_| {}));
    for _ in 0..100 {
        p.a.check(p.ab).unwrap();
        p.poll();
    }
    p.flush();
    // A socket would show the peer's end without a check.
    if !p.a.is_on_sockets() {
        p.b.destroy_and_wait(p.ba);
    }
    p.settle();
    assert_eq!((&p.a.seen.errors[..], p.b.seen.messages.len()), (&[][..], 0));

    if p.a.is_on_sockets() {
        p.b.destroy_and_wait(p.ba);
    }
    p.a.check(p.ab).unwrap();
    assert_eq!(failure_of_a(&mut p), UNREACHABLE);
    p.settle();
    assert_eq!(p.a.seen.errors.len(), 1);
}

fn a_check_that_cannot_be_posted_yet_still_finds_the_dead_peer(rig: &Rig) {
    let mut p = rig.pair(&impatient(|_| {}));
    // Shared memory would tell of the last endpoint's end by hanging up.
    p.link();
    p.b.destroy_and_wait(p.ba);
    p.a.device().block_posts(true);
    (0..3).for_each(|_| p.a.check(p.ab).unwrap());
    p.settle();
    assert_eq!((p.a.status(p.ab), p.a.device().tally().work_requests), (Ok(()), 0));
    p.a.device().block_posts(false);
    assert_eq!(failure_of_a(&mut p), UNREACHABLE);
    assert_eq!(p.a.device().tally().work_requests, 1, "the checks did not merge");
}

/// UCX queues such a check. Here it goes at once, as the endpoint's reserved work.
fn a_check_needs_no_completion_credit(rig: &Rig) {
    let mut p = rig.pair(&impatient(|c| c.tx_cq_len = 2));
    let others = [p.link(), p.link()];
    p.b.destroy_and_wait(p.ba);
    p.a.device().hold_completions(true);
    others.iter().for_each(|link| _ = p.a.send_until_refused(link.ab, 0));
    assert_eq!(p.a.send(p.ab, 0), Err(Error::TryAgain(Resource::CqCredits)));

    let works = p.a.device().tally().work_requests;
    p.a.check(p.ab).unwrap();
    assert_eq!(p.a.device().tally().work_requests, works + 1);
    p.a.device().hold_completions(false);
    assert_eq!(failure_of_a(&mut p), UNREACHABLE);
}

fn keepalive_finds_a_dead_peer_of_an_idle_endpoint(rig: &Rig) {
    let mut p = rig.pair(&impatient(|c| c.keepalive = Some(PERIOD)));
    let other = p.link();
    p.b.destroy_and_wait(p.ba);
    assert_eq!(failure_of_a(&mut p), UNREACHABLE);
    assert_eq!(p.a.status(other.ab), Ok(()));
}

fn keepalive_spares_a_peer_that_is_alive_but_paused(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| (c.keepalive, c.rx_queue_len) = (Some(PERIOD), 2)));
    (0..10).for_each(|_| p.a.pass(PERIOD));
    assert!((5..=10).contains(&p.a.device().tally().work_requests), "{}", p.a.describe());
    assert_works(&mut p);
    assert_eq!(p.b.seen.messages, []);
}

fn a_peer_that_dies_under_steady_sending_is_found(rig: &Rig) {
    let mut p = rig.pair(&impatient(|c| c.keepalive = Some(PERIOD)));
    (0..100).for_each(|number| p.retry(|p| p.a.send(p.ab, number)));
    let Pair { mut a, b, ab, .. } = p;
    drop(b);
    let error = a.until_some("the failure", |a| a.send(ab, 0).err().filter(|e| !e.is_try_again()));
    assert_eq!(error, UNREACHABLE);
}

fn a_sender_that_waits_for_a_grant_finds_its_peer_dead(rig: &Rig) {
    // What fills a socket is not acknowledged, so there the window must be the limit.
    if !rig.has_rma() {
        rig.account_for_messages();
    }
    let mut p = rig.pair(&impatient(|c| (c.keepalive, c.fc_window) = (Some(PERIOD), 4)));
    let (next, _) = p.a.send_until_refused(p.ab, 0);
    p.a.until("the flush", |a| a.poll_flush(p.ab).unwrap());
    p.a.pending_add(p.ab, next).unwrap();
    let Pair { mut a, b, ab, .. } = p;
    drop(b);
    a.until("the failure", |a| a.seen.errors == [(ab, UNREACHABLE)]);
}

fn the_default_settings_notice_a_dead_peer(rig: &Rig) {
    let Pair { mut a, b, ab, .. } = rig.pair(&Config::new());
    drop(b);
    (0..2).for_each(|_| a.pass(SECOND));
    a.until("the failure", |a| a.seen.errors == [(ab, UNREACHABLE)]);
}

fn a_peer_that_never_receives_is_stalled(rig: &Rig) {
    const TIMEOUT: Duration = Duration::from_secs(10);
    rig.clock.set_pace(Pace::Frozen);
    // It sends no grant, or it has no receive buffer left.
    for (fc_window, rx_queue_len) in [(4, 128), (512, 2)] {
        let sender = config(|c| (c.stall_timeout, c.fc_window) = (Some(TIMEOUT), fc_window));
        let mut p = rig.unequal_pair(&sender, &config(|c| c.rx_queue_len = rx_queue_len));
        let idle = p.link();
        let ahead = if rx_queue_len == 2 { fill_receiver(&mut p, 2) } else { 0 };
        let (next, _) = p.a.send_until_refused(p.ab, ahead);
        p.a.pending_add(p.ab, next).unwrap();
        (0..9).for_each(|_| p.a.pass(SECOND));
        assert_eq!(p.a.status(p.ab), Ok(()));
        (0..4).for_each(|_| p.a.pass(SECOND));
        assert_eq!(p.a.seen.errors, [(p.ab, STALLED)], "{}", p.a.describe());
        assert_eq!(p.a.status(idle.ab), Ok(()));
    }
}

fn a_slow_peer_is_not_stalled(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| (c.stall_timeout, c.fc_window) = (Some(4 * SECOND), 4)));
    (0..40).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());
    for round in 1..=10 {
        p.a.pass(SECOND);
        p.b.until("a window of messages", |b| b.seen.messages.len() >= 3 * round);
        p.b.settle();
    }
    p.deliver_in_order(40);
    // Nor is one to which there is nothing to send.
    (0..8).for_each(|_| p.a.pass(SECOND));
    assert_eq!(p.a.seen.errors, []);
}

#[test]
fn a_peer_that_dies_under_steady_sending_is_found_by_the_keepalive_deadline() {
    let rig = loopback_rig();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.keepalive = Some(PERIOD)));
    assert_works(&mut p);
    let Pair { mut a, b, ab, .. } = p;
    drop(b);
    let died = a.now();
    while a.seen.errors.is_empty() {
        assert!(a.now().since(died) <= PERIOD, "{}", a.describe());
        a.send(ab, 0).unwrap();
        a.pass(Duration::from_millis(1));
    }
    assert_eq!(a.seen.errors, [(ab, UNREACHABLE)]);
}

/// Eight endpoints with two entries of `tx_cq_len`, whose probes are due again in every `progress`.
fn overrun_by_probes(rig: &Rig) -> (Pair, [Link; 7]) {
    let busy = config(|c| {
        (c.max_endpoints, c.tx_cq_len, c.tx_max_poll) = (8, 2, 1);
        c.keepalive = Some(PERIOD);
    });
    let mut p = rig.unequal_pair(&busy, &config(|c| c.max_endpoints = 8));
    let others = [(); 7].map(|()| p.link());
    (0..20).for_each(|_| step_a_period(&mut p));
    (p, others)
}

fn step_a_period(p: &mut Pair) {
    p.clock().advance(PERIOD);
    p.poll();
}

#[test]
fn probes_leave_room_for_data_however_short_their_period() {
    let (mut p, others) = overrun_by_probes(&loopback_rig());
    let (_region, key) = p.b.region(&[0; 8], Access::WRITE);
    (0..20).for_each(|number| _ = p.a.pending_add(others[0].ab, number).unwrap());
    // This one is not queued, and takes both entries.
    let mut buffer = Some(p.a.buffer(&[0; 8]));
    for _ in 0..1000 {
        if buffer.is_some() {
            _ = Operation::PutNotify.start(&mut *p.a, p.ab, key, &mut buffer);
        }
        step_a_period(&mut p);
    }
    assert_eq!(p.b.numbers_from(others[0].ba), Vec::from_iter(0..20));
    assert_eq!(p.b.numbers_from(p.ba), [1]);
}

#[test]
fn an_endpoint_that_is_always_being_probed_keeps_its_turn_among_busy_ones() {
    let (mut p, others) = overrun_by_probes(&loopback_rig());
    p.a.on_pending(|context, to, number| match context.am_short(to, ID, number, &[]) {
        Ok(()) => Resume::More,
        Err(_) => Resume::Blocked,
    });
    for link in others {
        p.a.pending_add(link.ab, 0).unwrap();
        (0..200).for_each(|_| step_a_period(&mut p));
    }
    p.b.seen.messages.clear();
    (0..1000).for_each(|_| step_a_period(&mut p));
    let shares = others.map(|link| p.b.numbers_from(link.ba).len());
    assert!(shares.iter().all(|&share| share >= 10), "{shares:?}");
}

#[test]
fn a_flush_of_the_iface_ends_while_probes_are_always_in_flight() {
    let (mut p, _) = overrun_by_probes(&loopback_rig());
    p.a.pending_add(p.ab, 0).unwrap();
    let flushed = (0..1000).any(|_| {
        step_a_period(&mut p);
        p.a.poll_flush_all()
    });
    assert!(flushed && p.a.snapshot().endpoints().any(|state| state.outstanding > 0));
    p.deliver_in_order(1);
}

#[test]
fn unanswered_probes_hold_nothing_that_other_endpoints_need() {
    let rig = loopback_rig();
    let mut p =
        rig.pair(&config(|c| (c.tx_cq_len, c.keepalive, c.timeout) = (2, Some(PERIOD), None)));
    for _ in 0..3 {
        // The other side never connects.
        let (ab, ba) = (p.a.create_endpoint().unwrap(), p.b.create_endpoint().unwrap());
        p.a.connect(ab, &p.b.address(ba).unwrap()).unwrap();
    }
    p.pass(PERIOD);
    assert_eq!(p.a.snapshot().endpoints().filter(|state| state.outstanding > 0).count(), 3);
    assert_works(&mut p);
}

#[test]
fn a_timer_fires_at_the_first_poll_after_a_spell_of_spinning() {
    let rig = loopback_rig();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.keepalive = Some(PERIOD)));
    for (round, spins) in (1..).zip([1000, 1, 255, 256, 257]) {
        (0..spins).for_each(|_| _ = p.poll());
        p.clock().advance(PERIOD);
        p.a.poll();
        assert_eq!(p.a.device().tally().work_requests, round, "after {spins} spins");
        p.settle();
    }
}

#[test]
fn slow_polls_keep_time_although_each_finds_a_message() {
    let rig = loopback_rig();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.unequal_pair(&config(|c| c.keepalive = Some(PERIOD)), &config(|_| {}));
    (0..1000).for_each(|_| _ = p.poll());
    let probes = [0, 1, 2, 3].map(|number| {
        p.b.send(p.ba, number).unwrap();
        p.clock().advance(PERIOD);
        p.a.poll();
        p.a.device().tally().work_requests
    });
    // The first passes for the answer that the spinning was waiting for.
    assert_eq!(probes, [0, 1, 2, 3]);
}

#[test]
fn a_program_that_seldom_polls_finds_a_stall_and_blames_no_peer_that_answered_meanwhile() {
    for answers in [false, true] {
        let rig = loopback_rig();
        rig.clock.set_pace(Pace::Frozen);
        let mut p = rig.pair(&config(|c| (c.stall_timeout, c.fc_window) = (Some(SECOND), 4)));
        p.a.send_until_refused(p.ab, 0);
        for poll in 0..3 {
            assert_eq!(p.a.status(p.ab), Ok(()));
            if answers && poll == 1 {
                p.b.settle();
            }
            p.clock().advance(60 * SECOND);
            p.a.poll();
        }
        assert_eq!(p.a.status(p.ab), if answers { Ok(()) } else { Err(STALLED) });
    }
}

#[test]
fn keepalive_probes_a_crowd_in_turn_and_in_small_bursts() {
    const CROWD: u64 = 2048;
    let rig = loopback_rig();
    rig.clock.set_pace(Pace::Frozen);
    let crowded =
        |keepalive| config(|c| (c.max_endpoints, c.keepalive) = (CROWD as u16, keepalive));
    let mut p = rig.unequal_pair(&crowded(Some(SECOND)), &crowded(None));
    let links = Vec::from_iter((1..CROWD).map(|_| p.link()));
    links.iter().for_each(|link| p.b.destroy_endpoint(link.ba).unwrap());
    p.b.clean_up();
    p.clock().advance(SECOND);
    let mut probes = 0;
    for period in 1..=2 {
        for _ in 0..100 {
            p.a.settle();
            let before = std::mem::replace(&mut probes, p.a.device().tally().work_requests);
            assert!(probes - before <= 64);
            p.clock().advance(SECOND / 100);
        }
        assert_eq!(probes, period * CROWD / 2);
    }
    p.until("every failure", |p| p.a.seen.errors.len() == links.len());
}
