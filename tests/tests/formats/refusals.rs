//! Addresses and keys of another version, or of the wrong length, are refused.

use rclink::{Invalid, RegionKey, WorkerAddress};

use crate::prelude::*;

const ADDRESS: &str = "'A' 03 01 05 40200000 56341200 efcdab00 10 0000 02 03 003412";
const KEY: &str = "'K' 01 05 01 0201 14131211 24232221 0070000000000000 0001000000000000";

type Unpack = fn(&[u8]) -> Option<Error>;

/// Each packed form, and the error that unpacking gives.
fn forms() -> [(Vec<u8>, Unpack); 4] {
    let worker =
        format!("'W' 06 01 02 2000 80000000 04 07 000000 00 18 e8030000 d4300000 00 01 {ADDRESS}");
    [
        (bytes(ADDRESS), |bytes| Address::from_bytes(bytes).err()),
        (bytes(KEY), |bytes| RemoteKey::from_bytes(bytes).err()),
        (bytes(&worker), |bytes| WorkerAddress::from_bytes(bytes).err()),
        (bytes(&format!("'R' 01 01 {KEY}")), |bytes| RegionKey::from_bytes(bytes).err()),
    ]
}

#[test]
fn an_earlier_or_later_version_is_named() {
    for (mut packed, unpack) in forms() {
        assert_eq!(unpack(&packed), None);
        for version in [packed[1] - 1, packed[1] + 1] {
            packed[1] = version;
            let error = unpack(&packed).unwrap();
            assert_eq!(error, Invalid::UnknownVersion(version).into());
            let advice = format!("format version {version}; upgrade");
            assert!(error.to_string().contains(&advice), "{error}");
        }
    }
}

#[test]
fn missing_bytes_are_malformed() {
    for (packed, unpack) in forms() {
        for len in 0..packed.len() {
            assert_eq!(unpack(&packed[..len]), Some(Invalid::Malformed.into()), "{len} bytes");
        }
    }
}

#[test]
fn trailing_bytes_are_malformed() {
    for (mut packed, unpack) in forms() {
        packed.push(0);
        assert_eq!(unpack(&packed), Some(Invalid::Malformed.into()), "{}", hex(&packed));
    }
}

#[test]
fn unknown_features_and_rights_are_malformed() {
    let [address, key, ..] = forms();
    for (mut packed, unpack) in [address, key] {
        packed[2] |= 0x80;
        assert_eq!(unpack(&packed), Some(Invalid::Malformed.into()), "{}", hex(&packed));
    }
}

#[test]
fn a_shared_memory_name_with_trailing_bytes_is_unreachable() {
    let rig = Rig::new(backend::Shm);
    let [mut a, mut b] = [(); 2].map(|()| rig.node(&config(|_| {})));
    let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    let packed = b.address(ba).unwrap().to_bytes();
    let longer = bytes(&format!("{} 16 {} 00", hex(&packed[..20]), hex(&packed[21..])));
    let error = a.connect(ab, &Address::from_bytes(&longer).unwrap()).unwrap_err();
    assert_eq!(error.kind(), rclink::SetupErrorKind::Unreachable);
}
