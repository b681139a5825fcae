//! What the protocols' headers are made of. All fields are little-endian, and nothing is padded.
//!
//! Each protocol defines its own messages. Their version is in the
//! [`WorkerAddress`](super::WorkerAddress), and where UCX has the same message, the id is UCX's.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::label::{Class, Envelope, Label, Peer, Tag};
use super::storage::Handle;
use crate::collections::Slot;
use crate::device::{DeviceKey, MemoryKeys};
use crate::memory::RemoteKey;
use crate::proto::{LaneId, LaneSet, MAX_LANES};
use crate::{Access, AtomicMode, Error, Fault};

/// What a peer gets for sending something that the protocols do not allow.
pub const VIOLATION: Error = Error::ConnectionLost(Fault::Protocol);

/// Defines headers, and checks their sizes.
macro_rules! headers {
    ($($(#[$doc:meta])* $name:ident = $size:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::Unaligned)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        // The smallest segment has 63 bytes for a message.
        static_assertions::const_assert!(size_of::<$name>() == $size && $size < 63);
    )*};
}
pub(super) use headers;

headers! {
    /// A request or a message of the side that made the id, which the other side only hands back.
    WireId = 8 {
        bits: U64,
    }

    /// The rkey and address of exposed memory. Its length is that of the transfer.
    RemoteBuffer = 13 {
        is_present: u8,
        rkey: U32,
        address: U64,
    }

    /// What a message is matched by.
    TagHeader = 13 {
        tag: U64,
        data: U32,
        /// `HAS_DATA` and `IS_ACTIVE`.
        flags: u8,
    }
}

impl WireId {
    pub fn new<K: Copy>(handle: Handle<K>) -> Self {
        Self { bits: handle.to_bits().into() }
    }

    pub fn handle<K: Copy>(self) -> Handle<K> {
        Handle::from_bits(self.to_bits())
    }

    pub const fn to_bits(self) -> u64 {
        self.bits.get()
    }
}

impl RemoteBuffer {
    pub fn new(exposure: Option<RemoteKey>) -> Self {
        exposure.map_or_else(Self::default, |key| {
            let target = key.target(false);
            Self { is_present: 1, rkey: target.key.get().into(), address: target.address.into() }
        })
    }

    /// The key to its first `len` bytes, if it is present.
    pub fn key(self, len: usize, access: Access) -> Option<RemoteKey> {
        let (address, len) = (self.address.get(), len as u64);
        let rkey = DeviceKey::new(self.rkey.get());
        let keys = MemoryKeys::new(rkey, rkey);
        let key = RemoteKey::new(address, len, keys, access, AtomicMode::Device, Slot::FIRST);
        (self.is_present != 0 && address.checked_add(len).is_some()).then_some(key)
    }
}

/// The stripe of a transfer that is exposed on each lane.
#[derive(Clone, Copy, Debug, Default)]
pub struct RemoteBuffers([RemoteBuffer; MAX_LANES]);

impl RemoteBuffers {
    /// The buffer of a header, and those of the side lanes if `rest` has them.
    pub fn read(primary: RemoteBuffer, rest: &[u8]) -> Result<Self, Error> {
        let mut buffers = Self::from(primary);
        if !rest.is_empty() {
            let side = buffers.0[1..].as_mut_bytes();
            (side.len() == rest.len()).then_some(()).ok_or(VIOLATION)?;
            side.copy_from_slice(rest);
            let lanes = buffers.lanes();
            (lanes.is_striped() && lanes.contains(LaneId::PRIMARY))
                .then_some(())
                .ok_or(VIOLATION)?;
        }
        Ok(buffers)
    }

    /// What follows the header that has the primary lane's buffer.
    pub fn rest(&self) -> &[u8] {
        if self.lanes().is_striped() { self.0[1..].as_bytes() } else { &[] }
    }

    pub fn lanes(&self) -> LaneSet {
        LaneId::all().filter(|&lane| self.on(lane).is_present != 0).collect()
    }

    pub const fn primary(&self) -> RemoteBuffer {
        self.on(LaneId::PRIMARY)
    }

    pub const fn on(&self, lane: LaneId) -> RemoteBuffer {
        self.0[lane.index()]
    }

    pub fn set(&mut self, lane: LaneId, exposure: RemoteKey) {
        self.0[lane.index()] = RemoteBuffer::new(Some(exposure));
    }
}

impl From<RemoteBuffer> for RemoteBuffers {
    fn from(primary: RemoteBuffer) -> Self {
        let mut buffers = Self::default();
        buffers.0[0] = primary;
        buffers
    }
}

impl TagHeader {
    const HAS_DATA: u8 = 1 << 0;
    const IS_ACTIVE: u8 = 1 << 1;

    #[inline]
    pub fn new(label: Label) -> Self {
        let has_data = if label.data.is_some() { Self::HAS_DATA } else { 0 };
        let is_active = if label.class == Class::Active { Self::IS_ACTIVE } else { 0 };
        let data = label.data.unwrap_or(0).into();
        Self { tag: label.tag.0.into(), data, flags: has_data | is_active }
    }

    #[inline]
    pub const fn is_active(self) -> bool {
        self.flags & Self::IS_ACTIVE != 0
    }

    /// The envelope and the payload of a tagged message that starts with this header.
    #[inline(always)]
    pub fn open(source: Peer, message: &[u8]) -> Option<(Envelope, &[u8])> {
        let (header, payload) = message.split_first_chunk::<{ size_of::<Self>() }>()?;
        let header: &Self = zerocopy::transmute_ref!(header);
        let (tag, data, flags) = (Tag(header.tag.get()), header.data.get(), header.flags);
        let data = (flags & Self::HAS_DATA != 0).then_some(data);
        (flags & Self::IS_ACTIVE == 0)
            .then_some((Envelope { source, tag, len: payload.len(), data }, payload))
    }

    #[inline]
    pub fn envelope(self, source: Peer, len: usize) -> Envelope {
        let data = (self.flags & Self::HAS_DATA != 0).then_some(self.data.get());
        Envelope { source, tag: Tag(self.tag.get()), len, data }
    }
}

/// Copies a header out of a message, so that it is read once, and gives the rest.
#[inline]
pub fn split<H: FromBytes>(message: &[u8]) -> Result<(H, &[u8]), Error> {
    H::read_from_prefix(message).map_err(|_| VIOLATION)
}

/// Copies out a message that is only a header.
#[inline]
pub fn whole<H: FromBytes>(message: &[u8]) -> Result<H, Error> {
    H::read_from_bytes(message).map_err(|_| VIOLATION)
}

/// A length from a peer. One that this machine cannot hold is truncated like any that is too long.
pub fn length(len: U64) -> usize {
    usize::try_from(len.get()).unwrap_or(usize::MAX)
}
