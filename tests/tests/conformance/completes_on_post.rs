//! Messages that the iface does not number, because their device completes them on post.

use crate::prelude::*;

fn shm_rig() -> Rig {
    Rig::new(backend::Shm)
}

/// A pair whose sender is in a run that has carried `count` messages.
fn in_a_run(rig: &Rig, config: &Config, count: u64) -> Pair {
    let mut p = rig.pair(config);
    (0..count).for_each(|number| p.a.send(p.ab, number).unwrap());
    assert_eq!(p.a.device().tally().completed_on_post, count - 1);
    p
}

#[test]
fn a_run_takes_one_credit_no_window_and_no_signal_and_is_counted() {
    let config = config(|c| c.fc_window = 4);
    let mut p = in_a_run(&shm_rig(), &config, 500);
    let state = p.a.state(p.ab);
    assert_eq!((state.outstanding, state.window), (1, None));
    assert_eq!((state.counters.am, state.counters.bytes_short), (500, 4000));
    assert_eq!(p.a.free().cq_credits, config.tx_cq_len as i32 - 1);
    assert_eq!(p.a.device().tally().signaled, 0);
    p.deliver_in_order(500);
    p.flush();
    assert_eq!(p.a.free().cq_credits, config.tx_cq_len as i32);
}

#[test]
fn a_flush_behind_a_run_finds_that_the_peer_has_gone() {
    let mut p = in_a_run(&shm_rig(), &config(|_| {}), 10);
    p.b.destroy_and_wait(p.ba);
    p.a.send(p.ab, 10).unwrap();
    let flush = p.a.flush(p.ab).unwrap().expect("the run is not acknowledged");
    assert_eq!(p.finish(flush).status, Err(UNREACHABLE));
}

#[test]
fn a_message_after_a_flush_needs_a_flush_of_its_own() {
    let mut p = in_a_run(&shm_rig(), &config(|_| {}), 10);
    p.flush();
    p.a.send(p.ab, 10).unwrap();
    assert_eq!(p.a.poll_flush(p.ab), Ok(false));
}

#[test]
fn a_run_passes_neither_a_pending_request_nor_a_fence() {
    let mut p = in_a_run(&shm_rig(), &config(|_| {}), 10);
    p.a.pending_add(p.ab, 10).unwrap();
    assert_eq!(p.a.send(p.ab, 11), Err(Error::TryAgain(Resource::QueuedRequests)));
    p.deliver_in_order(11);
    (11..13).for_each(|number| p.a.send(p.ab, number).unwrap());
    p.a.fence(p.ab).unwrap();
    (13..15).for_each(|number| p.a.send(p.ab, number).unwrap());
    p.a.fence_all();
    (15..17).for_each(|number| p.a.send(p.ab, number).unwrap());
    assert_eq!(p.a.device().tally().fenced, 2);
    p.deliver_in_order(17);
}

#[test]
fn the_device_pushes_back_and_a_receiver_that_takes_nothing_is_stalled() {
    let mut p = in_a_run(&shm_rig(), &config(|c| c.stall_timeout = Some(SECOND)), 10);
    let (next, error) = p.a.send_until_refused(p.ab, 10);
    assert_eq!(error, Error::TryAgain(Resource::Device));
    p.a.pending_add(p.ab, next).unwrap();
    (0..12).for_each(|_| p.a.pass(SECOND / 4));
    assert_eq!(p.a.seen.errors, [(p.ab, Error::ConnectionLost(Fault::Stalled))]);
}
