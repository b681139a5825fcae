//! Finding devices, their limits, and failures while setting up and tearing down.

use rclink::transport::AtomicKinds;
use rclink::{Atomic, Error, SetupErrorKind};

use super::fake::FakeDevice;
use super::*;
use crate::port::{active_names, survey};
use crate::sys::*;

#[test]
fn only_active_infiniband_and_roce_ports_are_found() {
    let _fake = Fake::install(|nic| {
        nic.devices = vec![
            FakeDevice { transport: IBV_TRANSPORT_IWARP, ..FakeDevice::new("siw0", &[true]) },
            FakeDevice::new("down0", &[false]),
            FakeDevice::new("dual0", &[false, true]),
            FakeDevice::new("mlx5_0", &[true]),
        ];
    });
    assert_eq!(active_names(&FUNCTIONS).unwrap(), ["dual0:2", "mlx5_0:1"]);
    let find = |name| Verbs::with_library(&FUNCTIONS, name);
    assert_eq!(find(None).unwrap().name(), "dual0:2");
    assert_eq!(find(Some("mlx5_0")).unwrap().name(), "mlx5_0:1");
    for (name, cause) in [
        ("siw0", "iWARP"),
        ("down0", "no such port is active"),
        ("dual0:1", "no such port is active"),
        ("dual0:3", "(3, limit 2)"),
        ("dual", "no device has this name"),
    ] {
        let error = find(Some(name)).unwrap_err();
        assert!(error.to_string().contains(cause), "{name}: {error}");
    }
}

