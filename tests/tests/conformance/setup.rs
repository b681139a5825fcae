//! Opening and closing, on devices that lack things and at the smallest sizes.

use rclink::FlushMode;
use rclink::device::{DeviceFeatures, DeviceOps};
use rclink::transport::{AtomicKinds, Operations, RcIface};

use crate::prelude::*;

on_every_backend!(
    every_size_of_0_1_or_2_is_refused_by_name_or_works,
    the_smallest_settings_work_all_together,
    the_small_configuration_works,
    a_setting_that_needs_devx_is_refused_by_name,
    relaxed_ordering_is_refused_by_name_or_works,
    storage_that_is_too_small_is_refused,
    a_device_that_lacks_a_feature_does_the_rest,
    each_set_up_step_can_fail_and_leaves_nothing_behind,
    things_can_be_dropped_in_every_order,
    closing_ends_every_operation_and_hands_back_its_buffers,
    a_close_that_the_device_refuses_hands_nothing_back,
    a_qp_that_will_not_go_keeps_its_place_and_its_buffers,
);

/// Runs each operation that is not `unsupported` several times, and checks its effect.
#[track_caller]
fn exercise(p: &mut Pair, unsupported: &[Operation]) {
    let (mut region, key) = p.b.region(&[0; 8], Access::all());
    let lacking = if p.a.is_on_sockets() { Operation::ONE_SIDED } else { &[] };
    let unsupported = &[unsupported, lacking].concat();
    assert_refused(&mut p.a, unsupported, p.ab, key, Error::Unsupported);
    let mut buffer = Some(p.a.buffer(&[0; 8]));
    for operation in Operation::ALL.iter().filter(|operation| !unsupported.contains(operation)) {
        region.store(0, 100_u64).unwrap();
        for number in 0..4 {
            let started =
                p.retry(|p| operation.start_numbered(&mut *p.a, p.ab, key, &mut buffer, number));
            let Some(done) = started.map(|completion| p.finish(completion)) else { continue };
            assert_eq!(done.status, Ok(()));
            if Operation::GETS.contains(operation) {
                let fetched = done.buffers.first().map_or(&done.bytes[..], |buffer| buffer);
                assert_eq!(fetched, 100_u64.to_ne_bytes());
            }
            buffer = buffer.or(done.buffers.into_iter().next());
        }
        p.flush();
        if Operation::MESSAGES.contains(operation) {
            p.deliver_in_order(4);
            p.b.seen.messages.clear();
        }
        let word = match operation {
            _ if Operation::PUTS.contains(operation) => 3_u64.to_le(),
            _ if Operation::ATOMICS.contains(operation) => 106,
            _ => 100,
        };
        assert_eq!(region.load(0), Ok(word), "{operation:?}");
    }
}

fn every_size_of_0_1_or_2_is_refused_by_name_or_works(rig: &Rig) {
    type Setter = fn(&mut Config, u16);
    let sizes: [(&str, u16, Setter); 14] = [
        ("max_endpoints", 1, |c, size| c.max_endpoints = size),
        ("max_completions", 2, |c, size| c.max_completions = size),
        ("max_pending", 0, |c, size| c.max_pending = size),
        ("max_kept", 0, |c, size| c.max_kept = size),
        ("tx_queue_len", 2, |c, size| c.tx_queue_len = size),
        ("tx_cq_len", 2, |c, size| c.tx_cq_len = size.into()),
        ("tx_buffers", 2, |c, size| c.tx_buffers = size),
        ("tx_cq_moderation", 0, |c, size| c.tx_cq_moderation = size),
        ("tx_max_poll", 1, |c, size| c.tx_max_poll = size),
        ("tx_get_bytes", 1, |c, size| c.tx_get_bytes = Some(size.into())),
        ("rx_queue_len", 1, |c, size| c.rx_queue_len = size),
        ("rx_max_poll", 1, |c, size| c.rx_max_poll = size),
        ("rx_max_batch", 1, |c, size| c.rx_max_batch = size),
        ("fc_window", 1, |c, size| c.fc_window = size),
    ];
    for (name, least, set) in sizes {
        for size in 0..=2 {
            let settings = config(|c| set(c, size));
            println!("{name} = {size}");
            if size >= least {
                exercise(&mut rig.pair(&settings), &[]);
            } else {
                let error = rig.open(rig.device(&config(|_| {})), &settings).unwrap_err();
                assert_eq!((error.kind(), error.step()), (SetupErrorKind::Invalid, name));
            }
        }
    }
}

