//! Counters, the snapshot, and what is logged.

use log::Level;
use rclink::LogLevel;
use rclink::transport::Message;

use crate::prelude::*;

on_every_backend!(
    each_operation_is_counted_with_its_bytes,
    each_refusal_is_counted_with_its_cause,
    flushes_fences_and_requests_are_counted,
    the_snapshot_shows_every_endpoint_and_what_is_held,
);

fn each_operation_is_counted_with_its_bytes(rig: &Rig) {
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|_| {}));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    Operation::all_of(&p.a).iter().for_each(|operation| _ = operation.post(&mut p.a, p.ab, key));
    // The zero-copy bytes include the notice of the put that has one.
    let (messages, completions, expected) = match rig.has_rma() {
        true => (5, 7, "am=5 put=4 get=3 atomic=2 bytes_short=32 bytes_bcopy=24 bytes_zcopy=40"),
        false => (4, 1, "am=4 bytes_short=16 bytes_bcopy=8 bytes_zcopy=8"),
    };
    p.deliver(messages);
    p.until("the operations", |p| p.a.seen.completions.len() == completions);
    assert_eq!(p.a.counters(p.ab).to_string(), expected);
    assert_eq!(p.a.snapshot().counters.tx_completion, p.a.device().tally().signaled);
    let received =
        format!("rx_am={messages} rx_am_bytes={} rx_completion={messages}", 8 * messages);
    assert_eq!(p.b.snapshot().counters.to_string(), received);
    assert_eq!(p.b.counters(p.ba).to_string(), "all zero");
}

fn each_refusal_is_counted_with_its_cause(rig: &Rig) {
    rig.account_for_messages();
    let shortages = [
        (config(|c| c.tx_queue_len = 4), Operation::AmShort, [0, 0, 0, 0]),
        (config(|c| c.tx_cq_len = 4), Operation::AmShort, [1, 0, 0, 0]),
        (config(|c| c.tx_buffers = 4), Operation::GetBcopy, [0, 1, 0, 0]),
        (config(|c| c.tx_get_bytes = Some(4)), Operation::GetShort, [0, 0, 1, 0]),
        (config(|c| c.fc_window = 4), Operation::AmShort, [0, 0, 0, 1]),
    ];
    for (config, operation, expected) in shortages {
        let mut p = rig.pair(&config);
        if !Operation::all_of(&p.a).contains(&operation) {
            continue;
        }
        let (_region, key) = p.b.region(&[0; 8], Access::all());
        while operation.start(&mut *p.a, p.ab, key, &mut None).is_ok() {}
        // A bad argument is no shortage.
        assert_too_long(p.a.am_bcopy(p.ab, ID, usize::MAX, |_| {}));
        let (iface, endpoint) = (p.a.snapshot().counters, p.a.counters(p.ab));
        let causes = [iface.no_cqe, iface.tx_no_desc, iface.no_reads, endpoint.fc_no_credit];
        assert_eq!((endpoint.no_res, causes), (1, expected));
    }
}

fn flushes_fences_and_requests_are_counted(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    for _ in 0..2 {
        assert!(p.a.flush(p.ab).unwrap().is_none() && p.a.poll_flush_all());
    }
    p.a.send(p.ab, 0).unwrap();
    assert!(p.a.flush(p.ab).unwrap().is_some() && !p.a.poll_flush_all());
    (0..3).for_each(|_| p.a.fence(p.ab).unwrap());
    (0..4).for_each(|_| p.a.fence_all());
    (0..5).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());
    let expected = "am=1 bytes_short=8 flush=2 flush_wait=1 pending=5 fence=3";
    assert_eq!(p.a.counters(p.ab).to_string(), expected);
    assert_eq!(p.a.snapshot().counters.to_string(), "flush=2 flush_wait=1 fence=4");
}

