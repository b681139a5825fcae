use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::device::{DeviceAddress, LinkKind, QpIdentity, QpNumber};
use crate::ops::Address;
use crate::testing::seeded;
use crate::{Access, Error, Invalid, Mtu};

/// As UCX packs RoCE v2 on 198.51.100.1, with an MTU of 1024.
const DEVICE: [u8; 18] = [0x4a, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 198, 51, 100, 1, 3];
const ENDPOINT: [u8; 4] = [0, 0x12, 0x34, 0x56];
const MALFORMED: Error = Error::Invalid(Invalid::Malformed);

fn with_endpoint(endpoint: &[u8]) -> Result<Addresses, Error> {
    Addresses::from_bytes(&DEVICE, &[], endpoint)
}

fn own() -> Address {
    Address {
        device: DeviceAddress::new(LinkKind::RDMA, DEVICE),
        qp: QpIdentity::new(QpNumber::new(0x56_3412), Psn::new(99)),
        segment_size: 8256,
        mtu: Mtu::Bytes1024,
        read_depth: 16,
        served_reads: 16,
        grants: true,
        receive_depth: None,
    }
}

#[test]
fn our_addresses_are_ucxs_bytes() {
    let raw = Addresses::of(&own()).unwrap();
    assert_eq!([raw.device(), raw.iface(), raw.endpoint()], [&DEVICE[..], &[], &ENDPOINT]);
    let elsewhere = Address { device: DeviceAddress::new(LinkKind::LOOPBACK, DEVICE), ..own() };
    assert_eq!(Addresses::of(&elsewhere), Err(Error::Unsupported));
}

#[test]
fn every_form_of_endpoint_address_gives_the_queue_pair() {
    for form in [&[0, 9, 0, 1][..], &[2, 9, 0, 1], &[1, 9, 0, 1, 5], &[3, 9, 0, 1, 5, 6, 7]] {
        let address = PeerConfig::new().address(&with_endpoint(form).unwrap(), &own(), false);
        assert_eq!(address.unwrap().qp, QpIdentity::new(QpNumber::new(0x01_0009), Psn::new(0)));
    }
}

#[test]
fn truncated_padded_and_foreign_addresses_are_refused() {
    for len in 0..DEVICE.len() {
        assert_eq!(Addresses::from_bytes(&DEVICE[..len], &[], &ENDPOINT), Err(MALFORMED));
    }
    for device in [&[&DEVICE[..], &[0]].concat()[..], &[0; 200], &own().to_bytes()] {
        assert_eq!(Addresses::from_bytes(device, &[], &ENDPOINT), Err(MALFORMED));
    }
    assert_eq!(Addresses::from_bytes(&DEVICE, &[1], &ENDPOINT), Err(MALFORMED));
    let endpoints: [&[u8]; 7] = [
        &[],
        &[0, 9, 0],
        &[0, 9, 0, 0, 0],
        &[1, 9, 0, 0],
        &[1, 9, 0, 0, 5, 6],
        &[4, 9, 0, 0],
        &[0; 4],
    ];
    for endpoint in endpoints {
        assert_eq!(with_endpoint(endpoint), Err(MALFORMED), "{endpoint:?}");
    }
}

#[test]
fn settings_that_ucx_would_overrun_are_refused_by_name() {
    let peer = with_endpoint(&ENDPOINT).unwrap();
    let refusal = |config: PeerConfig, own: Address, by_grant| {
        config.address(&peer, &own, by_grant).err().map(|error| error.step())
    };
    let usual = |own| refusal(PeerConfig::new(), own, true);
    assert_eq!(usual(Address { segment_size: 8255, ..own() }), Some("segment_size"));
    assert_eq!(usual(Address { mtu: Mtu::Bytes2048, ..own() }), Some("path_mtu"));
    for mtu in [Mtu::Bytes512, Mtu::Bytes1024, Mtu::Bytes4096] {
        assert_eq!(usual(Address { mtu, ..own() }), None);
    }
    let deeper = PeerConfig { max_rd_atomic: Some(17), ..PeerConfig::new() };
    assert_eq!(refusal(deeper, own(), false), Some("max_rd_atomic"));
    let empty = PeerConfig { segment_size: 0, ..PeerConfig::new() };
    assert_eq!(refusal(empty, own(), false), Some("the peer's segment size"));
    let uncontrolled = PeerConfig { fc_enable: false, ..PeerConfig::new() };
    assert_eq!(refusal(uncontrolled.clone(), own(), true), Some("flush_mode"));
    assert!(!uncontrolled.address(&peer, &own(), false).unwrap().grants);
}

#[test]
fn a_fenced_put_takes_the_second_key_unless_that_is_absent_or_shifted() {
    let keys = |packed: [u8; 8], endpoint: &[u8]| {
        let key = Key::from_bytes(&packed, 64, 8).unwrap();
        let key = key.to_remote(&with_endpoint(endpoint).unwrap());
        [false, true].map(|strict| key.target(strict).key.get())
    };
    let both = [7, 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(keys([7, 0, 0, 0, 0xff, 0xff, 0xff, 0xff], &ENDPOINT), [7, 7]);
    assert_eq!(keys(both, &ENDPOINT), [7, 0]);
    assert_eq!(keys(both, &[1, 9, 0, 0, 5]), [7, 7]);
    assert_eq!(keys(both, &[3, 9, 0, 0, 5, 6, 7]), [7, 0]);
}

#[test]
fn a_key_keeps_its_bytes_and_the_bounds_that_were_stated() {
    for packed in [[0xe7, 3, 0, 0, 0xff, 0xff, 0xff, 0xff], [1, 2, 3, 4, 5, 6, 7, 8]] {
        let key = Key::from_bytes(&packed, 4096, 100).unwrap();
        let remote = key.to_remote(&with_endpoint(&ENDPOINT).unwrap());
        assert_eq!(remote.permit(Access::all(), 100), Ok(()));
        assert_eq!(remote.permit(Access::READ, 101), Err(Invalid::OutOfBounds));
        let later = Key::of(&remote.at(10));
        assert_eq!((later.packed(), later.address(), later.len()), (&packed, 4106, 90));
    }
    for len in (0..32).filter(|&len| len != Key::PACKED_LEN) {
        assert_eq!(Key::from_bytes(&[1; 32][..len], 0, 1), Err(MALFORMED));
    }
    assert_eq!(Key::from_bytes(&[0xff; 8], 0, 1), Err(MALFORMED));
    assert_eq!(Key::from_bytes(&[1; 8], u64::MAX, 1), Err(MALFORMED));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn garbage_is_refused_or_kept_exactly(
        device in vec(any::<u8>(), 0..24),
        flags in 0..8u8,
        rest in vec(any::<u8>(), 0..8),
    ) {
        let endpoint = [&[flags][..], &rest].concat();
        for (device, endpoint) in [(&device[..], &ENDPOINT[..]), (&DEVICE, &endpoint)] {
            match Addresses::from_bytes(device, &[], endpoint) {
                Ok(raw) => prop_assert_eq!((raw.device(), &raw.endpoint()[1..]), (device, &endpoint[1..4])),
                Err(error) => prop_assert_eq!(error, MALFORMED),
            }
        }
    }
}
