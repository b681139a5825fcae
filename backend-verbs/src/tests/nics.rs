//! What real NICs and their drivers do that Soft-RoCE does not.

use rclink::prelude::*;
use rclink::{Atomic, Error, Fault, Region, SetupErrorKind};

use super::fake::{FakeDevice, Model, Removal};
use super::iface::{ID, Iface, Memory, Seen, clock, open_iface, pair, qp_of, settle, storage};
use super::*;
use crate::port::active_names;
use crate::sys::*;

/// Repeats an operation until it is accepted. Work runs only while it is not, so queues fill.
fn retry<T>(
    iface: &mut Iface,
    seen: &mut Seen,
    mut operation: impl FnMut(&mut Iface) -> Result<T, Error>,
) -> T {
    for _ in 0..1000 {
        match operation(iface) {
            Err(Error::TryAgain(_)) => nic(Nic::run),
            result => return result.unwrap(),
        }
        iface.progress(seen);
    }
    panic!("the operation is never accepted");
}

#[test]
fn an_iface_that_fills_every_queue_breaks_no_rule_of_any_nic() {
    const ROUNDS: u64 = 100;
    const WAIT: Error = Error::TryAgain(rclink::Resource::Events);
    for model in [Model::Manual, Model::Mlx5, Model::BnxtRe] {
        let _fake = Fake::install(|nic| nic.imitate(model));
        let (mut storage, mut memory) = (storage(), Memory::new(512));
        let mut iface = open_iface(&mut storage).unwrap();
        let (iface, seen) = (&mut iface, &mut Seen::default());
        let ([a, b], [c, _]) = (pair(iface).unwrap(), pair(iface).unwrap());
        let mut region = Region::new(memory.lend());
        let key = iface.expose(&mut region, Access::all()).unwrap();
        let data = key.at(8);
        for round in 0..ROUNDS {
            let byte = round as u8;
            retry(iface, seen, |it| it.am_bcopy(a, ID, 1, |room| room.fill(byte)));
            retry(iface, seen, |it| it.batch(|it| it.am_bcopy(a, ID, 500, |room| room.fill(byte))));
            for _ in 0..round % 20 {
                retry(iface, seen, |it| it.put_short(c, data, &[byte; 64]));
            }
            retry(iface, seen, |it| it.put_bcopy(c, data, 500, |room| room.fill(byte)));
            retry(iface, seen, |it| it.atomic_post(b, key, Atomic::Add(1u64)));
        }
        retry(iface, seen, |it| it.poll_flush_all().then_some(()).ok_or(WAIT));
        let get = retry(iface, seen, |it| it.get_bcopy(a, key, 12));
        let fetched = retry(iface, seen, |it| Ok(it.take(get)?.ok_or(WAIT)?.bytes()?.to_vec()));
        assert_eq!(fetched, [&ROUNDS.to_ne_bytes()[..], &[ROUNDS as u8 - 1; 4]].concat());
        let sent = (0..ROUNDS as u8).flat_map(|byte| [1, 500].map(|len| (b, vec![byte; len])));
        assert_eq!((&seen.messages, &seen.errors), (&sent.collect(), &vec![]), "{model:?}");
    }
}

#[test]
fn a_nic_with_no_shared_receive_queue_is_listed_and_opens() {
    let _fake = Fake::install(|nic| {
        let irdma = FakeDevice { model: Model::Irdma, ..FakeDevice::new("irdma0", &[true]) };
        nic.devices = vec![irdma, FakeDevice::new("mlx5_0", &[true])];
    });
    assert_eq!(open(&config()).unwrap().name(), "irdma0:1");
    assert_eq!(active_names(&FUNCTIONS).unwrap(), ["irdma0:1", "mlx5_0:1"]);
}

#[test]
fn a_size_that_is_advertised_but_refused_is_named_with_one_that_works() {
    let (_fake, mut config) = (Fake::install(|nic| nic.imitate(Model::Mlx5)), config());
    config.tx_queue_len = 16_384;
    let error = open(&config).unwrap_err().to_string();
    assert!(error.starts_with("tx_queue_len (16384, limit 8191)"), "{error}");
    config.tx_queue_len = 8191;
    open(&config).unwrap();
}

#[test]
fn a_nic_that_rounds_its_read_depth_up_keeps_within_its_peers() {
    let _fake = Fake::install(|nic| nic.imitate(Model::Mlx5));
    let mut device = open(&config()).unwrap();
    for read_depth in 1..=16 {
        let number = device.create_qp(A).unwrap().number.get();
        let mut path = path_to(device.address());
        path.read_depth = read_depth;
        device.connect_qp(A, &path).unwrap();
        let asked = nic(|nic| nic.qps[&number].attributes);
        assert!((1..=read_depth).contains(&Model::Mlx5.reads_on_the_wire(asked.max_rd_atomic)));
        assert_eq!(asked.max_dest_rd_atomic, read_depth);
        device.destroy_qp(A).unwrap();
    }
}

