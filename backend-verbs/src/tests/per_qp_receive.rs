//! Receiving with no shared receive queue. The fake fails a test that posts a buffer twice.

use rclink::prelude::*;
use rclink::transport::RcIface;
use rclink::{Error, Fault, SetupErrorKind};

use super::fake::Model;
use super::iface::{ID, Iface, Memory, Seen, clock, open_iface, pair, qp_of, settle, storage};
use super::*;
use crate::sys::*;

fn irdma(nic: &mut Nic) {
    nic.imitate(Model::Irdma);
}

fn held_by(qp: u32) -> usize {
    nic(|nic| nic.qps[&qp].receives.as_ref().unwrap().len())
}

fn open_with(config: &Config, storage: &mut Memory) -> Iface {
    let device = Verbs::with_library(&FUNCTIONS, None).unwrap();
    RcIface::open(device, config, storage.lend(), &clock).unwrap()
}

#[test]
fn it_is_used_where_a_shared_queue_is_absent_leaky_or_declined() {
    let cases: [(fn(&mut Nic), _, _); 5] = [
        (unchanged, false, false),
        (unchanged, true, true),
        (irdma, false, true),
        (|nic| nic.imitate(Model::BnxtRe), false, true),
        (|nic| nic.refusal = Some(("create_srq", libc::EOPNOTSUPP)), false, true),
    ];
    for (adjust, declines, is_per_qp) in cases {
        let _fake = Fake::install(adjust);
        let device = Verbs::with_library(&FUNCTIONS, None).unwrap();
        let mut device = if declines { device.without_shared_receive_queue() } else { device };
        device.open(&config(), &Queues::of(&config())).unwrap();
        let qp = device.create_qp(A).unwrap().number.get();
        assert_eq!(nic(|nic| nic.qps[&qp].receives.is_some()), is_per_qp);
    }
}

#[test]
fn buffers_are_locked_only_for_the_qps_that_exist() {
    let (_fake, config) = (Fake::install(irdma), Config::new());
    let mut storage = Memory::new(config.iface_storage_bytes());
    let mut iface = open_with(&config, &mut storage);
    let idle = nic(|nic| nic.locked_bytes());
    assert!(idle < 2500 << 10, "{idle}");
    let endpoints = pair(&mut iface).unwrap();
    let depth = held_by(qp_of(&iface, endpoints[0]));
    assert!((8..=32).contains(&depth), "{depth}");
    assert!(nic(|nic| nic.locked_bytes()) >= idle + 2 * depth * config.segment_size as usize);

    nic(|nic| nic.lock_limit = nic.locked_bytes() + 50_000);
    let error = iface.create_endpoint().unwrap_err();
    assert_eq!((error.kind(), nic(|nic| nic.qps.len())), (SetupErrorKind::Exhausted, 2), "{error}");
    endpoints.into_iter().for_each(|endpoint| iface.destroy_endpoint(endpoint).unwrap());
    settle(&mut iface);
    assert_eq!(nic(|nic| nic.locked_bytes()), idle);
}

/// On a NIC each such wait would take `rnr_timeout`.
#[test]
fn streams_in_both_directions_never_find_the_receiver_without_a_buffer() {
    let (_fake, config) = (Fake::install(irdma), Config::new());
    let mut storage = Memory::new(config.iface_storage_bytes());
    let mut iface = open_with(&config, &mut storage);
    let (endpoints, seen) = (pair(&mut iface).unwrap(), &mut Seen::default());
    for _ in 0..200 {
        for endpoint in endpoints {
            while iface.am_bcopy(endpoint, ID, 500, |room| room.fill(7)).is_ok() {}
        }
        nic(Nic::run);
        assert_eq!(nic(|nic| nic.waiting_work()), 0);
        iface.progress(seen);
    }
    assert!(seen.messages.len() > 400 && seen.errors.is_empty(), "{}", seen.messages.len());
}

#[test]
fn qps_that_keep_dying_in_mid_message_lose_no_buffer() {
    for model in [Model::Irdma, Model::BnxtRe] {
        let (_fake, mut storage) = (Fake::install(|nic| nic.imitate(model)), storage());
        let mut iface = open_iface(&mut storage).unwrap();
        let [from, to] = pair(&mut iface).unwrap();
        for round in 0..10 * BUFFERS as u8 {
            for endpoint in pair(&mut iface).unwrap() {
                let qp = qp_of(&iface, endpoint);
                assert_eq!(held_by(qp), BUFFERS.into(), "{model:?}, round {round}");
                nic(|nic| nic.begin_receiving(qp));
                iface.destroy_endpoint(endpoint).unwrap();
                if round % 2 == 0 {
                    nic(|nic| nic.finish_draining(qp));
                }
            }
            iface.am_bcopy(from, ID, 1, |room| room.fill(round)).unwrap();
            nic(Nic::run);
            let seen = settle(&mut iface);
            assert_eq!((seen.messages, seen.errors), (vec![(to, vec![round])], vec![]));
            assert_eq!(nic(|nic| nic.qps.len()), 2);
            // This carries a grant back, if one is due.
            nic(Nic::run);
            iface.progress(&mut ());
        }
    }
}

