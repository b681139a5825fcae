//! A worker that sleeps on its sockets is woken for all that it waits for.

use std::os::fd::BorrowedFd;

use rclink::Returned;

use super::*;
use crate::remote::target;

fn is_woken(worker: &Station) -> bool {
    worker.event_descriptors().unwrap().any(|descriptor| {
        // SAFETY: the descriptor is open for as long as the worker is borrowed.
        os::is_readable(unsafe { BorrowedFd::borrow_raw(descriptor.get()) }, Duration::ZERO)
    })
}

/// Two workers whose clock stands still, so that no timer makes up for a lost wake-up.
fn timeless() -> Duo {
    let taps = tiny();
    taps.rig.clock.set_pace(Pace::Frozen);
    taps.rig.duo(&roomy(Protocol::Copy))
}

/// Has `a` make progress only while it would be awake, until a request of its own has ended well.
/// The peer runs `before_arming` times between `a`'s poll and its arming.
#[track_caller]
fn sleep_through<T: Returned>(p: &mut Duo, request: Request<T>, before_arming: usize) {
    for _ in 0..10_000 {
        if let Some(finished) = p.a.take(request).unwrap() {
            return assert_eq!(finished.status, Ok(()));
        }
        (0..before_arming).for_each(|_| _ = p.b.poll());
        if p.a.arm().is_ok() {
            p.b.until("the sleeper to be woken", |_| is_woken(&p.a));
        }
        p.a.poll();
    }
    panic!("it is woken without end\n{}", p.describe());
}

#[test]
fn a_sleeper_is_woken_for_room() {
    for before_arming in [0, 8] {
        // The last write falls now in a poll, and now in the arming.
        for len in (100_000..140_000).step_by(5003).chain([LEN]) {
            let (mut p, bytes) = (timeless(), pattern(1, len));
            let (receive, send) = (p.b.ask(TAG, len), p.a.offer(p.ab, TAG, &bytes));
            sleep_through(&mut p, send, before_arming);
            assert_received(p.b.until_some("the message", |b| b.take(receive).unwrap()), &bytes);
        }
    }
}

#[test]
fn a_sleeper_is_left_asleep_while_its_socket_is_full() {
    let mut p = timeless();
    let send = p.a.offer(p.ab, TAG, &pattern(1, LEN));
    p.a.until("sleep", |a| a.arm().is_ok() && !is_woken(a));
    assert_eq!(p.a.is_finished(send), Ok(false));
}

#[test]
fn a_sleeper_is_woken_for_a_flush() {
    for before_arming in [0, 8] {
        let mut p = timeless();
        let (_region, key) = target(&mut p.b, LEN);
        for len in [8, LEN] {
            // One flush waits for the peer's kernel, and the other for its program.
            let _send = p.a.offer(p.ab, TAG, &pattern(1, len));
            let flush = p.a.start_flush(p.ab).unwrap();
            sleep_through(&mut p, flush, before_arming);
            let _put = p.a.start_put(p.ab, &key, 0, pattern(1, len)).unwrap();
            let flush = p.a.start_flush(p.ab).unwrap();
            sleep_through(&mut p, flush, before_arming);
        }
    }
}