/// The fake fails the test if a queue overruns.
#[test]
fn full_completion_queues_have_room_for_what_a_failing_qp_adds() {
    let _fake = Fake::install(|nic| nic.imitate(Model::BnxtRe));
    let mut rig = Rig::new();
    let work_requests = Queues::of(&config()).send_completions as u64;
    nic(|nic| (0..work_requests).for_each(|id| nic.complete_send(rig.a, id, IBV_WC_SUCCESS)));
    nic(|nic| [rig.a, rig.b].map(|qp| nic.deliver(qp, b"x", true)));
    [A, B].into_iter().for_each(|slot| rig.device.stop_qp(slot));
    assert_eq!(rig.device.tick(at_micros(0)), None);
}

#[test]
fn a_buffer_that_was_being_filled_comes_back_even_if_the_nic_is_slow_to_say_so() {
    let (_fake, mut storage) = (Fake::install(|nic| nic.imitate(Model::Mlx5)), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    let [a, _] = pair(&mut iface).unwrap();
    let qp = qp_of(&iface, a);
    nic(|nic| nic.begin_receiving(qp));
    iface.destroy_endpoint(a).unwrap();
    let until = clock() + core::time::Duration::from_millis(100);
    while clock() < until {
        iface.progress(&mut ());
    }
    assert_eq!(nic(|nic| nic.qps.len()), 2, "the QP was destroyed with a buffer in it");
    nic(|nic| nic.finish_draining(qp));
    settle(&mut iface);
    let posted = iface.snapshot().posted_receives;
    assert_eq!(nic(|nic| (nic.qps.len(), nic.receives.len())), (1, posted));
}

#[test]
fn a_qp_connects_from_the_address_that_its_peer_was_given_or_not_at_all() {
    const V2: ibv_gid_type = IBV_GID_TYPE_ROCE_V2;
    let _fake = Fake::install(unchanged);
    let mut device = open(&config()).unwrap();
    let (path, number) = (path_to(device.address()), device.create_qp(A).unwrap().number.get());
    nic(|nic| nic.set_gids(&[(0, "::ffff:192.0.2.9", V2)]));
    let error = device.connect_qp(A, &path).unwrap_err();
    assert!(error.to_string().contains("has changed"), "{error}");
    nic(|nic| nic.set_gids(&[(0, "::ffff:192.0.2.9", V2), (3, "::ffff:192.0.2.1", V2)]));
    device.connect_qp(A, &path).unwrap();
    assert_eq!(nic(|nic| nic.qps[&number].attributes.ah_attr.grh.sgid_index), 3);
}

#[test]
fn a_subnet_manager_that_changes_the_lid_or_the_partitions_is_noticed() {
    let _fake = Fake::install(|nic| {
        nic.port.link_layer = IBV_LINK_LAYER_INFINIBAND as u8;
        nic.port.lid = 7;
        nic.set_gids(&[(0, "fe80::1", IBV_GID_TYPE_IB)]);
        nic.pkeys = vec![0xffff, 0];
    });
    let mut device = open(&config()).unwrap();
    let (path, number) = (path_to(device.address()), device.create_qp(A).unwrap().number.get());
    for (lid, pkeys) in [(8, vec![0xffff, 0]), (7, vec![0x8001, 0])] {
        nic(|nic| (nic.port.lid, nic.pkeys) = (lid, pkeys));
        assert_eq!(device.connect_qp(A, &path).unwrap_err().kind(), SetupErrorKind::Unavailable);
    }
    nic(|nic| nic.pkeys[1] = 0xffff);
    device.connect_qp(A, &path).unwrap();
    assert_eq!(nic(|nic| nic.qps[&number].attributes.pkey_index), 1);
}

#[test]
fn no_endpoint_is_made_on_a_completion_queue_that_has_failed() {
    let (_fake, mut storage) = (Fake::install(unchanged), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    nic(|nic| nic.raise(IBV_EVENT_CQ_ERR, None));
    settle(&mut iface);
    let error = iface.create_endpoint().unwrap_err();
    assert!(error.to_string().contains("open a new iface"), "{error}");
}

#[test]
fn memory_comes_back_once_a_device_has_been_removed_and_no_sooner() {
    let _fake = Fake::install(unchanged);
    let (mut storage, mut memory) = (storage(), [Memory::new(8), Memory::new(8)]);
    let mut iface = open_iface(&mut storage).unwrap();
    let [a, _] = pair(&mut iface).unwrap();
    let (mut region, mut buffer) = (Region::new(memory[0].lend()), memory[1].lend());
    let key = iface.expose(&mut region, Access::all()).unwrap();
    iface.register(&mut buffer).unwrap();
    let get = iface.get_zcopy(a, key, buffer).unwrap();

    nic(|nic| nic.removal = Removal::Begun);
    iface.revoke(&mut region).unwrap_err();
    nic(Nic::finish_removal);
    iface.revoke(&mut region).unwrap();
    let done = (0..100).find_map(|_| {
        settle(&mut iface);
        iface.take(get).unwrap().map(|done| (done.status(), done.into_buffers().len()))
    });
    assert_eq!(done, Some((Err(Error::ConnectionLost(Fault::Device)), 1)));
    assert_eq!(iface.close(&mut ()), Ok(()));
}