fn the_smallest_settings_work_all_together(rig: &Rig) {
    for (max_endpoints, flush_mode) in [(1, FlushMode::Auto), (2, FlushMode::Grant)] {
        let smallest = config(|c| {
            (c.max_endpoints, c.flush_mode, c.segment_size) = (max_endpoints, flush_mode, 64);
            (c.max_completions, c.max_pending, c.max_kept, c.max_am_header) = (2, 0, 0, 9);
            (c.tx_queue_len, c.tx_cq_len, c.tx_buffers, c.tx_max_poll) = (2, 2, 2, 1);
            (c.rx_queue_len, c.rx_max_poll, c.rx_max_batch, c.fc_window) = (1, 1, 1, 1);
        });
        exercise(&mut rig.pair(&smallest), &[]);
    }
}

fn the_small_configuration_works(rig: &Rig) {
    exercise(&mut rig.pair(&Config::small()), &[]);
}

fn a_setting_that_needs_devx_is_refused_by_name(rig: &Rig) {
    let settings = [
        ("ooo_rw", config(|c| c.ooo_rw = true)),
        ("log_ack_req_freq", config(|c| c.log_ack_req_freq = Some(4))),
        ("exp_backoff", config(|c| c.exp_backoff = 1)),
        ("tx_inline_resp", config(|c| c.tx_inline_resp = Some(32))),
        ("rx_inline", config(|c| c.rx_inline = Some(32))),
    ];
    for (name, config) in settings {
        let error = rig.open(rig.device(&config), &config).unwrap_err();
        assert_eq!((error.kind(), error.step()), (SetupErrorKind::Unsupported, name));
        assert!(error.to_string().contains("DEVX"), "{error}");
    }
}

fn relaxed_ordering_is_refused_by_name_or_works(rig: &Rig) {
    let config = config(|c| c.relaxed_ordering = true);
    let device = rig.device(&config);
    if device.info().features.contains(DeviceFeatures::RELAXED_ORDERING) {
        let mut p = rig.pair(&config);
        exercise(&mut p, &[]);
        // The first put after a fence goes by the region's other key.
        let (region, key) = p.b.region(&[0; 4], Access::WRITE);
        p.a.put_short(p.ab, key, b"data").unwrap();
        p.a.fence(p.ab).unwrap();
        p.a.put_short(p.ab, key.at(3), b"!").unwrap();
        p.flush();
        assert_eq!(read(&region, 4), b"dat!");
    } else {
        let error = rig.open(device, &config).unwrap_err();
        assert_eq!((error.kind(), error.step()), (SetupErrorKind::Unsupported, "relaxed_ordering"));
    }
}

fn storage_that_is_too_small_is_refused(rig: &Rig) {
    let config = config(|_| {});
    for len in [0, config.iface_storage_bytes() - 1] {
        let mut storage = rclink_host::allocate(config.iface_storage_bytes()).unwrap();
        drop(storage.split_off(len));
        let error = RcIface::open(rig.device(&config), &config, storage, rig.clock).unwrap_err();
        assert_eq!((error.kind(), error.value()), (SetupErrorKind::Exhausted, Some(len as u64)));
    }
    // The size allows for any alignment, and the contents do not matter.
    let [a, b] = [1, 63].map(|offset| {
        let mut block = rclink_host::allocate(config.iface_storage_bytes() + offset).unwrap();
        block.fill(0xa5);
        rig.open_in(rig.device(&config), &config, block.split_off(offset).unwrap()).unwrap()
    });
    exercise(&mut Pair::new(a, b), &[]);
}

