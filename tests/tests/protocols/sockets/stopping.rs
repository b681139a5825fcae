//! An operation that is stopped in the middle of a long fragment costs only itself.

use std::mem::{replace, swap};
use std::task::{Context, Waker};

use rclink::Returned;
use rclink::task::SharedWorker;
use rclink_tests::tap::Relay;

use super::*;
use crate::remote::target;

/// So many bytes of a stream end within its first long fragment.
const PART: usize = 100_003;
const POISON: u8 = 0xee;
/// A cancel, and a deadline.
const REASONS: [Error; 2] = [Error::Canceled, Error::TimedOut];

fn stop<T: Returned>(worker: &mut Station, request: Request<T>, reason: Error) {
    let now = worker.now();
    match reason {
        Error::Canceled => worker.cancel(request).unwrap(),
        _ => worker.set_deadline(request, now).unwrap(),
    }
}

/// Has `interrupt` begin to receive a message and give up. It returns what it has of its room, which is
/// then left alone while another receive gets the whole message.
fn interrupt_receive(interrupt: impl Fn(&TapRig, &mut Relay) -> Buffer) {
    // Without a budget, a rendezvous that is put back has to be sent again.
    let settings = [Protocol::Copy, Protocol::Messages, Protocol::Messages].map(roomy);
    for (mut config, has_budget) in settings.into_iter().zip([true, true, false]) {
        config.worker.memory_budget *= u64::from(has_budget);
        let (taps, bytes) = (tiny(), pattern(1, LEN));
        let mut relay = taps.relay(&config);
        relay.allowances[0] = PART;
        let send = relay.duo.a.offer(relay.duo.ab, TAG, &bytes);
        let mut room = interrupt(&taps, &mut relay);
        assert!(relay.duo.b.device().tally().bytes_in_place > 0, "it had not begun");
        room.fill(POISON);

        // Some more comes while nobody is receiving it.
        relay.pass_only(0, 10_001);
        let receive = relay.duo.b.ask(TAG, LEN);
        relay.open();
        assert_received(relay.on_b(receive), &bytes);
        assert_eq!(relay.on_a(send).status, Ok(()));
        assert!(room.iter().all(|&byte| byte == POISON));
        relay.until("all to be given back", |relay| relay.duo.a.is_idle() && relay.duo.b.is_idle());
    }
}

#[test]
fn a_receive_that_is_canceled_or_times_out_puts_its_message_back() {
    for reason in REASONS {
        interrupt_receive(|_, relay| {
            let receive = relay.duo.b.ask(TAG, LEN);
            relay.pass_only(0, PART);
            stop(&mut relay.duo.b, receive, reason);
            let stopped = relay.duo.b.until_some("the receive", |b| b.take(receive).unwrap());
            assert_eq!(stopped.status, Err(reason));
            stopped.data
        });
    }
}

/// Takes `b`'s worker out of the relay, so that it can be borrowed while the relay is driven.
fn take_b(taps: &TapRig, relay: &mut Relay) -> Worker {
    let spare = rclink_host::worker_on([taps.rig.node(&defaults()).iface], &defaults()).unwrap();
    replace(&mut relay.duo.b, spare)
}

#[test]
fn a_blocking_receive_that_times_out_puts_its_message_back() {
    interrupt_receive(|taps, relay| {
        let (mut b, mut room) = (take_b(taps, relay), plain(&vec![0; LEN]));
        let wait = (60 * SECOND, || {
            relay.poll();
            if relay.allowances[0] == 0 {
                relay.clock().advance(SECOND);
            }
        });
        assert_eq!(b.receive(TAG, &mut room, wait).map_err(Error::from), Err(Error::TimedOut));
        *relay.duo.b = b;
        room
    });
}

