//! The transport's key, a worker's, and UCX's.

use rclink::{Region, RegionKey, ucx};

use crate::prelude::*;

const KEY: &str = "
    'K' 01            # version
    05                # read and atomic
    01                # the CPU performs atomics
    0201              # registration slot
    14131211          # remote key
    24232221          # strictly ordered remote key
    3837363534333231  # address
    4847464544434241  # length";

#[test]
fn a_remote_key_means_its_fields() {
    let key = RemoteKey::from_bytes(&bytes(KEY)).unwrap();
    assert_eq!((key.access(), key.atomic_mode()), (Access::READ | Access::ATOMIC, AtomicMode::Cpu));
    assert_eq!(key.len(), 0x4142_4344_4546_4748);
    fit(&key.to_bytes(), KEY);

    // UCX packs only the two remote keys.
    let raw = ucx::Key::of(&key);
    assert_eq!(raw.address(), 0x3132_3334_3536_3738);
    fit(raw.packed(), "14131211 24232221");
    assert_eq!(
        ucx::Key::from_bytes(&bytes("14131211 24232221"), raw.address(), key.len()),
        Ok(raw)
    );
}

#[test]
fn an_exposed_region_gives_these_bytes() {
    let mut node = loopback_rig().node(&config(|_| {}));
    for (access, mode, rights) in [
        (Access::READ, AtomicMode::Device, "01 00"),
        (Access::WRITE, AtomicMode::Device, "02 00"),
        (Access::ATOMIC, AtomicMode::Cpu, "04 01"),
    ] {
        let buffer = plain(&[0; 0x120]);
        let address = address_of(&buffer);
        let mut region = Region::with_atomic_mode(buffer, mode);
        let key = node.expose(&mut region, access).unwrap();
        // The iface chooses the slot, and the device the two keys.
        let layout = format!("'K' 01 {rights} ??00 ???????? ???????? {address} 2001000000000000");
        let free = fit(&key.to_bytes(), &layout);
        assert_eq!(RemoteKey::from_bytes(&fill(&layout, &free)), Ok(key));
        node.revoke(&mut region).unwrap();
    }
}

#[test]
fn a_region_key_has_a_key_for_each_iface() {
    for count in 1..=4 {
        let layout = format!("'R' 01 {count:02x} {}", format!("{KEY}\n").repeat(count));
        let key = RegionKey::from_bytes(&bytes(&layout)).unwrap();
        assert_eq!((key.len(), key.atomic_mode()), (0x4142_4344_4546_4748, AtomicMode::Cpu));
        fit(&key.to_bytes(), &layout);
    }

    let (rig, config) = (loopback_rig(), worker_config(|_| {}));
    let mut worker = Station::new([(); 2].map(|()| rig.node(&config).iface), &config, rig.clock);
    let buffer = plain(&[0; 0x120]);
    let each =
        format!("'K' 01 03 00 ??00 ???????? ???????? {} 2001000000000000", address_of(&buffer));
    let mut region = Region::new(buffer);
    let key = worker.expose(&mut region, Access::READ | Access::WRITE).unwrap();
    fit(&key.to_bytes(), &format!("'R' 01 02 {each} {each}"));
}
