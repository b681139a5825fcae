//! What the topics share.

pub use rclink::prelude::*;
pub use rclink::transport::{Address, RemoteKey};
pub use rclink::{Access, Atomic, AtomicMode, Config, Error, Fault, Mtu};
pub use rclink_tests::*;

pub use crate::layout::{bytes, fill, fit, hex};

/// A buffer's address, as a field.
pub fn address_of(buffer: &[u8]) -> String {
    hex(&(buffer.as_ptr().addr() as u64).to_le_bytes())
}

/// The key to 256 bytes with every right, at an address and a remote key that were on the wire.
pub fn key_to(remote_key: &[u8], address: &[u8]) -> RemoteKey {
    let (key, address) = (hex(remote_key), hex(address));
    let packed = bytes(&format!("'K' 01 07 00 0000 {key} {key} {address} 0001000000000000"));
    RemoteKey::from_bytes(&packed).unwrap()
}