fn the_snapshot_shows_every_endpoint_and_what_is_held(rig: &Rig) {
    rig.account_for_messages();
    let mut p = rig.pair(&config(|c| (c.fc_window, c.rx_max_batch) = (16, 1)));
    let (failed, destroyed) = (p.link().ab, p.link().ab);
    let new = p.a.create_endpoint().unwrap();
    p.a.destroy_and_wait(destroyed);
    p.a.device().fail_endpoint(failed, Fault::Unreachable).unwrap();
    p.a.on_message(|context, message| _ = context.keep(&message).unwrap());
    p.b.send(p.ba, 0).unwrap();
    p.until("the events", |p| p.a.seen.errors.len() + p.a.seen.messages.len() == 2);
    p.a.clean_up();
    let (_buffer, _region) = (p.a.buffer(b"1"), p.a.region(b"2", Access::READ));
    (0..3).for_each(|number| p.a.send(p.ab, number).unwrap());
    (3..5).for_each(|number| _ = p.a.pending_add(p.ab, number).unwrap());

    let snapshot = p.a.snapshot();
    let statuses = snapshot.endpoints().map(|state| (state.endpoint, state.status));
    let not_connected = Err(Invalid::NotConnected.into());
    let expected = [(p.ab, Ok(())), (failed, Err(UNREACHABLE)), (new, not_connected)];
    assert_eq!(Vec::from_iter(statuses), expected);
    assert_eq!(snapshot.endpoint(destroyed), None);
    let printed = snapshot.to_string();
    for fact in [
        &format!("iface on {}", p.a.capabilities().backend),
        "cq_credits=253 ",
        "send_buffers=64 completions=256 registrations=126 endpoints=1\n",
        &format!("posted_receives={} ", if p.a.receives_in_place() { 0 } else { 128 }),
        "kept_messages=1 pending_requests=2 closing_endpoints=0\n",
        "outstanding=3 unsignaled=3 pending_requests=2 has_pending_control=false window=13\n",
        "am=3 bytes_short=24 pending=2",
        "the peer stopped answering",
        "not connected",
    ] {
        assert!(printed.contains(fact), "{fact:?} is not in\n{printed}");
    }
}

#[test]
#[cfg_attr(not(feature = "log"), ignore = "needs --features log")]
fn a_message_with_no_handler_is_logged_with_its_first_64_bytes() {
    let mut p = loopback_rig().pair(&config(|_| {}));
    let bytes = Vec::from_iter(0..100);
    let lines = logs::capture(|| {
        p.a.am_bcopy(p.ab, ID, 100, |room| room.copy_from_slice(&bytes)).unwrap();
        assert_eq!(p.b.progress(&mut ()), 1);
        p.a.send(p.ab, 0).unwrap();
        assert_eq!(p.b.progress(&mut |_: &mut Context<'_>, _: Message<'_>| {}), 1);
    });
    let dump: String = bytes[..64].iter().map(|byte| format!(" {byte:02x}")).collect();
    let expected = format!("no handler for active message 7 on endpoint 0, 100 bytes:{dump}");
    assert_eq!(lines, [(Level::Warn, expected)]);
    assert_eq!(p.b.snapshot().counters.rx_unhandled, 1);
}

#[test]
#[cfg_attr(not(feature = "log"), ignore = "needs --features log")]
fn an_empty_pool_is_warned_of_at_most_every_30_seconds() {
    let rig = loopback_rig();
    rig.clock.set_pace(Pace::Frozen);
    let mut p = rig.pair(&config(|c| c.tx_buffers = 2));
    p.a.device().hold_completions(true);
    let mut warned_at = Vec::new();
    for second in 0..=70 {
        let lines = logs::capture(|| {
            (0..10).for_each(|_| _ = p.a.am_bcopy(p.ab, ID, 1000, |_| {}));
            p.pass(SECOND);
        });
        for (level, line) in lines {
            assert!(level == Level::Warn && line.contains("tx_buffers"), "{level}: {line}");
            warned_at.push(second);
        }
    }
    assert_eq!(warned_at, [0, 30, 60]);
}

#[test]
#[cfg_attr(not(feature = "log"), ignore = "needs --features log")]
fn a_failure_is_logged_once_at_the_level_that_was_set() {
    let levels = [
        (LogLevel::Off, None),
        (LogLevel::Error, Some(Level::Error)),
        (LogLevel::Warn, Some(Level::Warn)),
        (LogLevel::Info, Some(Level::Info)),
        (LogLevel::Debug, Some(Level::Debug)),
    ];
    for (setting, level) in levels {
        let lines = logs::capture(|| {
            let mut p = loopback_rig().pair(&config(|c| c.failure_log_level = setting));
            p.b.destroy_and_wait(p.ba);
            (0..3).for_each(|number| p.a.send(p.ab, number).unwrap());
            failure_of_a(&mut p);
        });
        let line = |level| (level, "endpoint 0 failed: the peer stopped answering".to_owned());
        assert_eq!(lines, Vec::from_iter(level.map(line)));
    }
}