#[test]
fn a_device_that_cannot_be_used_is_listed_with_the_reason() {
    let cases: [(fn(&mut Nic), _); 4] = [
        (|nic| nic.devices[0].transport = IBV_TRANSPORT_IWARP, "iWARP"),
        (|nic| nic.port.max_msg_sz = 0, "no message of any size"),
        (|nic| nic.limits.vendor_id = 0x1414, "MANA"),
        (|nic| nic.devices = vec![FakeDevice::new("down0", &[false])], "no such port is active"),
    ];
    for (adjust, reason) in cases {
        let _fake = Fake::install(adjust);
        let [(_, Err(listed))] = survey(&FUNCTIONS).unwrap()[..] else { panic!("{reason}") };
        for error in [listed, active_names(&FUNCTIONS).unwrap_err(), open(&config()).unwrap_err()] {
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}

#[test]
fn a_machine_with_no_usable_device_is_told_what_to_do() {
    let cases: [(fn(&mut Nic), _); 3] = [
        (|nic| nic.devices.clear(), "ibverbs-providers"),
        (|nic| nic.refusal = Some(("get_device_list", libc::ENOSYS)), "rdma link add"),
        (|nic| nic.refusal = Some(("iface_on", libc::EACCES)), "/dev/infiniband"),
    ];
    for (adjust, remedy) in cases {
        let _fake = Fake::install(adjust);
        for error in [active_names(&FUNCTIONS).unwrap_err(), open(&config()).unwrap_err()] {
            assert_eq!(error.kind(), SetupErrorKind::Unavailable);
            assert!(error.to_string().contains(remedy), "{error}");
            assert_ne!(error.os_error(), Some(libc::ENOSYS), "{error}");
        }
    }
}

#[test]
fn inline_bytes_and_sges_back_off_to_what_the_device_takes() {
    for (inline, sges) in [(0, 1), (0, 5), (1, 2), (31, 2), (32, 2), (48, 3), (63, 5), (64, 4)] {
        let _fake = Fake::install(|nic| {
            nic.max_cap.max_inline_data = inline;
            nic.max_cap.max_send_sge = sges.into();
        });
        let mut rig = Rig::with_send_queue(140);
        let info = rig.device.info();
        assert_eq!((info.max_inline, info.max_spans), (inline, sges));
        for set_doorbell in [Verbs::ring_doorbell, Verbs::hold_doorbell] {
            set_doorbell(&mut rig.device);
            for len in 0..70 {
                assert_eq!(
                    rig.send(A, 0, &vec![0; len as usize]).is_ok(),
                    (1..=inline).contains(&len)
                );
            }
        }
        rig.device.ring_doorbell();
        assert_eq!(nic(|nic| nic.doorbells.concat().len()), 2 * inline as usize);
    }
}

#[test]
fn the_limits_are_what_was_granted_and_what_reads_take() {
    for (granted, expected) in [((188, 8), (188, 6)), ((16, 2), (16, 2)), ((4000, 1), (1024, 1))] {
        let _fake = Fake::install(|nic| {
            let (max_inline_data, max_send_sge) = granted;
            nic.limits.max_sge_rd = 6;
            nic.granted_cap = Some(ibv_qp_cap {
                max_send_wr: 16,
                max_inline_data,
                max_send_sge,
                ..Default::default()
            });
        });
        let mut rig = Rig::new();
        assert_eq!((rig.device.info().max_inline, rig.device.info().max_spans), expected);
        rig.send(A, 0, &vec![1; expected.0 as usize]).unwrap();

        nic(|nic| nic.granted_cap.as_mut().unwrap().max_inline_data = 8);
        assert_eq!(
            rig.device.create_qp(QpSlot::new(2)).unwrap_err().kind(),
            SetupErrorKind::Exhausted
        );
    }
}

#[test]
fn a_device_with_no_atomics_offers_none_and_is_asked_for_none() {
    let _fake = Fake::install(|nic| nic.limits.atomic_cap = IBV_ATOMIC_NONE);
    let mut rig = Rig::new();
    assert_eq!(rig.device.info().atomics64, AtomicKinds::empty());
    let keys = register(&mut rig.device, 1, range(8), Access::all()).unwrap();
    assert_eq!(nic(|nic| nic.rights[&keys.remote.get()]) & IBV_ACCESS_REMOTE_ATOMIC, 0);
}

#[test]
fn a_size_beyond_the_device_names_the_setting_and_a_value_that_works() {
    type Case = (fn(&mut ibv_device_attr), fn(&mut Config), &'static str);
    let cases: [Case; 5] = [
        (
            |device| device.max_qp = 3,
            |config| config.max_endpoints = 3,
            "max_endpoints (4, limit 3)",
        ),
        (
            |device| device.max_mr = 4,
            |config| config.max_registrations = 2,
            "max_registrations (4, limit 2)",
        ),
        (
            |device| device.max_qp_wr = 8,
            |config| config.tx_queue_len = 7,
            "tx_queue_len (8, limit 7)",
        ),
        (|device| device.max_cqe = 10, |config| config.tx_cq_len = 6, "tx_cq_len (16, limit 6)"),
        (
            |device| device.max_srq_wr = 5,
            |config| config.rx_queue_len = 5,
            "rx_queue_len (8, limit 5)",
        ),
    ];
    for (shrink, lower, message) in cases {
        let _fake = Fake::install(|nic| shrink(&mut nic.limits));
        let mut config = config();
        let error = open(&config).unwrap_err();
        assert!(error.to_string().starts_with(message), "{error}");
        lower(&mut config);
        open(&config).unwrap();
    }
}

#[test]
fn the_locked_memory_limit_names_the_step_the_bytes_and_ulimit() {
    let mut steps = Vec::new();
    for limit in (0..8192).step_by(64) {
        let _fake = Fake::install(|nic| nic.lock_limit = limit);
        if let Err(error) = Rig::try_new(&config()) {
            assert_eq!(error.kind(), SetupErrorKind::Exhausted);
            assert!(error.value() > Some(0) && error.to_string().contains(" bytes"), "{error}");
            assert!(error.to_string().contains("ulimit -l"), "{error}");
            steps.push(error.step());
        }
    }
    steps.dedup();
    let expected = [
        "send completion",
        "shared receive",
        "receive completion",
        "queue pair",
        "registering",
        "queue pair",
    ];
    assert_eq!(steps.len(), expected.len(), "{steps:?}");
    assert!(steps.iter().zip(expected).all(|(step, name)| step.contains(name)), "{steps:?}");

    let _fake = Fake::install(|nic| nic.refusal = Some(("reg_mr", libc::EPERM)));
    let error =
        register(&mut open(&config()).unwrap(), 0, range(12_345), Access::READ).unwrap_err();
    assert_eq!(error.value(), Some(12_345));
    assert!(error.to_string().contains("ulimit -l"), "{error}");
}

#[test]
fn a_region_gets_only_the_rights_that_were_asked_for() {
    let _fake = Fake::install(unchanged);
    let mut device = open(&config()).unwrap();
    for (access, remote) in [
        (Access::empty(), 0),
        (Access::READ, IBV_ACCESS_REMOTE_READ),
        (Access::WRITE, IBV_ACCESS_REMOTE_WRITE),
        (Access::ATOMIC, IBV_ACCESS_REMOTE_ATOMIC),
    ] {
        let keys = register(&mut device, 0, range(8), access).unwrap();
        assert_eq!(keys.strict, keys.remote);
        assert_eq!(
            nic(|nic| nic.rights.clone()),
            [(keys.remote.get(), IBV_ACCESS_LOCAL_WRITE | remote)].into()
        );
        device.deregister(MemorySlot::new(0)).unwrap();
    }
}

#[test]
fn relaxed_ordering_registers_exposed_memory_twice_or_not_at_all() {
    let _fake = Fake::install(unchanged);
    let mut config = config();
    config.relaxed_ordering = true;
    let mut device = open(&config).unwrap();
    let is_relaxed =
        |key: DeviceKey| nic(|nic| nic.rights[&key.get()]) & IBV_ACCESS_RELAXED_ORDERING != 0;
    // Gets and messages land through the local key.
    assert!(is_relaxed(register(&mut device, 0, range(8), Access::empty()).unwrap().remote));
    let keys = register(&mut device, 1, range(8), Access::WRITE).unwrap();
    assert!(is_relaxed(keys.remote) && !is_relaxed(keys.strict));
    assert_eq!(keys.local.get() + 1, keys.remote.get());

    nic(|nic| nic.failing_call = Some(nic.calls.len() + 1));
    let error = register(&mut device, 2, range(8), Access::WRITE).unwrap_err();
    assert!(error.step().contains("relaxed_ordering"), "{error}");
    assert_eq!(nic(|nic| nic.rights.len()), 3);

    nic(|nic| nic.failing_call = Some(nic.calls.len() + 1));
    device.deregister(MemorySlot::new(1)).unwrap_err();
    device.deregister(MemorySlot::new(1)).unwrap();
    assert_eq!(nic(|nic| nic.rights.len()), 1);
}

#[test]
fn each_step_of_set_up_fails_in_turn_and_nothing_leaks() {
    let calls = {
        let _fake = Fake::install(unchanged);
        let _rig = Rig::try_new(&config()).unwrap();
        nic(|nic| nic.calls.clone())
    };
    let probe = calls.iter().position(|&call| call == "create_qp").unwrap();
    for (number, call) in calls.into_iter().enumerate().filter(|&(_, call)| call != "destroy_qp") {
        let _fake = Fake::install(|nic| nic.failing_call = Some(number));
        // A probe that fails is repeated with less.
        assert_eq!(Rig::try_new(&config()).is_ok(), number == probe, "{number}: {call}");
    }
}

#[test]
fn a_failed_open_or_connect_can_be_repeated() {
    let _fake = Fake::install(|nic| nic.refusal = Some(("create_qp", libc::EIO)));
    let mut device = Verbs::with_library(&FUNCTIONS, None).unwrap();
    device.open(&config(), &Queues::of(&config())).unwrap_err();
    assert_eq!(nic(|nic| nic.live_objects()), 1);
    nic(|nic| nic.refusal = None);
    device.open(&config(), &Queues::of(&config())).unwrap();

    let number = device.create_qp(A).unwrap().number.get();
    let path = path_to(device.address());
    // The GID is checked first.
    for step in 1..4 {
        nic(|nic| nic.failing_call = Some(nic.calls.len() + step));
        assert_eq!(device.connect_qp(A, &path).unwrap_err().os_error(), Some(libc::EIO));
    }
    device.connect_qp(A, &path).unwrap();
    device.connect_qp(A, &path).unwrap_err();
    assert_eq!(nic(|nic| nic.qps[&number].state), IBV_QPS_RTS);
}

#[test]
fn what_cannot_be_destroyed_is_never_reported_as_released() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    nic(|nic| nic.refusal = Some(("destroy_qp", libc::EIO)));
    rig.device.destroy_qp(A).unwrap_err();
    rig.device.create_qp(A).unwrap_err();
    nic(|nic| nic.refusal = None);
    rig.device.destroy_qp(A).unwrap();

    nic(|nic| {
        nic.refusal = Some(("dereg_mr", libc::EIO));
        nic.expected_leaks = vec!["mr", "pd"];
    });
    assert_eq!(rig.device.close().unwrap_err().step(), "deregistering memory");
    rig.device.close().unwrap_err();
    rig.device.deregister(MemorySlot::new(0)).unwrap_err();
}

/// The fake checks that nothing dead is used, that children go first, and that nothing is left.
#[test]
fn calls_in_every_order_misuse_nothing_and_leak_nothing() {
    let steps: [fn(&mut Rig); 9] = [
        |rig| _ = rig.device.close(),
        |rig| _ = rig.device.open(&config(), &Queues::of(&config())),
        |rig| _ = rig.device.deregister(MemorySlot::new(0)),
        |rig| _ = rig.device.create_qp(A),
        |rig| _ = rig.device.connect_qp(A, &path_to(rig.device.address())),
        |rig| rig.device.stop_qp(A),
        |rig| _ = rig.device.destroy_qp(A),
        |rig| {
            rig.device.hold_doorbell();
            _ = rig.send(A, 1, b"held");
        },
        |rig| {
            _ = (
                rig.device.poll_send(),
                rig.device.arm(Wakeups::all()),
                rig.device.tick(at_micros(0)),
            )
        },
    ];
    for order in 0..steps.len().pow(4) {
        let _fake = Fake::install(|nic| nic.port.gid_tbl_len = 1);
        let mut rig = Rig::new();
        (0..4).for_each(|place| steps[order / steps.len().pow(place) % steps.len()](&mut rig));
    }
}

#[test]
fn a_device_that_is_not_open_and_a_slot_that_is_not_connected_refuse_work() {
    let _fake = Fake::install(unchanged);
    let refused = Err(PostError::Failed(rclink::Fault::LocalOperation));
    let mut rig = Rig::new();
    let (new, empty, beyond) = (QpSlot::new(2), QpSlot::new(3), QpSlot::new(u16::MAX));
    rig.device.create_qp(new).unwrap();
    rig.device.create_qp(beyond).unwrap_err();
    for slot in [new, empty, beyond] {
        assert_eq!(rig.send(slot, 0, b"x"), refused);
        assert_eq!(rig.post(slot, &[work(0, Opcode::Send, &[])]), refused);
    }
    let word = [rig.sge(0, 8)];
    let swap = Opcode::Atomic(RemoteAddress::default(), Atomic::Swap(1u64).into());
    assert_eq!(rig.post(A, &[work(0, Opcode::Send, &word), work(1, swap, &word)]), refused);
    assert_eq!(rig.post(A, &[work(0, Opcode::Send, &[word[0]; 6])]), refused);
    for len in [0, 65, 2000] {
        assert_eq!(rig.send(A, 0, &vec![0; len]), refused);
    }
    rig.device.close().unwrap();
    for device in [rig.device, Verbs::with_library(&FUNCTIONS, None).unwrap()] {
        rig.device = device;
        assert_eq!(rig.send(A, 0, b"x"), refused);
        assert!(rig.device.poll_receive().is_none() && rig.device.poll_send().is_none());
        assert_eq!(rig.device.arm(Wakeups::all()), Err(Error::Unsupported));
        assert!(!rig.device.reaches(&rig.device.address()));
    }
    assert_eq!(nic(|nic| nic.calls_of("post_send")), 0);
}

#[test]
fn a_receive_pool_must_lie_within_its_registration() {
    let _fake = Fake::install(unchanged);
    let mut device = open(&config()).unwrap();
    let key = register(&mut device, 0, range(1000), Access::empty()).unwrap().local;
    let mut attach = |stride, len, count, key| {
        // SAFETY: no buffer is posted.
        unsafe {
            device.attach_receive_pool(ReceivePool::new(
                NonNull::dangling(),
                stride,
                len,
                count,
                key,
            ))
        }
    };
    attach(100, 100, 11, key).unwrap_err();
    attach(usize::MAX, 100, 3, key).unwrap_err();
    attach(10, 100, 2, key).unwrap_err();
    attach(100, 100, 10, DeviceKey::new(9999)).unwrap_err();
    attach(100, 100, 10, key).unwrap();
    attach(100, 100, 10, key).unwrap_err();
}

/// Safe code chooses those ids, and an iface could take them for its own.
#[test]
fn the_fault_wrapper_replays_no_work_from_before_it_was_opened() {
    let (_fake, config) = (Fake::install(unchanged), config());
    let mut device = rclink_loopback::Faulty::new(open(&config).unwrap());
    device.create_qp(A).unwrap();
    device.connect_qp(A, &path_to(device.address())).unwrap();
    let work = Inline::new(WrId::new(1), WorkFlags::empty(), None, 1);
    device.post_inline(A, work, |_| {}).unwrap();
    device.destroy_qp(A).unwrap();
    device.close().unwrap();
    device.open(&config, &Queues::of(&config)).unwrap();
    device.replay_stale_completions(Ok(()));
    assert_eq!(device.poll_send(), None);
}
