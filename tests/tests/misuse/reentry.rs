//! Callbacks that use what called them.

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Waker;

use rclink::task::SharedWorker;
use rclink::transport::{Completion, Handler, Message};
use rclink::{Access, Region};

use crate::fuse::{Two, small};
use crate::prelude::*;

on_every_backend!(
    a_handler_cannot_use_a_device_that_is_closing,
    a_message_stays_in_place_whatever_its_handler_does,
);

/// Tries to set things up when an operation ends, and records which attempts succeeded.
struct Latecomer(Vec<[bool; 3]>);

impl Handler<Iface> for Latecomer {
    fn on_message(&mut self, _: &mut Context<'_>, _: Message<'_>) {}

    fn on_completion(&mut self, context: &mut Context<'_>, _: Completion) {
        self.0.push([
            context.create_endpoint().is_ok(),
            context.register(&mut plain(&[0; 8])).is_ok(),
            context.expose(&mut Region::new(plain(&[0; 8])), Access::WRITE).is_ok(),
        ]);
    }
}

/// The device is not closed a second time, so nothing would end such an access.
fn a_handler_cannot_use_a_device_that_is_closing(rig: &Rig) {
    for is_stuck in [false, true] {
        let mut p = rig.pair(&config(|_| {}));
        let buffer = p.a.buffer(&[0; 8]);
        let _sent = p.a.am_zcopy(p.ab, ID, &[], buffer).unwrap();
        p.a.device().refuse_teardown(is_stuck);
        let mut latecomer = Latecomer(vec![]);
        assert_eq!(p.a.iface.close(&mut latecomer).is_err(), is_stuck);
        assert_eq!(latecomer.0, [[false; 3]]);
    }
}

fn a_message_stays_in_place_whatever_its_handler_does(rig: &Rig) {
    let Pair { mut a, mut b, ab, .. } = rig.pair(&config(|config| config.rx_queue_len = 4));
    let (mut next, mut handled) = (1, 0);
    a.send(ab, 0).unwrap();
    while handled == 0 {
        a.poll();
        b.iface.progress(&mut |context: &mut Context<'_>, message: Message<'_>| {
            let before = message.payload.to_vec();
            let kept = context.keep(&message).unwrap();
            context.release(kept).unwrap();
            // The sender fills all the room that there is, and the endpoint goes.
            for _ in 0..100 {
                next += u64::from(a.send(ab, next).is_ok());
                a.poll();
            }
            let _ = context.destroy_endpoint(message.source);
            a.poll();
            assert_eq!(message.payload, before);
            handled += 1;
        });
    }
    assert!(next > 1);
}

#[test]
fn a_shared_worker_that_is_used_under_its_own_lock_panics_and_goes_on() {
    let Two { mut a, b, ab, .. } = Two::new(&small(Protocol::Copy));
    let (b, mut room) = (SharedWorker::new(b), plain(&[0; 5]));
    let context = &mut std::task::Context::from_waker(Waker::noop());
    let mut receiving = pin!(b.receive(TAG, &mut room));
    assert!(receiving.as_mut().poll(context).is_pending());
    assert!(catch_unwind(AssertUnwindSafe(|| b.with(|_| b.progress()))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| b.inspect(|_| b.with(|_| ())))).is_err());

    a.try_send(ab, TAG, b"after").unwrap();
    (0..100).for_each(|_| _ = a.progress() + b.progress());
    assert!(receiving.poll(context).map(|received| received.unwrap().len) == 5.into());
}

#[test]
fn a_worker_can_move_away_from_the_futures_that_were_forgotten_in_its_queues() {
    let Two { mut a, b, ab, .. } = Two::new(&small(Protocol::Copy));
    let b = Box::new(SharedWorker::new(b));
    {
        let mut room = plain(&[0; 4]);
        let mut receiving = Box::pin(b.receive(TAG, &mut room));
        let context = &mut std::task::Context::from_waker(Waker::noop());
        assert!(receiving.as_mut().poll(context).is_pending());
        forget(receiving);
    }
    let moved = std::thread::spawn(move || {
        let b = *b;
        a.try_send(ab, TAG, b"gone").unwrap();
        (0..100).for_each(|_| _ = a.progress() + b.progress());
        b.into_inner().snapshot().stored_messages
    });
    assert_eq!(moved.join().unwrap(), 1);
}
