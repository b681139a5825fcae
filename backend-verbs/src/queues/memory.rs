//! Registered memory.

use core::ops::Range;
use core::ptr::NonNull;
use std::hash::{BuildHasher, RandomState};

use rclink::device::{DeviceKey, MemoryKeys, MemorySlot, ReceivePool};
use rclink::{Access, Config, SetupError, SetupErrorKind};

use crate::error::{Errno, invalid};
use crate::port::Port;
use crate::sys::*;

/// An IOVA keeps its address's place within a page of this size, so that huge pages stay huge.
const IOVA_ALIGNMENT: u64 = 2 << 20;
/// The IOVAs of exposed memory are taken from here in turn, from a random start. At a million small registrations a second,
/// they come round again after 25 days.
const IOVAS: Range<u64> = 1 << 48..1 << 62;

struct Registration {
    addresses: Range<usize>,
    local_key: DeviceKey,
    /// The region of the local key, and under relaxed ordering a strict one for peers.
    regions: [Option<Owned<ibv_mr>>; 2],
}

/// The device's own rights to memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LocalAccess {
    Read,
    Write,
}

pub struct Registrations {
    max_len: u64,
    has_atomics: bool,
    has_windows: bool,
    relaxed_ordering: bool,
    next_iova: u64,
    slots: Box<[Option<Registration>]>,
}

impl Registrations {
    pub fn new(port: &Port, config: &Config, slots: usize, has_windows: bool) -> Self {
        Self {
            max_len: port.limits.max_mr_size,
            has_atomics: port.has_atomics(),
            has_windows,
            relaxed_ordering: config.relaxed_ordering,
            // A key from before a restart must not fit either.
            next_iova: (IOVAS.start + RandomState::new().hash_one(()) % (IOVAS.end / 2))
                .next_multiple_of(IOVA_ALIGNMENT),
            slots: (0..slots).map(|_| None).collect(),
        }
    }

    /// # Safety
    /// As for [`DeviceOps::register`](rclink::device::DeviceOps::register).
    pub unsafe fn register(
        &mut self,
        pd: &Owned<ibv_pd>,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        (local, access): (LocalAccess, Access),
    ) -> Result<MemoryKeys, SetupError> {
        const STEP: &str = "registering memory";
        if !matches!(self.slots.get(slot.index()), Some(None)) {
            return Err(invalid(STEP, "the slot is in use, or beyond max_registrations"));
        }
        if memory.len() as u64 > self.max_len {
            let remedy = "the device registers no more at once; split the memory";
            let error = SetupError::new(SetupErrorKind::Exhausted, STEP, remedy);
            return Err(error.with_value(memory.len() as u64, "bytes").with_limit(self.max_len));
        }
        let right = |granted, flag| if granted { flag } else { 0 };
        // Linux pins a region that takes windows as writable, which fails for read-only memory.
        let takes_windows = self.has_windows && access.is_empty() && local == LocalAccess::Write;
        let rights = remote_rights(access)
            | right(local == LocalAccess::Write, IBV_ACCESS_LOCAL_WRITE)
            | right(access.contains(Access::ATOMIC) && self.has_atomics, IBV_ACCESS_REMOTE_ATOMIC)
            | right(takes_windows, IBV_ACCESS_MW_BIND);
        let start = memory.addr().get();
        let iova = if access.is_empty() { start as u64 } else { self.unused_iova(memory) };
        let create = |step, rights| {
            // SAFETY: the caller's promise.
            let region = unsafe { pd.register(memory, iova, rights) };
            let region = region.map_err(|errno| errno.pinning(step, memory.len()))?;
            let (lkey, rkey) = region.keys();
            Ok((region, MemoryKeys::new(DeviceKey::new(lkey), DeviceKey::new(rkey))))
        };
        let (region, mut keys) =
            create(STEP, rights | right(self.relaxed_ordering, IBV_ACCESS_RELAXED_ORDERING))?;
        keys.iova_offset = iova.wrapping_sub(start as u64);
        let mut regions = [Some(region), None];
        if self.relaxed_ordering && access.intersects(Access::WRITE | Access::ATOMIC) {
            let (strict, strict_keys) =
                create("registering memory a second time, for relaxed_ordering", rights)?;
            regions[1] = Some(strict);
            keys.strict = strict_keys.remote;
        }
        let addresses = start..start + memory.len();
        self.slots[slot.index()] = Some(Registration { addresses, local_key: keys.local, regions });
        Ok(keys)
    }

    /// An IOVA that no earlier key covers. mlx5 gives the rkey of the last region that was deregistered
    /// to the next, so only the address keeps a revoked key from working again.
    fn unused_iova(&mut self, memory: NonNull<[u8]>) -> u64 {
        let offset = memory.addr().get() as u64 % IOVA_ALIGNMENT;
        let len = (offset + memory.len() as u64).next_multiple_of(IOVA_ALIGNMENT);
        let start = if self.next_iova + len <= IOVAS.end { self.next_iova } else { IOVAS.start };
        self.next_iova = start + len;
        start + offset
    }

    /// The region in `slot`, if it has all of `memory`.
    pub fn region(&self, slot: MemorySlot, memory: NonNull<[u8]>) -> Option<&Owned<ibv_mr>> {
        let Registration { addresses, regions, .. } = self.slots.get(slot.index())?.as_ref()?;
        let start = memory.addr().get();
        regions[0]
            .as_ref()
            .filter(|_| addresses.start <= start && start + memory.len() <= addresses.end)
    }

    /// After a failure the slot stays in use, and the call can be repeated.
    pub fn deregister(&mut self, slot: MemorySlot, channel: &Channel) -> Result<(), SetupError> {
        const STEP: &str = "deregistering memory";
        let Some(Some(registration)) = self.slots.get_mut(slot.index()) else {
            return Err(invalid(STEP, "nothing is registered in the slot"));
        };
        for place in &mut registration.regions {
            if let Some(Err((region, errno))) = place.take().map(|it| it.release(channel)) {
                *place = Some(region);
                return Err(errno.during(STEP));
            }
        }
        self.slots[slot.index()] = None;
        Ok(())
    }

    /// Whether the pool's buffers are disjoint, and lie in the registration that it names.
    pub fn covers(&self, pool: &ReceivePool) -> bool {
        let start = pool.start.addr().get();
        let last = pool.count.saturating_sub(1).saturating_mul(pool.stride);
        let end = start.saturating_add(last).saturating_add(pool.buffer_len);
        let holds = |entry: &Registration| {
            entry.local_key == pool.key
                && entry.addresses.start <= start
                && end <= entry.addresses.end
        };
        pool.buffer_len <= pool.stride && self.slots.iter().flatten().any(holds)
    }

    pub fn close(self) -> Result<(), Errno> {
        let regions = self.slots.into_iter().flatten().flat_map(|entry| entry.regions).flatten();
        regions.map(Owned::destroy).fold(Ok(()), Result::and)
    }
}

/// The rights to read and to write that `access` gives a peer.
pub fn remote_rights(access: Access) -> u32 {
    let right = |wanted, flag| if access.contains(wanted) { flag } else { 0 };
    right(Access::READ, IBV_ACCESS_REMOTE_READ) | right(Access::WRITE, IBV_ACCESS_REMOTE_WRITE)
}