#[test]
fn flushed_receives_do_not_hide_why_a_qp_failed() {
    let (_fake, mut storage) = (Fake::install(irdma), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    let [a, b] = pair(&mut iface).unwrap();
    let qp = qp_of(&iface, a);
    iface.destroy_endpoint(b).unwrap();
    settle(&mut iface);
    iface.am_short(a, ID, 0, &[]).unwrap();
    nic(Nic::run);
    nic(|nic| nic.finish_draining(qp));
    assert_eq!(settle(&mut iface).errors, [(a, Error::ConnectionLost(Fault::Unreachable))]);
}

#[test]
fn what_a_destroyed_qp_left_is_skipped_and_each_buffer_is_posted_again_once() {
    let _fake = Fake::install(|nic| {
        irdma(nic);
        nic.keeps_completions = true;
    });
    let mut config = config();
    config.max_endpoints = 2;
    config.rx_max_batch = 1;
    let mut rig = Rig::try_new(&config).unwrap();
    let fill = |qp, byte| nic(|nic| (0..BUFFERS / 2).for_each(|_| nic.deliver(qp, &[byte], true)));
    let (peer, before) = (rig.device.address(), allocations::count());
    fill(rig.a, 0);
    rig.device.destroy_qp(A).unwrap();
    let successor = connect(&mut rig.device, A, peer).unwrap();
    fill(successor, 1);
    fill(rig.b, 2);

    for (qp, byte) in [(successor, 1), (rig.b, 2)] {
        for _ in 0..BUFFERS / 2 {
            let arrival = rig.device.poll_receive().unwrap();
            // SAFETY: the buffer has not been posted again.
            assert_eq!((arrival.qp.get(), unsafe { arrival.bytes.as_ref() }), (qp, &[byte][..]));
        }
    }
    assert!(rig.device.poll_receive().is_none());
    assert_eq!([successor, rig.b].map(held_by), [usize::from(BUFFERS); 2]);
    assert_eq!(allocations::count(), before);
}

#[test]
fn a_stopped_qp_gives_up_its_messages_and_drains_at_its_first_flush() {
    let _fake = Fake::install(irdma);
    let mut rig = Rig::new();
    nic(|nic| nic.deliver(rig.a, b"last", true));
    [A, B].into_iter().for_each(|slot| rig.device.stop_qp(slot));
    nic(|nic| nic.finish_draining(rig.b));
    assert_eq!(rig.device.poll_receive().unwrap().bytes.len(), 4);
    assert!(rig.device.poll_receive().is_none());
    assert_eq!([rig.a, rig.b].map(held_by), [usize::from(BUFFERS) - 1, 0]);
    rig.device.tick(at_micros(0));
    assert_eq!([A, B].map(|slot| rig.device.is_drained(slot)), [false, true]);
    rig.device.tick(at_micros(10_000));
    assert!(rig.device.is_drained(A));
}

#[test]
fn a_refused_or_failed_receive_fails_only_its_own_qp() {
    let (_fake, mut storage) = (Fake::install(irdma), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    let ([a, b], [c, _]) = (pair(&mut iface).unwrap(), pair(&mut iface).unwrap());
    let [qp_a, qp_b, qp_c] = [a, b, c].map(|endpoint| qp_of(&iface, endpoint));
    nic(|nic| {
        nic.refusal = Some(("post_recv", libc::EIO));
        nic.deliver(qp_a, b"\x03", true);
    });
    assert_eq!(settle(&mut iface).errors, [(a, Error::ConnectionLost(Fault::Device))]);
    nic(|nic| {
        nic.refusal = None;
        nic.complete_receive(qp_b, IBV_WC_LOC_LEN_ERR, 0, 0);
        nic.deliver(qp_c, b"\x03", true);
    });
    let seen = settle(&mut iface);
    assert_eq!(seen.errors, [(b, Error::ConnectionLost(Fault::Protocol))]);
    assert_eq!((seen.messages, held_by(qp_c)), (vec![(c, vec![])], BUFFERS.into()));
}
