//! A handler or a closure that panics leaves the iface working.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rclink::transport::Interest;

use crate::prelude::*;

on_every_backend!(
    operations_behind_a_completion_handler_that_unwinds_still_end,
    a_pending_request_that_unwinds_stays_first_and_can_be_purged,
    a_pending_request_that_destroys_its_endpoint_and_unwinds_is_gone,
    a_message_handler_that_unwinds_leaves_a_sleeper_its_buffers,
    fills_that_unwind_send_nothing_and_leak_nothing,
);

/// Unwinds, and prints nothing.
fn unwind() -> ! {
    resume_unwind(Box::new(()))
}

fn unwinds<R>(action: impl FnOnce() -> R) -> bool {
    catch_unwind(AssertUnwindSafe(action)).is_err()
}

/// Makes progress until a handler unwinds.
fn until_unwound(p: &mut Pair) {
    let started = std::time::Instant::now();
    while !unwinds(|| p.poll()) {
        assert!(started.elapsed() < 60 * SECOND, "no handler unwound\n{}", p.describe());
    }
}

fn operations_behind_a_completion_handler_that_unwinds_still_end(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let free = p.a.free();
    send_copy(&mut *p.a, p.ab, 0).unwrap();
    // One completion of the device ends both.
    let flushes = [(); 2].map(|()| p.a.flush(p.ab).unwrap().unwrap());
    p.a.on_completion(|_, _| unwind());
    until_unwound(&mut p);

    p.a.on_completion(|_, _| {});
    for flush in flushes {
        assert_eq!(p.finish(flush).status, Ok(()));
    }
    assert_eq!(p.a.seen.completions, flushes);
    assert_eq!(p.a.free(), free);
}

fn a_pending_request_that_unwinds_stays_first_and_can_be_purged(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    p.a.pending_add(p.ab, 5).unwrap();
    p.a.on_pending(|_, _, _| unwind());
    until_unwound(&mut p);

    assert_eq!(p.a.send(p.ab, 6), Err(Error::TryAgain(Resource::QueuedRequests)));
    assert_eq!(p.a.arm(Interest::SEND), Err(Error::TryAgain(Resource::Events)));
    assert_eq!(p.a.purge(p.ab), [5]);
    assert_works(&mut p);
}

fn a_pending_request_that_destroys_its_endpoint_and_unwinds_is_gone(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    p.a.pending_add(p.ab, 5).unwrap();
    p.a.on_pending(|context, endpoint, _| {
        context.destroy_endpoint(endpoint).unwrap();
        unwind()
    });
    until_unwound(&mut p);

    assert_eq!(p.a.free().pending_requests, 0);
    reconnect(&mut p);
    assert_works(&mut p);
}

fn a_message_handler_that_unwinds_leaves_a_sleeper_its_buffers(rig: &Rig) {
    let mut p = rig.pair(&config(|config| (config.rx_queue_len, config.fc_enable) = (1, false)));
    p.a.send(p.ab, 0).unwrap();
    p.b.on_message(|_, _| unwind());
    until_unwound(&mut p);

    p.b.arm(Interest::RECEIVE).unwrap();
    assert_eq!(p.b.snapshot().posted_receives, usize::from(!p.b.receives_in_place()));
    p.b.on_message(|_, _| {});
    assert_works(&mut p);
}

/// On loopback alone, because it counts fence flags, and Soft-RoCE is not given any.
#[test]
fn an_iface_fence_outlasts_a_fill_that_unwinds() {
    let rig = loopback_rig();
    let mut p = rig.pair(&config(|_| {}));
    // A message opens the fast path for the next.
    p.a.send(p.ab, 0).unwrap();
    p.a.fence_all();
    assert!(unwinds(|| p.a.am_bcopy(p.ab, ID, 8, |_| unwind())));

    p.a.send(p.ab, 1).unwrap();
    assert_eq!(p.a.device().tally().fenced, 1);
    p.deliver_in_order(2);
}

fn fills_that_unwind_send_nothing_and_leak_nothing(rig: &Rig) {
    let mut p = rig.pair(&config(|config| config.fc_window = 16));
    let free = p.a.free();
    for number in 0..200 {
        for len in [8, 1000] {
            p.until("a fill to run", |p| unwinds(|| p.a.am_bcopy(p.ab, ID, len, |_| unwind())));
        }
        p.retry(|p| p.a.send(p.ab, number));
    }
    p.deliver_in_order(200);
    p.flush();
    assert_eq!(p.a.free(), free);
}