#[test]
fn a_receive_whose_future_is_dropped_puts_its_message_back() {
    interrupt_receive(|taps, relay| {
        let (b, mut room) = (SharedWorker::new(take_b(taps, relay)), plain(&vec![0; LEN]));
        let mut receive = Box::pin(b.receive(TAG, &mut room));
        relay.until("a part of the message", |relay| {
            assert!(receive.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            b.progress() == 0 && relay.allowances[0] == 0
        });
        drop(receive);
        b.with(|b| swap(b, &mut relay.duo.b));
        room
    });
}

/// Stops a send of `len` bytes within its first long fragment, and overwrites its data. Gives its
/// status, and the receive that had matched it.
fn interrupt_send(
    relay: &mut Relay,
    len: usize,
    reason: Error,
) -> (Result<(), Error>, Request<Buffer>) {
    let Duo { a, b, ab, .. } = &mut relay.duo;
    let (receive, send) = (b.ask(TAG, len), a.offer(*ab, TAG, &pattern(1, len)));
    relay.pass_only(0, PART);
    assert_eq!(relay.duo.a.is_finished(send), Ok(false));
    stop(&mut relay.duo.a, send, reason);
    let mut stopped = relay.duo.a.until_some("the send", |a| a.take(send).unwrap());
    stopped.data.fill(POISON);
    relay.open();
    (stopped.status, receive)
}

#[test]
fn a_send_that_is_stopped_is_not_received_and_the_next_arrives_whole() {
    // It has more fragments than one step posts.
    const LONGER: usize = 1_000_000;
    for (protocol, reason) in STREAMED.into_iter().flat_map(|p| REASONS.map(|reason| (p, reason))) {
        let mut relay = tiny().relay(&roomy(protocol));
        let (status, receive) = interrupt_send(&mut relay, LONGER, reason);
        assert_eq!(status, Err(reason));
        let next = relay.duo.a.offer(relay.duo.ab, TAG, &pattern(2, LONGER));
        assert_received(relay.on_b(receive), &pattern(2, LONGER));
        assert_eq!(relay.on_a(next).status, Ok(()));
    }
}

#[test]
fn a_send_that_is_stopped_in_its_last_fragment_succeeds_and_arrives_whole() {
    const ONE_FRAGMENT: usize = 250_000;
    for (protocol, reason) in STREAMED.into_iter().flat_map(|p| REASONS.map(|reason| (p, reason))) {
        let mut relay = tiny().relay(&roomy(protocol));
        let (status, receive) = interrupt_send(&mut relay, ONE_FRAGMENT, reason);
        assert_eq!(status, Ok(()));
        assert_received(relay.on_b(receive), &pattern(1, ONE_FRAGMENT));
    }
}

#[test]
fn a_get_that_is_stopped_is_written_to_no_more() {
    for reason in REASONS {
        let (mut relay, bytes) = (tiny().relay(&roomy(Protocol::Copy)), pattern(3, LEN));
        let (mut region, key) = target(&mut relay.duo.b, LEN);
        region.write(0, &bytes).unwrap();
        let start = |p: &mut Duo| p.a.start_get(p.ab, &key, 0, vec![0; LEN]).unwrap();
        let get = start(&mut relay.duo);
        relay.pass_only(1, PART);
        stop(&mut relay.duo.a, get, reason);
        let mut stopped = relay.duo.a.until_some("the get", |a| a.take(get).unwrap());
        assert!(stopped.status == Err(reason) && stopped.data[..PART / 2] == bytes[..PART / 2]);
        stopped.data.fill(POISON);

        let next = start(&mut relay.duo);
        relay.open();
        assert!(relay.on_a(next).into_result().unwrap() == bytes);
        assert!(stopped.data.iter().all(|&byte| byte == POISON));
    }
}

#[test]
fn a_region_that_is_revoked_is_written_to_no_more() {
    let mut relay = tiny().relay(&roomy(Protocol::Copy));
    let (mut region, key) = target(&mut relay.duo.b, LEN);
    let put = relay.duo.a.start_put(relay.duo.ab, &key, 0, vec![1; LEN]).unwrap();
    relay.pass_only(0, PART);
    relay.duo.b.revoke(&mut region).unwrap();
    let when_revoked = contents(&region);
    assert_eq!((when_revoked[PART / 2], when_revoked[PART]), (1, 0));

    let flush = relay.duo.a.start_flush(relay.duo.ab).unwrap();
    relay.open();
    let statuses = [relay.on_a(put).status, relay.on_a(flush).status];
    assert_eq!(statuses, [Ok(()), Err(Invalid::AccessDenied.into())]);
    assert!(contents(&region) == when_revoked);
}