fn a_device_that_lacks_a_feature_does_the_rest(rig: &Rig) {
    let lacks: [(Feature, &[Operation]); 6] = [
        (Feature::Inline, &[]),
        (Feature::Gather, &[Operation::AmZcopy]),
        (Feature::Atomics, Operation::ATOMICS),
        (Feature::EmptyWrite, &[]),
        (Feature::Read, Operation::GETS),
        (Feature::Write, Operation::PUTS),
    ];
    for (feature, unsupported) in lacks {
        println!("without {feature:?}");
        let mut p = rig.pair_on(&config(|_| {}), |device| device.without(feature));
        let limits = *p.a.capabilities();
        let has = |operations| limits.operations.contains(operations);
        assert_eq!(has(Operations::AM_ZCOPY), feature != Feature::Gather);
        assert_eq!(has(Operations::GET), rig.has_rma() && feature != Feature::Read);
        assert_eq!(has(Operations::PUT), rig.has_rma() && feature != Feature::Write);
        let has_atomics = limits.atomics64 != AtomicKinds::empty();
        assert_eq!(has_atomics, rig.has_rma() && feature != Feature::Atomics);
        exercise(&mut p, unsupported);
    }

    let bare = |device| lacks.iter().fold(device, |device: Wrapper, lack| device.without(lack.0));
    let unsupported = lacks.map(|(_, unsupported)| unsupported).concat();
    exercise(&mut rig.pair_on(&config(|_| {}), bare), &unsupported);

    let config = config(|c| c.flush_mode = FlushMode::EmptyWrite);
    let error = rig.open(rig.device(&config).without(Feature::EmptyWrite), &config).unwrap_err();
    assert_eq!((error.kind(), error.step()), (SetupErrorKind::Unsupported, "flush_mode"));
}

fn each_set_up_step_can_fail_and_leaves_nothing_behind(rig: &Rig) {
    let config = config(|c| (c.max_endpoints, c.max_registrations) = (1, 2));
    let mut b = rig.node(&config);
    for skip in 0..b.device().tally().setup_steps {
        let device = rig.device(&config);
        device.fail_setup_step(skip as u32);
        assert_eq!(rig.open(device, &config).unwrap_err().kind(), SetupErrorKind::Device);
    }

    // Every table has exactly the room that is used, so a failed step that kept a place shows.
    fn fail_then_do<T>(
        node: &mut Node,
        mut step: impl FnMut(&mut Node) -> Result<T, rclink::SetupError>,
    ) -> T {
        node.device().fail_setup_step(0);
        assert_eq!(step(node).err().map(|error| error.kind()), Some(SetupErrorKind::Device));
        step(node).unwrap()
    }
    let mut a = rig.node(&config);
    let ab = fail_then_do(&mut a, |a| a.create_endpoint());
    let ba = b.create_endpoint().unwrap();
    fail_then_do(&mut a, |a| a.connect(ab, &b.address(ba).unwrap()));
    b.connect(ba, &a.address(ab).unwrap()).unwrap();
    let mut buffer = rclink_host::allocate(8).unwrap();
    fail_then_do(&mut a, |a| a.register(&mut buffer));
    let mut region = rclink::Region::new(rclink_host::allocate(8).unwrap());
    fail_then_do(&mut a, |a| a.expose(&mut region, Access::READ));
    assert_works(&mut Pair { a, b, ab, ba });
}

fn things_can_be_dropped_in_every_order(rig: &Rig) {
    for order in 0..24 {
        let Pair { mut a, mut b, ab, .. } =
            rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 2));
        let (region, key) = b.region(&[0; 64], Access::all());
        let mut idle_part = a.buffer(&[0; 64]);
        let busy_part = idle_part.split_off(32).unwrap();
        let _ = match rig.has_rma() {
            true => a.get_zcopy(ab, key, busy_part).unwrap(),
            false => a.am_zcopy(ab, ID, &[], busy_part).unwrap(),
        };
        Operation::all_of(&a).iter().for_each(|operation| _ = operation.post(&mut a, ab, key));

        let mut nodes = [Some(a), Some(b)];
        let (mut region, mut idle_part) = (Some(region), Some(idle_part));
        let (mut left, mut choices) = (vec![0, 1, 2, 3], order);
        while !left.is_empty() {
            let choice = choices % left.len();
            choices /= left.len();
            match left.remove(choice) {
                2 => drop(region.take()),
                3 => drop(idle_part.take()),
                node => drop(nodes[node].take()),
            }
            nodes.iter_mut().flatten().for_each(|node| _ = node.poll());
        }
    }
    exercise(&mut rig.pair(&config(|_| {})), &[]);
}

