//! What storage, devices and peers bring with them does not leak into a new iface.

use std::ptr::NonNull;

use rclink::device::{DeviceOps, QpSlot};
use rclink::storage::Lease;
use rclink::transport::Address;
use rclink_host::loopback::{fabric, iface_pair, port};

use crate::prelude::*;

on_every_backend!(
    storage_is_used_to_its_capacity_whatever_its_length,
    handles_of_an_earlier_iface_in_the_same_storage_are_stale,
    a_peer_that_allows_no_reads_is_refused,
);

fn storage_is_used_to_its_capacity_whatever_its_length(rig: &Rig) {
    let config = config(|config| config.fc_window = 4);
    let mut storage = rclink_host::allocate(config.iface_storage_bytes()).unwrap();
    storage.set_len(0).unwrap();
    let a = rig.node(&config);
    let mut p = Pair::new(a, rig.open_in(rig.device(&config), &config, storage).unwrap());

    // These need grants, which `b` sends from its storage.
    (0..20).for_each(|number| p.retry(|p| p.a.send(p.ab, number)));
    p.deliver_in_order(20);
    assert_eq!(p.a.seen.messages, []);
}

fn handles_of_an_earlier_iface_in_the_same_storage_are_stale(rig: &Rig) {
    let config = config(|_| {});
    let mut memory = vec![0; config.iface_storage_bytes()];
    let mut earlier = None;
    for _ in 0..2 {
        // SAFETY: the memory outlives the node, and nothing else touches it meanwhile.
        let storage = unsafe { Buffer::from_raw(NonNull::from(&mut *memory), Lease::STATIC) };
        let mut node = rig.open_in(rig.device(&config), &config, storage).unwrap();
        if let Some(earlier) = earlier.replace(node.create_endpoint().unwrap()) {
            assert_eq!(node.status(earlier), Err(STALE));
        }
        rig.clock.advance(Duration::from_micros(1));
    }
}

/// A queue pair with a read depth of zero would hold its first get for ever.
fn a_peer_that_allows_no_reads_is_refused(rig: &Rig) {
    const READ_DEPTH: usize = 16;
    let mut node = rig.node(&config(|config| config.max_rd_atomic = Some(3)));
    let endpoint = node.create_endpoint().unwrap();
    let mut packed = node.address(endpoint).unwrap().to_bytes().to_vec();
    assert_eq!(std::mem::take(&mut packed[READ_DEPTH]), 3);
    let error = node.connect(endpoint, &Address::from_bytes(&packed).unwrap()).unwrap_err();
    assert_eq!(error.kind(), SetupErrorKind::Unsupported, "{error}");
}

/// Completions of its earlier work could pass for the iface's own, and release buffers early.
#[test]
fn a_loopback_port_that_has_had_a_queue_pair_cannot_be_opened() {
    let config = config(|_| {});
    let mut port = port(&fabric().unwrap(), &config).unwrap();
    port.create_qp(QpSlot::new(0)).unwrap();
    port.destroy_qp(QpSlot::new(0)).unwrap();
    let error = rclink_host::iface_on(port, &config).unwrap_err();
    assert_eq!(error.kind(), SetupErrorKind::Invalid, "{error}");
}

#[test]
fn a_hop_limit_is_refused_where_nothing_is_routed() {
    let error = iface_pair(&config(|config| config.hop_limit = 1)).unwrap_err();
    assert_eq!((error.kind(), error.step()), (SetupErrorKind::Unsupported, "hop_limit"));
}
