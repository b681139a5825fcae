//! Sleeping, asynchronous events, and draining a QP.

use rclink::{Error, Fault, Resource};

use super::fake::Model;
use super::*;
use crate::sys::*;

const BUSY: Result<(), Error> = Err(Error::TryAgain(Resource::Events));

fn is_readable(device: &Verbs) -> bool {
    let fd = device.event_descriptor().unwrap().get();
    // SAFETY: it is given one entry.
    unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 0) == 1 }
}

fn first_qp(nic: &Nic) -> u32 {
    *nic.qps.keys().next().unwrap()
}

#[test]
fn whenever_an_event_comes_arming_refuses_or_the_descriptor_fires() {
    let events: [(_, fn(&mut Nic)); 5] = [
        (Wakeups::SEND_COMPLETION, |nic| nic.complete_send(first_qp(nic), 0, IBV_WC_SUCCESS)),
        (Wakeups::RECEIVE_COMPLETION, |nic| nic.deliver(first_qp(nic), b"x", true)),
        (Wakeups::all(), |nic| nic.deliver(first_qp(nic), b"x", false)),
        (Wakeups::empty(), |nic| nic.raise(IBV_EVENT_QP_FATAL, Some(first_qp(nic)))),
        (Wakeups::empty(), |nic| nic.raise(IBV_EVENT_DEVICE_FATAL, None)),
    ];
    for (wakeups, event) in events {
        for (armed_before, call) in (0..8).flat_map(|call| [(false, call), (true, call)]) {
            let _fake = Fake::install(unchanged);
            let mut rig = Rig::new();
            if armed_before {
                rig.device.arm(wakeups).unwrap();
            }
            nic(|nic| nic.interruption = Some((nic.calls.len() + call, event)));
            let armed = rig.device.arm(wakeups);
            if nic(|nic| nic.interruption.take()).is_some() {
                assert!(armed.is_ok() && !is_readable(&rig.device));
                nic(event);
            }
            assert!(armed == BUSY || is_readable(&rig.device), "{wakeups:?} at call {call}");
            assert_eq!(rig.device.arm(wakeups), BUSY, "the event is still waiting");

            let Rig { device, .. } = &mut rig;
            assert!(
                device.poll_send().is_some()
                    || device.poll_receive().is_some()
                    || device.tick(at_micros(0)).is_some()
            );
            assert_ne!(device.arm(wakeups), BUSY);
            assert!(!is_readable(device));
        }
    }
}

#[test]
fn what_was_not_asked_for_does_not_wake() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    nic(|nic| nic.complete_send(rig.a, 0, IBV_WC_SUCCESS));
    rig.device.arm(Wakeups::empty()).unwrap();
    nic(|nic| nic.complete_send(rig.a, 1, IBV_WC_SUCCESS));
    nic(|nic| nic.deliver(rig.a, b"x", false));
    assert!(!is_readable(&rig.device));
    assert_eq!(rig.device.next_deadline(), None);
}

#[test]
fn a_full_qp_wakes_when_it_has_room() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    nic(|nic| nic.room = 0);
    assert_eq!(rig.send(A, 1, b"x"), Err(PostError::Full));
    rig.device.arm(Wakeups::RECEIVE_COMPLETION).unwrap();
    nic(|nic| nic.complete_send(rig.a, 0, IBV_WC_SUCCESS));
    assert!(is_readable(&rig.device));
}

#[test]
fn ticks_make_a_system_call_once_a_millisecond_and_after_arming() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    (0..3000).for_each(|micros| assert_eq!(rig.device.tick(at_micros(micros)), None));
    assert_eq!(nic(|nic| nic.calls_of("get_async_event")), 3);
    rig.device.arm(Wakeups::all()).unwrap();
    nic(|nic| nic.raise(IBV_EVENT_QP_ACCESS_ERR, Some(rig.b)));
    assert_eq!(rig.device.tick(at_micros(2999)), Some(DeviceEvent::QpFailed(B, Fault::Protocol)));
}