/// Closes `a` with one of each operation stuck behind a full receive queue, and gives what its handler took.
fn close_while_busy(rig: &Rig, refuse: bool) -> (Result<(), rclink::SetupError>, Vec<Done>) {
    let mut p = rig.unequal_pair(&config(|_| {}), &config(|c| c.rx_queue_len = 1));
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    let ended = Operation::AmZcopy.post(&mut p.a, p.ab, key).unwrap();
    p.a.until("the first send", |a| a.is_finished(ended).unwrap());
    if p.b.is_on_sockets() {
        fill_receiver(&mut p, 0);
    }
    Operation::all_of(&p.a).iter().for_each(|operation| _ = operation.post(&mut p.a, p.ab, key));
    p.a.pending_add(p.ab, 0).unwrap();

    let taken = Shelf::default();
    p.a.seen = Recorder::default();
    p.a.on_completion(with!(taken => move |context, completion| {
        taken.push(Done::from(context.take(completion).unwrap().unwrap()));
    }));
    p.a.device().refuse_teardown(refuse);
    let Node { iface, mut seen, .. } = p.a;
    let closed = iface.close(&mut seen);
    assert_eq!(seen.errors, []);
    (closed, taken.take())
}

fn closing_ends_every_operation_and_hands_back_its_buffers(rig: &Rig) {
    let (closed, taken) = close_while_busy(rig, false);
    assert_eq!(closed, Ok(()));
    let (operations, buffers) = if rig.has_rma() { (7, 4) } else { (1, 1) };
    let statuses = Vec::from_iter(taken.iter().map(|done| done.status));
    assert_eq!(statuses, vec![Err(Error::Canceled); operations]);
    assert_eq!(taken.iter().map(|done| done.buffers.len()).sum::<usize>(), buffers);
}

fn a_close_that_the_device_refuses_hands_nothing_back(rig: &Rig) {
    let (closed, taken) = close_while_busy(rig, true);
    assert_eq!(closed.unwrap_err().kind(), SetupErrorKind::Device);
    let operations = if rig.has_rma() { 7 } else { 1 };
    assert_eq!(Vec::from_iter(taken.iter().map(|done| done.buffers.len())), vec![0; operations]);
}

fn a_qp_that_will_not_go_keeps_its_place_and_its_buffers(rig: &Rig) {
    let mut p = rig.pair(&config(|c| c.max_endpoints = 2));
    let stuck = p.link();
    let (_region, key) = p.b.region(&[0; 8], Access::all());
    p.a.device().refuse_teardown(true);
    p.a.device().hold_completions(true);
    let got = Operation::GetZcopy.post_or_send(&mut p.a, stuck.ab, key);
    p.a.destroy_and_wait(stuck.ab);
    // For all that the iface knows, the device is still writing the buffer.
    let done = p.finish(got);
    assert_eq!((done.status, done.buffers.len()), (Err(Error::Canceled), 0));
    assert_eq!(p.a.create_endpoint().unwrap_err().kind(), SetupErrorKind::Exhausted);
    p.a.pass(2 * SECOND);
    assert_eq!(p.a.device().tally().qps, 2);

    p.a.device().refuse_teardown(false);
    p.a.device().hold_completions(false);
    p.a.pass(2 * SECOND);
    p.a.create_endpoint().expect("the place is back");
    assert_eq!(p.a.device().tally().qps, 2);
    p.deliver(usize::from(!rig.has_rma()));
    p.b.seen.messages.clear();
    exercise(&mut p, &[]);
}
