//! Keys to registered memory: a device's own, and the one that is sent to a peer.

use core::ptr::NonNull;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::AtomicMode;
use crate::format::Format;
use crate::slot::Slot;
use crate::{Error, Invalid};

flags! {
    /// What peers may do with a region.
    pub struct Access: u8 {
        /// Get from it.
        const READ = 1 << 0;
        /// Put into it.
        const WRITE = 1 << 1;
        /// Perform atomic operations on it.
        const ATOMIC = 1 << 2;
    }
}

name! {
    /// A device's key to a registration: an lkey or an rkey.
    DeviceKey(u32)
}

/// The keys to a registration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct MemoryKeys {
    /// For SGEs.
    pub local: DeviceKey,
    /// For peers.
    pub remote: DeviceKey,
    /// For peers, where an access must come after earlier writes. It is the same as `remote`,
    /// except under relaxed ordering.
    pub strict: DeviceKey,
    /// The memory came from the device's own [`allocate`](crate::device::DeviceOps::allocate).
    pub is_own_memory: bool,
    /// What the device adds to an address in this process to get its I/O virtual address (IOVA), by
    /// which peers and SGEs name the memory. It wraps, and is a multiple of the page size.
    pub iova_offset: u64,
}

impl MemoryKeys {
    /// The keys of a strictly ordered registration.
    pub const fn new(local: DeviceKey, remote: DeviceKey) -> Self {
        Self { local, remote, strict: remote, is_own_memory: false, iova_offset: 0 }
    }

    /// The address by which peers name the start of `memory`.
    pub(crate) fn iova(&self, memory: NonNull<[u8]>) -> u64 {
        (memory.cast::<u8>().expose_provenance().get() as u64).wrapping_add(self.iova_offset)
    }
}

record! {
    /// A place in a peer's memory.
    #[derive(Default, PartialEq, Eq)]
    #[cfg_attr(feature = "defmt", derive(defmt::Format))]
    pub struct RemoteAddress {
        /// The address, as the peer's key gives it.
        pub address: u64,
        /// The peer's key to it.
        pub key: DeviceKey,
    }
}

/// A place in a peer's [`Region`](super::Region), and the right to use it.
///
/// Its bounds and rights are checked before sending, to give a clear error. The peer's device
/// checks them again, so a forged key gains nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "uct_rkey_t")]
pub struct RemoteKey {
    address: u64,
    len: u64,
    key: DeviceKey,
    strict_key: DeviceKey,
    access: Access,
    mode: AtomicMode,
    /// The region's place in its owner's registry, for atomics that the owner's CPU performs.
    registration: Slot,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    format: Format,
    access: u8,
    cpu_atomics: u8,
    registration: U16,
    key: U32,
    strict_key: U32,
    address: U64,
    len: U64,
}

const FORMAT: Format = Format::new(b'K', 1);

impl RemoteKey {
    /// The length of a packed key.
    pub const PACKED_LEN: usize = 30;

    pub(crate) const fn new(
        address: u64,
        len: u64,
        keys: MemoryKeys,
        access: Access,
        mode: AtomicMode,
        registration: Slot,
    ) -> Self {
        Self { address, len, key: keys.remote, strict_key: keys.strict, access, mode, registration }
    }

    /// The key for the memory `offset` bytes further on. Past the end, it is empty.
    #[inline]
    #[must_use]
    pub const fn at(self, offset: u64) -> Self {
        let offset = if offset < self.len { offset } else { self.len };
        Self { address: self.address + offset, len: self.len - offset, ..self }
    }

    /// The bytes from this place to the end of the region.
    pub const fn len(&self) -> u64 {
        self.len
    }

    /// Whether no bytes are left.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What the key allows.
    pub const fn access(&self) -> Access {
        self.access
    }

    /// Who performs atomic operations on the region.
    pub const fn atomic_mode(&self) -> AtomicMode {
        self.mode
    }

    /// Packs the key, to be sent to a peer by any means.
    #[doc(alias = "uct_md_mkey_pack")]
    pub fn to_bytes(&self) -> [u8; Self::PACKED_LEN] {
        transmute!(Packed {
            format: FORMAT,
            access: self.access.bits(),
            cpu_atomics: u8::from(self.mode == AtomicMode::Cpu),
            registration: (self.registration.index() as u16).into(),
            key: self.key.get().into(),
            strict_key: self.strict_key.get().into(),
            address: self.address.into(),
            len: self.len.into(),
        })
    }

    /// Unpacks what [`to_bytes`](Self::to_bytes) made.
    ///
    /// # Errors
    /// [`Invalid::Malformed`] or [`Invalid::UnknownVersion`].
    #[doc(alias = "uct_rkey_unpack")]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        FORMAT.check(bytes)?;
        let packed = Packed::read_from_bytes(bytes).map_err(|_| Invalid::Malformed)?;
        let (address, len) = (packed.address.get(), packed.len.get());
        address.checked_add(len).ok_or(Invalid::Malformed)?;
        Ok(Self {
            address,
            len,
            registration: Slot::new(packed.registration.get().into()),
            key: DeviceKey::new(packed.key.get()),
            strict_key: DeviceKey::new(packed.strict_key.get()),
            access: Access::from_bits(packed.access).ok_or(Invalid::Malformed)?,
            mode: match packed.cpu_atomics {
                0 => AtomicMode::Device,
                1 => AtomicMode::Cpu,
                _ => return Err(Invalid::Malformed.into()),
            },
        })
    }

    pub(crate) const fn registration(&self) -> Slot {
        self.registration
    }

    /// Checks that the key allows `access` to `len` bytes.
    #[inline]
    pub(crate) fn permit(&self, access: Access, len: usize) -> Result<(), Invalid> {
        if !self.access.contains(access) {
            Err(Invalid::AccessDenied)
        } else if len as u64 > self.len {
            Err(Invalid::OutOfBounds)
        } else {
            Ok(())
        }
    }

    /// Checks that the key allows an atomic operation on `width` bytes.
    #[inline]
    pub(crate) fn permit_atomic(&self, width: usize) -> Result<(), Invalid> {
        self.permit(Access::ATOMIC, width)?;
        // The low bits decide, and 32-bit targets have no 64-bit division.
        let is_aligned = (self.address as usize).is_multiple_of(width);
        if is_aligned { Ok(()) } else { Err(Invalid::Misaligned) }
    }

    /// The place as a device names it. A `strict` access is placed after earlier writes.
    #[inline]
    pub(crate) const fn target(&self, strict: bool) -> RemoteAddress {
        RemoteAddress::new(self.address, if strict { self.strict_key } else { self.key })
    }
}