#[test]
fn a_failure_is_reported_once_and_never_against_the_next_qp_in_the_slot() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    nic(|nic| [rig.a, rig.b, rig.b].map(|qp| nic.raise(IBV_EVENT_QP_FATAL, Some(qp))));
    assert_eq!(rig.device.arm(Wakeups::all()), BUSY);
    rig.device.destroy_qp(A).unwrap();
    rig.device.create_qp(A).unwrap();
    assert_eq!(rig.device.tick(at_micros(0)), Some(DeviceEvent::QpFailed(B, Fault::Device)));
    assert_eq!(rig.device.tick(at_micros(0)), None);
}

#[test]
fn a_failure_of_anything_shared_fails_the_device_once() {
    let faults: [fn(&mut Nic); 8] = [
        |nic| nic.raise(IBV_EVENT_DEVICE_FATAL, None),
        |nic| nic.raise(IBV_EVENT_CQ_ERR, None),
        |nic| nic.raise(IBV_EVENT_SRQ_ERR, None),
        |nic| nic.refusal = Some(("get_async_event", libc::EIO)),
        |nic| nic.refusal = Some(("get_cq_event", libc::EIO)),
        |nic| nic.refusal = Some(("poll_cq", libc::EIO)),
        |nic| nic.refusal = Some(("req_notify_cq", libc::EIO)),
        |nic| nic.refusal = Some(("post_srq_recv", libc::EIO)),
    ];
    for fault in faults {
        let _fake = Fake::install(unchanged);
        let mut rig = Rig::try_new(&config()).unwrap();
        nic(|nic| nic.raise(IBV_EVENT_PORT_ERR, None));
        assert_eq!(rig.device.tick(at_micros(0)), None);
        nic(fault);
        rig.post_receives(0..1);
        assert_eq!(rig.device.arm(Wakeups::all()), BUSY);
        assert_eq!(rig.device.tick(at_micros(0)), Some(DeviceEvent::DeviceFailed));
        assert_eq!(rig.device.tick(at_micros(5000)), None);
        assert_eq!(rig.device.arm(Wakeups::all()), Err(Error::ConnectionLost(Fault::Device)));
    }
}

#[test]
fn a_qp_drains_at_its_last_event_even_one_that_came_before_it_was_stopped() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    nic(|nic| nic.raise(IBV_EVENT_QP_LAST_WQE_REACHED, Some(rig.a)));
    assert_eq!(rig.device.tick(at_micros(0)), None);
    rig.device.stop_qp(A);
    rig.device.stop_qp(B);
    rig.device.tick(at_micros(1));
    assert!(rig.device.is_drained(A) && !rig.device.is_drained(B));

    nic(|nic| nic.raise(IBV_EVENT_QP_LAST_WQE_REACHED, Some(rig.b)));
    rig.device.arm(Wakeups::all()).unwrap();
    assert_eq!(rig.device.next_deadline(), Some(at_micros(0)), "arming took the event");
    rig.device.tick(at_micros(2));
    assert!(rig.device.is_drained(B));
    assert_eq!(rig.device.next_deadline(), None);
}

#[test]
fn a_qp_with_no_last_event_drains_by_its_deadline() {
    for (model, grace) in [(Model::BnxtRe, 10_000), (Model::Mlx5, 1_000_000)] {
        let _fake = Fake::install(|nic| nic.imitate(model));
        let mut rig = Rig::new();
        rig.device.stop_qp(A);
        assert_eq!(rig.device.next_deadline(), Some(at_micros(0)));
        // The grace starts at the next tick, however long ago the last one was.
        rig.device.tick(at_micros(1_000_000));
        assert_eq!(rig.device.next_deadline(), Some(at_micros(1_000_000 + grace)));
        rig.device.tick(at_micros(999_999 + grace));
        assert!(!rig.device.is_drained(A));
        rig.device.tick(at_micros(1_000_000 + grace));
        assert!(rig.device.is_drained(A));
    }
}
