//! Each call of each callback unwinds in turn, under each protocol. What was lent is then left
//! alone, and every request comes back.

use rclink::{Access, Region, Wait};

use crate::fuse::{Worker, *};
use crate::prelude::*;

const LEN: usize = SEVERAL;
/// What a message holds.
const SENT: u8 = 1;
/// What the program writes to its slice once it has that back.
const PRIVATE: u8 = 0xee;

/// Runs `scenario` once for each call that it makes of each callback, and once with no unwinding.
fn sweep(protocols: &[Protocol], scenario: impl Fn(&mut Two)) {
    let mut blown = 0;
    for (&protocol, callback) in protocols.iter().flat_map(|p| Callback::ALL.map(|c| (p, c))) {
        for skip in 0..12 {
            println!("{protocol:?}: call {skip} of {callback:?}");
            let mut p = Two::new(&small(protocol));
            callback.light(skip);
            scenario(&mut p);
            let has_blown = has_blown();
            let _ = (p.a.abort(p.ab), p.b.abort(p.ba));
            p.settle();
            assert_eq!(p.requests(), [0, 0]);
            if !has_blown {
                break;
            }
            blown += 1;
        }
    }
    assert!(blown >= protocols.len(), "only {blown} callbacks unwound");
}

/// Drives the other side, whose callbacks then unwind through the blocking call too. If the call
/// is stuck, so does the hook.
fn driving(other: &mut Worker) -> impl Wait {
    let mut rounds = 0;
    (Duration::from_secs(1000), move || {
        rounds += 1;
        Callback::Idle.call();
        if rounds > 100 {
            std::panic::resume_unwind(Box::new(Callback::Idle));
        }
        other.progress();
    })
}

/// Ends one of `worker`'s requests, however far it has got, and gives its data.
fn retrieve<T: rclink::Returned>(
    p: &mut Two,
    worker: fn(&mut Two) -> &mut Worker,
    request: Request<T>,
) -> T {
    p.settle();
    survive(|| worker(p).cancel(request));
    survive(|| p.a.abort(p.ab));
    survive(|| p.b.abort(p.ba));
    p.settle();
    worker(p).take(request).unwrap().expect("the request has not ended").data
}

#[test]
fn a_slice_that_was_sent_is_read_no_more() {
    sweep(&Protocol::ALL, |p| {
        let mut bytes = vec![SENT; LEN];
        let receive = p.b.start_receive(TAG, plain(&[0; LEN])).unwrap();
        p.b.set_waker(receive, &waker()).unwrap();
        survive(|| p.a.send(p.ab, TAG, &bytes, driving(&mut p.b)));
        bytes.fill(PRIVATE);
        assert!(!retrieve(p, |p| &mut p.b, receive).contains(&PRIVATE));
    });
}

#[test]
fn a_slice_that_was_received_into_is_written_no_more() {
    sweep(&Protocol::ALL, |p| {
        let mut room = vec![0; LEN];
        let Some(Ok(send)) = survive(|| p.a.start_send(p.ab, TAG, plain(&[SENT; LEN]))) else {
            return;
        };
        survive(|| p.a.set_waker(send, &waker()));
        survive(|| p.b.receive(TAG, &mut room, driving(&mut p.a)));
        room.fill(PRIVATE);
        retrieve(p, |p| &mut p.a, send);
        assert!(room == [PRIVATE; LEN]);
    });
}

/// A late call of one would index an empty vector, or under a sanitizer use freed memory.
#[test]
fn lent_datatypes_are_called_no_more() {
    sweep(&[Protocol::Copy, Protocol::Messages], |p| {
        let (mut source, mut sink) =
            (Box::new(Fused(vec![SENT; LEN])), Box::new(Fused(vec![0; LEN])));
        let receive = p.b.start_receive(Tag(1), plain(&[0; LEN])).unwrap();
        survive(|| p.a.send_packed(p.ab, Tag(1), &mut *source, driving(&mut p.b)));
        source.0.clear();
        drop(source);
        if let Some(Ok(send)) = survive(|| p.a.start_send(p.ab, Tag(2), plain(&[SENT; LEN]))) {
            survive(|| p.b.receive_unpacked(Tag(2), &mut *sink, driving(&mut p.a)));
            sink.0.clear();
            drop(sink);
            retrieve(p, |p| &mut p.a, send);
        }
        retrieve(p, |p| &mut p.b, receive);
    });
}

#[test]
fn slices_that_were_put_and_got_are_left_alone() {
    sweep(&[Protocol::Copy, Protocol::ZeroCopy], |p| {
        let mut region = Region::new(plain(&[SENT; LEN]));
        let key = p.b.expose(&mut region, Access::READ | Access::WRITE).unwrap();
        let (mut bytes, mut room) = (vec![SENT; LEN], vec![0; LEN]);
        p.a.ifaces()[0].device().set_odds(1, delays());
        survive(|| p.a.put(p.ab, &key, 0, &bytes, driving(&mut p.b)));
        bytes.fill(PRIVATE);
        survive(|| p.a.get(p.ab, &key, 0, &mut room, driving(&mut p.b)));
        room.fill(PRIVATE);
        p.settle();
        region.read(0, &mut bytes).unwrap();
        assert!(bytes == [SENT; LEN] && room == [PRIVATE; LEN]);
    });
}

fn delays() -> Odds {
    let mut odds = Odds::NEVER;
    odds.delay = 1;
    odds
}
