//! What peers may do with a device's memory, as they read it, and how that ends.
//!
//! A reader checks an entry before and after its copy, so ending its access takes one store. A
//! writer cannot undo a copy, so it declares its [`Intent`] before it checks, and the owner looks
//! at the intents after it has revoked the entry. One of the two sees the other.
//! A writer also rings a doorbell, so that the owner looks only at the peers that have written.
//!
//! [`Entry`] is [`Atomics`](crate::segment::Atomics), and must stay so.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rclink::Access;
use rclink::device::DeviceKey;
use rustix::io;

use crate::ring::Doorbell;
use crate::segment::{Rights, Segment, SharedSlice};
use crate::sync::{AtomicU64, fence};

/// An entry for each slot of a device's registry.
#[derive(Debug)]
pub struct Table(SharedSlice<Entry>);

impl Table {
    pub fn map(segment: &Segment, rights: Rights) -> io::Result<Self> {
        SharedSlice::map(segment, 1 << 16, rights).map(Self)
    }

    #[inline]
    pub fn entry(&self, key: DeviceKey) -> Option<&Entry> {
        self.0.get(slot_of(key))
    }
}

#[inline]
pub const fn slot_of(key: DeviceKey) -> usize {
    key.get() as u16 as usize
}

/// One use of a slot. Its low half is the key: the slot, and 16 bits of a count of uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(u64);

impl Version {
    const REVOKED: u64 = 0;

    pub const fn before_first(slot: u16) -> Self {
        Self(slot as u64)
    }

    pub const fn next(self) -> Self {
        Self(self.0 + (1 << 16))
    }

    pub const fn key(self) -> DeviceKey {
        DeviceKey::new(self.0 as u32)
    }
}

/// A registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub version: Version,
    pub access: Access,
    pub address: u64,
    pub len: u64,
    /// Where it lies in the device's heap, if it does.
    pub heap_offset: Option<u64>,
}

impl Grant {
    /// How far into the registration `address` is, if `len` bytes there allow `access`.
    #[inline]
    pub fn admit(&self, address: u64, len: usize, access: Access) -> Option<u64> {
        let offset = address.checked_sub(self.address)?;
        (self.access.contains(access) && len as u64 <= self.len.checked_sub(offset)?)
            .then_some(offset)
    }
}

/// Peers map it read-only, so their loads are relaxed and ordered by fences.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Entry {
    version: AtomicU64,
    access: AtomicU64,
    address: AtomicU64,
    len: AtomicU64,
    heap_offset: AtomicU64,
}

impl Entry {
    const NOT_IN_HEAP: u64 = u64::MAX;

    /// Fills an entry that is new or revoked.
    #[inline]
    pub fn publish(&self, grant: &Grant) {
        self.access.store(grant.access.bits().into(), Relaxed);
        self.address.store(grant.address, Relaxed);
        self.len.store(grant.len, Relaxed);
        self.heap_offset.store(grant.heap_offset.unwrap_or(Self::NOT_IN_HEAP), Relaxed);
        self.version.store(grant.version.0, Release);
    }

    /// A reader that sees any later store of the owner's will fail its second check.
    #[inline]
    pub fn revoke(&self) {
        self.version.store(Version::REVOKED, Relaxed);
        fence(Release);
    }

    #[inline]
    pub fn read(&self, key: DeviceKey) -> Option<Grant> {
        let version = Version(self.version.load(Relaxed));
        fence(Acquire);
        let grant = Grant {
            version,
            access: Access::from_bits_truncate(self.access.load(Relaxed) as u8),
            address: self.address.load(Relaxed),
            len: self.len.load(Relaxed),
            heap_offset: Some(self.heap_offset.load(Relaxed)).filter(|at| *at != Self::NOT_IN_HEAP),
        };
        let is_named = version.0 != Version::REVOKED && version.key() == key;
        (is_named && self.still_is(version)).then_some(grant)
    }

    /// Whether all that has been read so far was read while `version` stood.
    #[inline]
    pub fn still_is(&self, version: Version) -> bool {
        fence(Acquire);
        self.version.load(Relaxed) == version.0
    }
}

/// The key, if any, with which one peer is writing at this moment.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Intent(AtomicU64);

impl Intent {
    /// Runs `write`, which must read the key's entry first. `bit` is the QP's among `writers`.
    #[inline]
    pub fn during<R>(
        &self,
        key: DeviceKey,
        (writers, bit): (&Doorbell, usize),
        write: impl FnOnce() -> R,
    ) -> R {
        self.0.store(Self::word(key), Release);
        fence(SeqCst);
        if !writers.is_ringing(bit) {
            // Nobody sleeps on this doorbell.
            let _ = writers.ring(bit);
            fence(SeqCst);
        }
        let result = write();
        self.0.store(0, Release);
        result
    }

    /// Reports the QPs whose peers have written since the last call. After an entry has been
    /// revoked, only those and the ones that were then writing can still write with its key.
    #[inline]
    pub fn find_writers(writers: &Doorbell, found: impl FnMut(usize)) {
        fence(SeqCst);
        if writers.has_rung() {
            writers.answer(found);
            fence(SeqCst);
        }
    }

    /// The key with which the peer is writing. Ask after a sequentially consistent fence.
    pub fn key(&self) -> Option<DeviceKey> {
        let word = self.0.load(Acquire);
        let key = DeviceKey::new(word as u32);
        (word == Self::word(key)).then_some(key)
    }

    const fn word(key: DeviceKey) -> u64 {
        1 << 32 | key.get() as u64
    }
}
