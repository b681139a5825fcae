//! The window of active messages, and the grants that reopen it.

use crate::prelude::*;

on_every_backend!(
    a_full_window_refuses_messages_until_a_grant_comes,
    with_flow_control_off_no_window_limits_messages_or_flushes,
    one_soft_request_brings_one_grant_on_a_reply,
    a_grant_that_cannot_go_yet_keeps_the_sender_blocked_until_it_does,
    a_grant_passes_the_receivers_own_queued_messages,
    an_owed_grant_goes_with_its_endpoint,
    a_purge_gives_the_users_requests_and_leaves_an_owed_grant,
    peers_with_different_windows_or_none_work_together,
    two_sides_that_queue_everything_before_polling_do_not_deadlock,
    #[not_on_tcp = "the device has no puts, gets or atomics"]
    {
        a_full_window_does_not_hold_up_puts_gets_or_atomics,
    }
);

const NO_WINDOW: Error = Error::TryAgain(Resource::Window);

/// A soft request goes when four messages are left, and a hard one at two.
fn window_of_8(rig: &Rig) -> Pair {
    rig.clock.set_pace(Pace::Frozen);
    rig.pair(&config(|c| c.fc_window = 8))
}

/// `a` has used its window, and `b` owes it a grant that `b`'s device will not take.
fn owing_a_grant(rig: &Rig) -> Pair {
    let mut p = window_of_8(rig);
    p.b.device().block_posts(true);
    assert_eq!(p.a.send_until_refused(p.ab, 0), (8, NO_WINDOW));
    p.deliver_in_order(8);
    p.settle();
    assert!(p.b.state(p.ba).has_pending_control);
    p
}

fn a_full_window_refuses_messages_until_a_grant_comes(rig: &Rig) {
    rig.account_for_messages();
    let mut p = window_of_8(rig);
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let messages = Operation::messages_of(&p.a);
    for round in 1..=3 {
        assert_eq!(p.a.send_until_refused(p.ab, 8 * (round - 1)), (8 * round, NO_WINDOW));
        p.a.settle();
        assert_refused(&mut p.a, messages, p.ab, key, NO_WINDOW);
        p.until("the grant", |p| p.a.window(p.ab) > 0);
        p.deliver_in_order(8 * round);
        let (sender, receiver) = (p.a.counters(p.ab), p.b.counters(p.ba));
        let steps =
            [sender.fc_tx_hard_request, receiver.fc_rx_hard_request, receiver.fc_tx_pure_grant];
        assert_eq!((steps, sender.fc_rx_pure_grant), ([round; 3], round));
    }
    assert_eq!(p.a.seen.messages, [], "a grant reached a handler");
}

fn a_full_window_does_not_hold_up_puts_gets_or_atomics(rig: &Rig) {
    rig.account_for_messages();
    let mut p = window_of_8(rig);
    // On shared memory, only the device's own takes atomics with no help from its program.
    let mut region = rclink::Region::new(rclink_host::allocate_for(&mut *p.b, 8).unwrap());
    let key = p.b.expose(&mut region, Access::all()).unwrap();
    p.a.send_until_refused(p.ab, 0);
    for operation in Operation::ALL.iter().filter(|op| !Operation::MESSAGES.contains(op)) {
        operation.post(&mut p.a, p.ab, key);
    }
    p.a.until("the flush", |a| a.poll_flush(p.ab).unwrap());
}

fn with_flow_control_off_no_window_limits_messages_or_flushes(rig: &Rig) {
    let mut p = rig.pair(&config(|c| (c.fc_enable, c.fc_window) = (false, 8)));
    for number in 0..40 {
        p.a.send(p.ab, number).unwrap();
        if number % 8 == 7 {
            let flush = p.a.flush(p.ab).unwrap().unwrap();
            assert_eq!(p.a.until_some("the flush", |a| a.try_finish(flush)).status, Ok(()));
        }
    }
    p.deliver_in_order(40);
    assert_eq!(p.b.device().tally().work_requests, 0, "a grant was asked for");
}

