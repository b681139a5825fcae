//! A timeout costs its own operation alone, whatever the peer is doing.

use rclink::Clock;

use crate::prelude::*;

on_every_backend!(
    a_receiver_that_polls_with_timeouts_gets_all_that_a_computing_sender_has_started,
    a_send_to_a_computing_peer_times_out_and_is_never_received,
    a_put_or_a_get_to_a_computing_peer_leaves_the_connection_alive,
    a_sender_that_cancels_and_computes_does_not_blame_its_peer,
    a_deadline_fires_at_the_first_poll_after_it_is_due,
    a_receive_that_would_truncate_and_is_stopped_loses_nothing,
);

without_rma!(a_put_or_a_get_to_a_computing_peer_leaves_the_connection_alive,);

const TIMEOUT: Duration = Duration::from_millis(100);

/// A wait during which only the clock moves.
fn alone(rig: &Rig) -> impl rclink::Wait {
    (TIMEOUT, || rig.clock.advance(TIMEOUT / 20))
}

/// Each rendezvous scheme, with a budget and without.
fn duos(rig: &Rig) -> impl Iterator<Item = Duo> {
    let budgets = |protocol| [0, 1 << 20].map(|budget| (protocol, budget));
    Protocol::RENDEZVOUS.into_iter().flat_map(budgets).map(|(protocol, budget)| {
        println!("{protocol:?}, with a budget of {budget}");
        let mut config = protocol.config();
        config.worker.memory_budget = budget;
        let mut p = rig.duo(&config);
        assert_works(&mut p);
        p
    })
}

fn a_receiver_that_polls_with_timeouts_gets_all_that_a_computing_sender_has_started(rig: &Rig) {
    for mut p in duos(rig) {
        let sends = [0, 1, 2].map(|seed| p.a.offer(p.ab, TAG, &pattern(seed, LARGE)));
        p.until_stored(3);
        let (mut room, mut received) = (vec![0; LARGE], Vec::new());
        for _ in 0..30 {
            match p.b.receive(TAG, &mut room, alone(rig)) {
                Ok(_) => received.push(room.clone()),
                Err(failure) => assert_eq!(failure.error, Error::TimedOut),
            }
        }
        while received.len() < 3 {
            p.b.receive(TAG, &mut room, driving(&mut p.a)).unwrap();
            received.push(room.clone());
        }
        assert!(received == [0, 1, 2].map(|seed| pattern(seed, LARGE)));
        assert_eq!(sends.map(|send| p.on_a(send).status), [Ok(()); 3]);
        assert_works(&mut p);
    }
}

fn a_send_to_a_computing_peer_times_out_and_is_never_received(rig: &Rig) {
    for mut p in duos(rig) {
        let start = p.a.now();
        assert_eq!(p.a.send(p.ab, TAG, &[1; LARGE], alone(rig)), Err(Error::TimedOut));
        assert!(p.a.now().since(start) < defaults().worker.cancel_timeout);
        p.drain();
        assert_works(&mut p);
    }
}

fn a_put_or_a_get_to_a_computing_peer_leaves_the_connection_alive(rig: &Rig) {
    let mut p = rig.duo(&Protocol::ZeroCopy.config());
    assert_works(&mut p);
    let (mut region, key) =
        p.b.region(&[0; LARGE], rclink::AtomicMode::Device, rclink::Access::all());
    let put = p.a.put(p.ab, &key, 0, &[1; LARGE], alone(rig));
    let got = p.a.get(p.ab, &key, 0, &mut [0; LARGE], alone(rig));
    assert!(
        [put, got].iter().all(|end| matches!(end, Ok(()) | Err(Error::TimedOut))),
        "{put:?}, {got:?}"
    );
    p.drain();
    p.b.revoke(&mut region).unwrap();
    assert_works(&mut p);
}

fn a_sender_that_cancels_and_computes_does_not_blame_its_peer(rig: &Rig) {
    for mut p in duos(rig) {
        let send = p.a.offer(p.ab, TAG, &[1; LARGE]);
        p.until_stored(1);
        p.a.cancel(send).unwrap();
        rig.clock.advance(2 * defaults().worker.cancel_timeout);
        assert_eq!(p.on_a(send).status, Err(Error::Canceled));
        p.until_stored(0);
        assert_works(&mut p);
    }
}

fn a_deadline_fires_at_the_first_poll_after_it_is_due(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    assert_works(&mut p);
    let receive = p.b.ask(TAG, 8);
    p.b.set_deadline(receive, rig.clock.now() + 60 * SECOND).unwrap();
    p.settle();
    rig.clock.advance(60 * SECOND);
    p.b.progress();
    assert_eq!(p.b.take(receive).unwrap().unwrap().status, Err(Error::TimedOut));
}

/// The sender's call is over once its DATA has gone, so only the receiver can keep the payload.
fn a_receive_that_would_truncate_and_is_stopped_loses_nothing(rig: &Rig) {
    let mut config = Protocol::Messages.config();
    config.worker.memory_budget = 1 << 20;
    let mut p = rig.duo(&config);
    let (mut short, bytes) = (Some(p.b.ask(TAG, 8)), pattern(1, LARGE));
    let b = &mut p.b;
    let stop_once_matched = || {
        rig.clock.advance(Duration::from_micros(4));
        b.progress();
        short.take_if(|_| b.stored() == 1).into_iter().for_each(|short| b.cancel(short).unwrap());
    };
    p.a.send(p.ab, TAG, &bytes, (60 * SECOND, stop_once_matched)).unwrap();
    let receive = p.b.ask(TAG, LARGE);
    assert_received(p.on_b(receive), &bytes);
}

#[test]
fn timeouts_that_keep_starting_a_message_again_name_the_budget() {
    let rig = loopback_rig();
    let mut p = Protocol::Messages.duo(&rig);
    let _send = p.a.offer(p.ab, TAG, &vec![1; 1 << 20]);
    let mut room = vec![0; 1 << 20];
    let errors = [(); 4].map(|()| {
        let wait = (TIMEOUT, || {
            p.a.progress();
            rig.clock.advance(TIMEOUT / 4);
        });
        p.b.receive(TAG, &mut room, wait).unwrap_err().error
    });
    assert_eq!(
        (errors[0], errors[3]),
        (Error::TimedOut, Error::LimitReached(Resource::MemoryBudget))
    );
    p.b.receive(TAG, &mut room, driving(&mut p.a)).unwrap();
}

#[test]
fn a_timeout_behind_payloads_that_fill_the_budget_names_the_limit() {
    let rig = loopback_rig();
    let mut p = rig.duo(&worker_config(|config| config.worker.memory_budget = 100_000));
    (0..40).for_each(|_| _ = p.a.offer(p.ab, Tag(1), &[1; SEVERAL]));
    p.settle();
    let error = p.b.receive(Tag(2), &mut [], alone(&rig)).unwrap_err().error;
    assert_eq!(error, Error::LimitReached(Resource::UnexpectedMessages));
}
