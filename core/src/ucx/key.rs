//! UCX's packed remote keys.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::Addresses;
use crate::collections::Slot;
use crate::device::{DeviceKey, MemoryKeys};
use crate::memory::RemoteKey;
use crate::{Access, AtomicMode, Error, Invalid};

const NO_KEY: u32 = u32::MAX;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    direct: U32,
    /// For atomics, and for the first put after a fence.
    atomic: U32,
}

/// What a UCT program needs in order to use some memory.
///
/// UCX's packed key names a registration, but not where that lies or what it allows. The address
/// and the length travel beside it, by the program's own means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Key {
    packed: [u8; Self::PACKED_LEN],
    address: u64,
    len: u64,
}

impl Key {
    /// The length of a packed key.
    pub const PACKED_LEN: usize = 8;

    /// The key to one of our regions, to be sent to UCX. UCX checks neither bounds nor rights; our
    /// device does, and fails the connection. It refuses atomics in [`AtomicMode::Cpu`] likewise.
    pub fn of(key: &RemoteKey) -> Self {
        let (direct, strict) = (key.target(false), key.target(true));
        let atomic = if strict.key == direct.key { NO_KEY } else { strict.key.get() };
        let packed = Packed { direct: direct.key.get().into(), atomic: atomic.into() };
        Self { packed: transmute!(packed), address: direct.address, len: key.len() }
    }

    /// Takes what `uct_md_mkey_pack` wrote, for the `len` bytes at the peer's `address`.
    ///
    /// # Errors
    /// [`Invalid::Malformed`] if `packed` has another length or names no key, or the range wraps.
    /// Any other eight bytes could be a key, and only the peer's device can tell.
    pub fn from_bytes(packed: &[u8], address: u64, len: u64) -> Result<Self, Error> {
        let packed = Packed::read_from_bytes(packed).map_err(|_| Invalid::Malformed)?;
        if packed.direct == NO_KEY || address.checked_add(len).is_none() {
            return Err(Invalid::Malformed.into());
        }
        Ok(Self { packed: transmute!(packed), address, len })
    }

    /// What `uct_rkey_unpack` takes.
    pub const fn packed(&self) -> &[u8; Self::PACKED_LEN] {
        &self.packed
    }

    /// The `remote_addr` of the first byte.
    pub const fn address(&self) -> u64 {
        self.address
    }

    /// The bytes from there on.
    pub const fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are none.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The key for operations on an endpoint that is connected to `owner`.
    ///
    /// It allows everything within the stated range. If the registration is smaller, or grants
    /// less, the peer's device refuses the operation and the connection is lost.
    pub fn to_remote(&self, owner: &Addresses) -> RemoteKey {
        let Packed { direct, atomic } = transmute!(self.packed);
        let mut keys = MemoryKeys::new(DeviceKey::default(), DeviceKey::new(direct.get()));
        if atomic != NO_KEY && !owner.has_atomic_offset {
            keys.strict = DeviceKey::new(atomic.get());
        }
        RemoteKey::new(self.address, self.len, keys, Access::all(), AtomicMode::Device, Slot::FIRST)
    }
}