fn one_soft_request_brings_one_grant_on_a_reply(rig: &Rig) {
    rig.account_for_messages();
    let mut p = window_of_8(rig);
    (0..4).for_each(|number| p.a.send(p.ab, number).unwrap());
    assert_eq!(p.a.counters(p.ab).fc_tx_soft_request, 0);
    p.a.send(p.ab, 4).unwrap();
    p.deliver_in_order(5);
    p.settle();
    assert_eq!(
        (p.a.counters(p.ab).fc_tx_soft_request, p.b.counters(p.ba).fc_rx_soft_request),
        (1, 1)
    );
    assert_eq!((p.a.window(p.ab), p.b.device().tally().work_requests), (3, 0));

    // A reply that is refused must leave the grant for the next.
    p.b.device().refuse_posts(1);
    assert!(p.b.send(p.ba, 0).is_err());
    (0..3).for_each(|number| p.b.send(p.ba, number).unwrap());
    p.until("the replies", |p| p.a.seen.messages.len() == 3);
    assert_eq!((p.b.counters(p.ba).fc_tx_grant, p.a.counters(p.ab).fc_rx_grant), (1, 1));
    assert_eq!((p.a.window(p.ab), p.b.device().tally().work_requests), (8, 3));
}

fn a_grant_that_cannot_go_yet_keeps_the_sender_blocked_until_it_does(rig: &Rig) {
    rig.account_for_messages();
    let mut p = owing_a_grant(rig);
    assert_eq!(p.a.send(p.ab, 8), Err(NO_WINDOW));
    p.b.device().block_posts(false);
    p.retry(|p| p.a.send(p.ab, 8));
    p.deliver_in_order(9);

    // The same, where the receiver's reserved work is taken by a check.
    let mut p = window_of_8(rig);
    p.b.device().hold_completions(true);
    p.b.check(p.ba).unwrap();
    p.a.send_until_refused(p.ab, 0);
    p.deliver_in_order(8);
    p.b.device().hold_completions(false);
    p.retry(|p| p.a.send(p.ab, 8));
}

/// In UCX a grant needs a slot of the send queue. Here it has one of its own.
fn a_grant_passes_the_receivers_own_queued_messages(rig: &Rig) {
    rig.account_for_messages();
    let mut p = rig.pair(&config(|c| (c.fc_window, c.tx_queue_len) = (8, 4)));
    p.b.device().hold_completions(true);
    assert_eq!(p.b.send_until_refused(p.ba, 0), (4, Error::TryAgain(Resource::SendQueue)));
    p.b.pending_add(p.ba, 4).unwrap();
    (0..12).for_each(|number| p.retry(|p| p.a.send(p.ab, number)));
    p.deliver_in_order(12);
    assert_eq!(p.a.numbers(), [0, 1, 2, 3]);
}

fn an_owed_grant_goes_with_its_endpoint(rig: &Rig) {
    rig.account_for_messages();
    let mut p = owing_a_grant(rig);
    assert!(p.b.state(p.ba).has_pending_control);
    rig.clock.resume();
    p.b.destroy_and_wait(p.ba);
    p.b.device().block_posts(false);
    let before = p.b.device().tally();
    p.b.settle();
    assert_eq!(p.b.device().tally(), before);
    assert!(!p.b.snapshot().arbiter_scheduled);
    assert_eq!(p.b.free(), rig.node(&config(|_| {})).free());
}

fn a_purge_gives_the_users_requests_and_leaves_an_owed_grant(rig: &Rig) {
    rig.account_for_messages();
    let mut p = owing_a_grant(rig);
    (0..5).for_each(|number| _ = p.b.pending_add(p.ba, number).unwrap());
    p.settle();
    assert_eq!(p.b.purge(p.ba), [0, 1, 2, 3, 4]);
    p.b.device().block_posts(false);
    p.retry(|p| p.a.send(p.ab, 8));
    assert_eq!(p.a.seen.messages, []);
}

fn exchange(p: &mut Pair, count: u64) {
    for (node, to) in [(&mut p.a, p.ab), (&mut p.b, p.ba)] {
        (0..count).for_each(|number| _ = node.pending_add(to, number).unwrap());
    }
    p.deliver_in_order(count);
    p.until("the messages back", |p| p.a.seen.messages.len() as u64 == count);
    assert_eq!(p.a.numbers(), Vec::from_iter(0..count));
}

fn peers_with_different_windows_or_none_work_together(rig: &Rig) {
    let others = [config(|c| c.fc_window = 50), config(|c| c.fc_enable = false)];
    for other in others {
        exchange(&mut rig.unequal_pair(&config(|c| c.fc_window = 3), &other), 100);
    }
}

fn two_sides_that_queue_everything_before_polling_do_not_deadlock(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let config = config(|c| (c.fc_window, c.tx_queue_len, c.max_pending) = (2, 2, 2000));
    exchange(&mut rig.pair(&config), 1000);
}
