//! A call that unwinds gives the program no handle, so it must leave nothing that needs one.

use std::pin::pin;
use std::task::{Context, Poll};

use rclink::task::SharedWorker;
use rclink_host::{allocate_for, connect_ifaces};

use crate::fuse::*;
use crate::prelude::*;

#[test]
fn a_send_that_unwinds_as_it_starts_frees_its_request() {
    for callback in [Callback::Start, Callback::Copy, Callback::Trace, Callback::Finish] {
        let mut p = Two::new(&small(Protocol::Copy));
        callback.light(0);
        assert!(survive(|| p.a.start_send(p.ab, TAG, Fused::leak(vec![1; 100]))).is_none());
        p.settle();
        assert_eq!(p.requests(), [0, 0], "{callback:?}");
    }
}

#[test]
fn a_receive_that_unwinds_as_it_starts_frees_its_request() {
    use Callback::{Copy, Finish, Start};
    for (callback, is_stored) in [(Start, false), (Start, true), (Copy, true), (Finish, true)] {
        let mut p = Two::new(&small(Protocol::Copy));
        if is_stored {
            p.a.try_send(p.ab, TAG, b"early").unwrap();
            p.settle();
        }
        callback.light(0);
        assert!(survive(|| p.b.start_receive(TAG, Fused::leak(vec![0; 100]))).is_none());
        p.b.progress();
        assert_eq!(p.requests(), [0, 0], "{callback:?}");
    }
}

#[test]
fn a_close_that_unwinds_as_it_starts_frees_its_request() {
    let mut p = Two::new(&small(Protocol::Copy));
    Callback::Trace.light(0);
    assert!(survive(|| p.a.start_close(p.ab)).is_none());
    p.a.abort(p.ab).unwrap();
    p.settle();
    assert_eq!(p.requests(), [0, 0]);
}

#[test]
fn a_datatype_whose_finish_unwinds_is_still_handed_back() {
    let mut p = Two::new(&small(Protocol::Copy));
    let receive = p.b.start_receive(TAG, Fused::leak(vec![0; 4])).unwrap();
    p.a.try_send(p.ab, TAG, b"last").unwrap();
    Callback::Finish.light(0);
    p.settle();
    assert!(has_blown());
    assert_eq!(p.b.take(receive).unwrap().unwrap().into_result().unwrap().0, b"last");
}

#[test]
fn a_zero_copy_message_whose_tracer_unwinds_frees_its_completion() {
    let [mut a, mut b] = ifaces(&small(Protocol::Copy));
    let (ab, _) = connect_ifaces(&mut a, &mut b).unwrap();
    let (free, buffer) = (a.snapshot().free_completions, allocate_for(&mut a, 100).unwrap());
    Callback::Trace.light(0);
    assert!(survive(|| a.am_zcopy(ab, ID, &[], buffer)).is_none());
    (0..100).for_each(|_| _ = a.progress(&mut ()) + b.progress(&mut ()));
    assert_eq!(a.snapshot().free_completions, free);
}

/// The worker never hears of the completion, so it cannot wait for that.
#[test]
fn a_buffer_whose_tracer_unwinds_is_not_handed_back_while_the_device_has_it() {
    let mut p = Two::new(&small(Protocol::ZeroCopy));
    let buffer = allocate_for(&mut p.a, 100).unwrap();
    let free = |worker: &crate::fuse::Worker| worker.ifaces()[0].snapshot().free_completions;
    let (when_idle, device) = (free(&p.a), p.a.ifaces()[0].device());
    device.hold_completions(true);
    device.refuse_posts(1);
    let send = p.a.start_send(p.ab, TAG, buffer).unwrap();
    Callback::Trace.light(0);
    assert!((0..1000).any(|_| survive(|| p.a.progress()).is_none()));

    p.a.cancel(send).unwrap();
    let sent = p.a.take(send).unwrap().unwrap();
    assert!(free(&p.a) < when_idle, "the device has finished");
    assert_eq!((sent.status.is_err(), sent.data.capacity()), (true, 0));
}

#[test]
fn a_future_whose_start_unwinds_in_the_driver_ends_and_is_not_started_again() {
    let Two { mut a, mut b, ab, .. } = Two::new(&small(Protocol::Short));
    let busy = Vec::from_iter(std::iter::from_fn(|| a.start_receive(TAG, plain(&[])).ok()));
    let (a, mut buffer) = (SharedWorker::new(a), plain(b"once"));
    let mut sending = pin!(a.send(ab, TAG, &mut buffer));
    let context = &mut Context::from_waker(std::task::Waker::noop());
    assert!(sending.as_mut().poll(context).is_pending());

    Callback::Trace.light(0);
    let make_room = || a.with(|a| busy.iter().for_each(|&busy| a.abandon(busy).unwrap()));
    assert!(survive(make_room).is_none());
    (0..100).for_each(|_| _ = a.progress() + b.progress());
    assert_eq!(sending.poll(context), Poll::Ready(Err(Error::Canceled)));
    assert_eq!(b.snapshot().stored_messages, 1);
}

#[test]
fn the_message_of_a_future_whose_start_unwinds_goes_to_the_next() {
    let mut p = Two::new(&small(Protocol::Messages));
    let _send = p.a.start_send(p.ab, TAG, plain(&[7; 100])).unwrap();
    p.settle();
    let b = SharedWorker::new(p.b);
    let context = &mut Context::from_waker(std::task::Waker::noop());
    Callback::Trace.light(0);
    assert!(survive(|| pin!(b.receive(TAG, &mut plain(&[0; 100]))).poll(context)).is_none());

    let mut room = plain(&[0; 100]);
    let mut receiving = pin!(b.receive(TAG, &mut room));
    assert!(receiving.as_mut().poll(context).is_pending());
}
