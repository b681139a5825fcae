//! A scope lends slices to several requests, and nothing touches them once it is over.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rclink::{Access, AtomicMode};

use crate::prelude::*;

on_every_backend!(
    a_scope_sees_all_its_requests_through,
    a_scope_reports_a_request_that_failed_unless_that_was_waited_for,
    a_scope_that_is_cut_short_lets_go_of_its_slices_and_loses_nothing,
);

without_rma!(
    a_scope_sees_all_its_requests_through,
    a_scope_reports_a_request_that_failed_unless_that_was_waited_for,
    a_scope_that_is_cut_short_lets_go_of_its_slices_and_loses_nothing,
);

fn a_scope_sees_all_its_requests_through(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, count) = (protocol.duo(rig), protocol.typical_len() / 8);
        let (_region, key) = p.b.region(&2.5_f64.to_ne_bytes(), AtomicMode::Device, Access::all());
        let mut row = Vec::from_iter((0..2 * count).map(|index| index as f64));
        let (mut fetched, theirs) = ([0.0_f64], (-1.0_f64).to_ne_bytes().repeat(count));
        let (from_b, to_b) = (p.b.offer(p.ba, TAG, &theirs), p.b.ask(TAG, 8 * count));

        let (own, ghosts) = row.split_at_mut(count);
        let ended = p.a.scope(driving(&mut p.b), |scope| {
            scope.start_receive(TAG, ghosts)?;
            scope.start_send(p.ab, TAG, own)?;
            scope.start_get(p.ab, &key, 0, &mut fetched)
        });
        ended.unwrap();
        assert!(row[count..].iter().all(|&ghost| ghost == -1.0) && fetched == [2.5]);
        let sent = Vec::from_iter(row[..count].iter().flat_map(|item| item.to_ne_bytes()));
        assert_received(p.on_b(to_b), &sent);
        assert_eq!(p.on_b(from_b).status, Ok(()));
        p.until("all to be given back", |p| p.a.is_idle());
    }
}

fn a_scope_reports_a_request_that_failed_unless_that_was_waited_for(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    (0..2).for_each(|_| p.retry(|p| p.b.try_send(p.ba, TAG, b"too long")));
    p.until("both messages", |p| p.a.stored() == 2);
    let mut room = [0_u8; 3];
    let ignored = p.a.scope(SECOND, |scope| scope.start_receive(TAG, &mut room).map(drop));
    assert_eq!((ignored, &room), (Err(Error::Truncated), b"too"));
    let seen = p.a.scope(SECOND, |scope| {
        let receive = scope.start_receive(TAG, &mut room)?;
        Ok(scope.wait(receive, SECOND)?.status)
    });
    assert_eq!(seen, Ok(Err(Error::Truncated)));
    p.until_idle();
}

fn a_scope_that_is_cut_short_lets_go_of_its_slices_and_loses_nothing(rig: &Rig) {
    for (protocol, way) in
        rig.protocols(Protocol::RENDEZVOUS).flat_map(|p| [(p, 0), (p, 1), (p, 2)])
    {
        let mut p = protocol.duo(rig);
        let (mut outgoing, mut unmatched) = (vec![1_u8; LARGE], vec![0_u8; LARGE]);
        let wait = (SECOND, || rig.clock.advance(SECOND / 8));
        let ended = catch_unwind(AssertUnwindSafe(|| {
            p.a.scope(wait, |scope| {
                scope.start_send(p.ab, TAG, &outgoing)?;
                scope.start_receive(TAG, &mut unmatched)?;
                match way {
                    0 => Ok(()),
                    1 => Err(Error::Unsupported),
                    _ => resume_unwind(Box::new(())),
                }
            })
        }));
        let expected = [Some(Err(Error::TimedOut)), Some(Err(Error::Unsupported)), None];
        assert_eq!(ended.ok(), expected[way]);

        outgoing.fill(0xee);
        let (late, receive) = (p.b.offer(p.ba, TAG, &[2; LARGE]), p.b.ask(TAG, LARGE));
        let (next, answer) = (p.a.offer(p.ab, TAG, &[3; LARGE]), p.a.ask(TAG, LARGE));
        assert_received(p.on_b(receive), &[3; LARGE]);
        assert_received(p.on_a(answer), &[2; LARGE]);
        assert_eq!([p.on_a(next).status, p.on_b(late).status], [Ok(()); 2]);
        assert!(!unmatched.contains(&2));
        p.until_idle();
    }
}
