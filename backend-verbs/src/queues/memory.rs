//! Registered memory.

use core::ops::Range;
use core::ptr::NonNull;

use rclink::device::{DeviceKey, MemoryKeys, MemorySlot, ReceivePool};
use rclink::{Access, Config, SetupError, SetupErrorKind};

use crate::error::{Errno, invalid};
use crate::port::Port;
use crate::sys::*;

struct Registration {
    addresses: Range<usize>,
    local_key: DeviceKey,
    /// The strictly ordered region and the relaxed one, each while it exists.
    regions: [Option<Owned<ibv_mr>>; 2],
}

pub struct Registrations {
    max_len: u64,
    has_atomics: bool,
    relaxed_ordering: bool,
    slots: Box<[Option<Registration>]>,
}

impl Registrations {
    pub fn new(port: &Port, config: &Config, slots: usize) -> Self {
        Self {
            max_len: port.limits.max_mr_size,
            has_atomics: port.has_atomics(),
            relaxed_ordering: config.relaxed_ordering,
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
        access: Access,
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
        let rights = IBV_ACCESS_LOCAL_WRITE
            | right(access.contains(Access::READ), IBV_ACCESS_REMOTE_READ)
            | right(access.contains(Access::WRITE), IBV_ACCESS_REMOTE_WRITE)
            | right(access.contains(Access::ATOMIC) && self.has_atomics, IBV_ACCESS_REMOTE_ATOMIC);
        let start = memory.cast::<u8>().as_ptr();
        let create = |step, rights| {
            // SAFETY: the caller's promise.
            let region = unsafe { pd.register(memory, rights) };
            let region = region.map_err(|errno| errno.pinning(step, memory.len()))?;
            let (lkey, rkey) = region.keys();
            Ok((region, MemoryKeys::new(DeviceKey::new(lkey), DeviceKey::new(rkey))))
        };
        let (strict, mut keys) = create(STEP, rights)?;
        let mut regions = [Some(strict), None];
        if self.relaxed_ordering && !access.is_empty() {
            let step = "registering memory a second time, for relaxed_ordering";
            let (relaxed, relaxed_keys) = create(step, rights | IBV_ACCESS_RELAXED_ORDERING)?;
            regions[1] = Some(relaxed);
            keys.remote = relaxed_keys.remote;
        }
        let addresses = start.addr()..start.addr() + memory.len();
        self.slots[slot.index()] = Some(Registration { addresses, local_key: keys.local, regions });
        Ok(keys)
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
