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
fn a_nic_that_rounds_its_read_depths_neither_overruns_a_peer_nor_is_overrun() {
    let _fake = Fake::install(|nic| nic.imitate(Model::Mlx5));
    let mut device = open(&config()).unwrap();
    for depth in 1..=16 {
        let number = device.create_qp(A).unwrap().number.get();
        let Path { device: peer, qp, mtu, .. } = path_to(device.address());
        let path = Path::new(peer, qp, mtu, depth);
        device.connect_qp(A, &path).unwrap();
        let asked = nic(|nic| nic.qps[&number].attributes);
        assert!((1..=depth).contains(&Model::Mlx5.reads_on_the_wire(asked.max_rd_atomic)));
        assert!(Model::Mlx5.reads_served(asked.max_dest_rd_atomic) >= path.initiator_depth);
        device.destroy_qp(A).unwrap();
    }
}

#[test]
fn a_ucx_peer_of_unknown_version_is_served_in_full_and_sent_only_four_reads() {
    let (_fake, mut storage) = (Fake::install(unchanged), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    let (endpoint, port) = (iface.create_endpoint().unwrap(), iface.device_address());
    let peer = rclink::ucx::Addresses::from_bytes(port.bytes(), &[], &[0, 77, 0, 0]).unwrap();
    let mut theirs = rclink::ucx::PeerConfig::new();
    theirs.segment_size = 512;
    iface.connect_ucx(endpoint, &peer, &theirs).unwrap();
    let qp = nic(|nic| nic.qps[&qp_of(&iface, endpoint)].attributes);
    assert_eq!((qp.max_rd_atomic, qp.max_dest_rd_atomic), (4, 16));
}

#[test]
fn a_revoked_key_stays_dead_though_mlx5_gives_its_rkey_to_the_next_region() {
    let _fake = Fake::install(|nic| nic.imitate(Model::Mlx5));
    let (mut storage, mut memory) = (storage(), Memory::new(8));
    let mut iface = open_iface(&mut storage).unwrap();
    let mut region = Region::new(memory.lend());
    let old = iface.expose(&mut region, Access::WRITE).unwrap();
    iface.revoke(&mut region).unwrap();
    let new = iface.expose(&mut region, Access::WRITE).unwrap();
    assert_eq!(rclink::ucx::Key::of(&old).packed(), rclink::ucx::Key::of(&new).packed());
    let errors = [(new, 1), (old, 2)].map(|(key, byte)| {
        let [endpoint, _] = pair(&mut iface).unwrap();
        iface.put_short(endpoint, key, &[byte; 8]).unwrap();
        nic(Nic::run);
        settle(&mut iface).errors.first().map(|&(_, error)| error)
    });
    assert_eq!(errors, [None, Some(Error::ConnectionLost(Fault::RemoteAccess))]);
    assert_eq!(region.load::<u64>(0), Ok(u64::from_ne_bytes([1; 8])));
}

#[test]
fn with_no_name_the_fastest_device_is_taken() {
    let _fake = Fake::install(|nic| {
        let device =
            |name, speed| FakeDevice { speed: Some(speed), ..FakeDevice::new(name, &[true]) };
        nic.devices =
            vec![device("mgmt0", (32, 1)), device("mlx5_0", (128, 2)), device("mlx5_1", (128, 2))];
    });
    assert_eq!(open(&config()).unwrap().name(), "mlx5_0:1");
}

#[test]
fn completion_queues_interrupt_on_the_vector_of_their_threads_cpu() {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let _fake = Fake::install(unchanged);
    let allowed = sched_getaffinity(None).unwrap();
    let cpu = (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).unwrap();
    open(&config()).unwrap();
    sched_setaffinity(None, &allowed).unwrap();
    assert_eq!(nic(|nic| nic.vectors.clone()), [cpu as i32 % 64; 2]);
}

#[test]
fn a_qp_of_qedr_which_never_reports_its_last_receive_drains_in_ten_milliseconds() {
    let _fake = Fake::install(|nic| nic.imitate(Model::Qedr));
    let mut rig = Rig::new();
    rig.device.stop_qp(A);
    nic(|nic| nic.finish_draining(rig.a));
    [0, 10_000].into_iter().for_each(|micros| assert_eq!(rig.device.tick(at_micros(micros)), None));
    assert!(rig.device.is_drained(A));
}

#[test]
fn under_the_stock_limit_mlx5_takes_some_dozen_peers_and_then_says_what_one_locks() {
    let _fake = Fake::install(|nic| {
        nic.imitate(Model::Mlx5);
        nic.lock_limit = 8 << 20;
    });
    let config = Config::new();
    let mut storage = Memory::new(config.iface_storage_bytes());
    let device = Verbs::with_library(&FUNCTIONS, None).unwrap();
    let mut iface = Iface::open(device, &config, storage.lend(), &clock).unwrap();
    let before = nic(|nic| nic.locked_bytes());
    let peers = core::iter::from_fn(|| iface.create_endpoint().ok()).count();
    let (error, each) =
        (iface.create_endpoint().unwrap_err(), (nic(|nic| nic.locked_bytes()) - before) / peers);
    assert!(peers >= 32, "{peers}");
    assert_eq!((error.value(), each), (Some(128 << 10), 128 << 10));
    assert!(error.to_string().contains("ulimit -l"), "{error}");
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
