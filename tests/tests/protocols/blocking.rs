//! Nothing touches a slice once its blocking call has timed out or unwound.

use std::panic::{self, AssertUnwindSafe};

use rclink::{Access, AtomicMode, Wait};

use crate::prelude::*;

on_every_backend!(
    a_receive_that_times_out_leaves_its_slice_and_the_next_message_alone,
    a_send_that_times_out_is_withdrawn,
    a_wait_that_times_out_leaves_its_request_running,
    a_matched_receive_that_is_cut_short_is_written_to_no_more,
    a_send_that_is_cut_short_is_read_no_more,
    a_get_that_is_cut_short_is_written_to_no_more,
    a_blocking_call_waits_for_a_free_request,
);

without_rma!(a_get_that_is_cut_short_is_written_to_no_more,);

const POISON: u8 = 0xee;

/// A wait of a second, in which time flies and the peer does nothing. It may unwind instead.
fn hasty(rig: &Rig, unwinds: bool) -> impl Wait {
    let (clock, mut rounds) = (rig.clock, 0);
    (SECOND, move || {
        rounds += 1;
        assert!(rounds < 1_000_000, "the call never gave up");
        clock.advance(Duration::from_millis(5));
        if unwinds {
            panic::resume_unwind(Box::new(()));
        }
    })
}

/// Checks that `call` ends in the way that [`hasty`] has it.
#[track_caller]
fn cut_short(unwinds: bool, call: impl FnOnce() -> Result<(), Error>) {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => assert_eq!((result, unwinds), (Err(Error::TimedOut), false)),
        Err(cause) => assert!(unwinds && cause.is::<()>()),
    }
}

fn a_receive_that_times_out_leaves_its_slice_and_the_next_message_alone(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for unwinds in [false, true] {
        let mut room = [0; 8];
        cut_short(unwinds, || Ok(p.b.receive(TAG, &mut room, hasty(rig, unwinds)).map(drop)?));
        transfer(&mut p, TAG, 8, false);
        assert_eq!(room, [0; 8]);
    }
    p.until_idle();
}

fn a_send_that_times_out_is_withdrawn(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let mut p = protocol.duo(rig);
        let bytes = pattern(0, protocol.typical_len());
        let sent = {
            let mut others = driving(&mut p.b);
            let wait = (Duration::from_millis(2), || others.idle());
            p.a.send(p.ab, Label::synchronous(TAG), &bytes, wait)
        };
        assert_eq!(sent, Err(Error::TimedOut));
        p.drain();
        assert_eq!(p.b.probe(TAG), None);
        assert_works(&mut p);
    }
}

fn a_wait_that_times_out_leaves_its_request_running(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let receive = p.b.ask(TAG, 4);
    cut_short(false, || p.b.wait(receive, hasty(rig, false)).map(drop));
    p.a.try_send(p.ab, TAG, b"late").unwrap();
    assert_received(p.b.wait(receive, driving(&mut p.a)).unwrap(), b"late");
}

fn a_matched_receive_that_is_cut_short_is_written_to_no_more(rig: &Rig) {
    for (protocol, unwinds) in
        rig.protocols([Protocol::Put, Protocol::Messages]).flat_map(|p| [(p, false), (p, true)])
    {
        let (mut p, mut room) = (protocol.duo(rig), vec![0; LARGE]);
        let send = p.a.offer(p.ab, TAG, &[POISON; LARGE]);
        p.until_stored(1);
        cut_short(unwinds, || Ok(p.b.receive(TAG, &mut room, hasty(rig, unwinds)).map(drop)?));
        assert_eq!(p.b.status(p.ba), Ok(()));

        // Only now does the sender see the RTR. The next receive gets the whole message.
        p.settle();
        let receive = p.b.ask(TAG, LARGE);
        assert_received(p.on_b(receive), &[POISON; LARGE]);
        assert_eq!(p.on_a(send).status, Ok(()));
        assert!(!room.contains(&POISON));
        assert_works(&mut p);
    }
}

fn a_send_that_is_cut_short_is_read_no_more(rig: &Rig) {
    for (protocol, unwinds) in
        rig.protocols(Protocol::RENDEZVOUS).flat_map(|p| [(p, false), (p, true)])
    {
        let (mut p, mut bytes) = (protocol.duo(rig), vec![1; LARGE]);
        cut_short(unwinds, || p.a.send(p.ab, TAG, &bytes, hasty(rig, unwinds)));
        assert_eq!(p.a.status(p.ab), Ok(()));
        bytes.fill(POISON);

        let receive = p.b.ask(Filter::from_peer(p.ba, TAG), LARGE);
        p.settle();
        let next = p.a.offer(p.ab, TAG, &[2; LARGE]);
        assert_received(p.on_b(receive), &[2; LARGE]);
        assert_eq!(p.on_a(next).status, Ok(()));
        assert_works(&mut p);
    }
}

fn a_get_that_is_cut_short_is_written_to_no_more(rig: &Rig) {
    for (protocol, unwinds) in
        [Protocol::Copy, Protocol::ZeroCopy].into_iter().flat_map(|p| [(p, false), (p, true)])
    {
        let (mut p, mut room) = (protocol.duo(rig), vec![0; LARGE]);
        let (_region, key) = p.b.region(&[POISON; LARGE], AtomicMode::Device, Access::READ);
        p.a.device().hold_completions(true);
        cut_short(unwinds, || p.a.get(p.ab, &key, 0, &mut room, hasty(rig, unwinds)));
        room.fill(0);
        p.a.device().hold_completions(false);
        p.until("all to be given back", |p| p.a.is_idle());
        p.settle();
        assert!(!room.contains(&POISON));
    }
}

fn a_blocking_call_waits_for_a_free_request(rig: &Rig) {
    let mut p = rig.duo(&worker_config(|config| config.worker.max_requests = 2));
    let busy = p.a.offer(p.ab, Label::synchronous(Tag(1)), &[]);
    p.a.abandon(busy).unwrap();
    let sent = p.a.send(p.ab, TAG, &[1; LARGE], hasty(rig, false));
    assert_eq!(sent, Err(Error::LimitReached(Resource::Requests)));

    let (first, second) = (p.b.ask(Tag(1), 0), p.b.ask(TAG, LARGE));
    p.a.send(p.ab, TAG, &[2; LARGE], driving(&mut p.b)).unwrap();
    assert_received(p.on_b(first), &[]);
    assert_received(p.on_b(second), &[2; LARGE]);
}
