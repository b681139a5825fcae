//! A device's own record of its registrations.

use std::ptr::NonNull;

use rclink::Access;
use rclink::device::{DeviceKey, MemorySlot, RemoteAddress, Sge};
use rustix::io;

use super::table::{Entry, Grant, Table, Version, slot_of};
use crate::segment::{Rights, Segment};

#[derive(Debug, Default)]
pub struct Registry {
    /// From when the device is opened.
    table: Option<Table>,
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    latest: Version,
    grant: Option<Grant>,
}

impl Registry {
    /// Returns the table's file, which only this process can write.
    pub fn open(&mut self, slots: usize) -> io::Result<Segment> {
        let segment = Segment::create(c"rclink-keys", (slots.max(1) * size_of::<Entry>()) as u64)?;
        self.table = Some(Table::map(&segment, Rights::ReadWrite)?);
        segment.seal(Rights::Read)?;
        let vacant = |slot| Slot { latest: Version::before_first(slot), grant: None };
        self.slots = (0..=u16::MAX).take(slots).map(vacant).collect();
        Ok(segment)
    }

    pub fn slots(&self) -> impl Iterator<Item = MemorySlot> + use<> {
        (0..self.slots.len()).map(|slot| MemorySlot::new(slot as u16))
    }

    /// Returns the key, unless the slot is taken or does not exist.
    pub fn insert(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
        heap_offset: Option<u64>,
    ) -> Option<DeviceKey> {
        let slot = self.slots.get_mut(slot.index()).filter(|slot| slot.grant.is_none())?;
        slot.latest = slot.latest.next();
        let (version, len) = (slot.latest, memory.len() as u64);
        let address = memory.cast::<u8>().expose_provenance().get() as u64;
        let grant = slot.grant.insert(Grant { version, access, address, len, heap_offset });
        if !access.is_empty() {
            self.table.as_ref()?.entry(version.key())?.publish(grant);
        }
        Some(version.key())
    }

    /// Lets no peer start on the memory. Returns its key if one might be writing it still.
    pub fn revoke(&mut self, slot: MemorySlot) -> Option<DeviceKey> {
        let grant = self.slots.get(slot.index())?.grant.as_ref()?;
        if !grant.access.is_empty() {
            self.table.as_ref()?.entry(grant.version.key())?.revoke();
        }
        grant.access.intersects(Access::WRITE | Access::ATOMIC).then_some(grant.version.key())
    }

    pub fn remove(&mut self, slot: MemorySlot) {
        if let Some(slot) = self.slots.get_mut(slot.index()) {
            slot.grant = None;
        }
    }

    /// The memory that a peer's request names, if it may have `access` to it.
    #[inline]
    pub fn resolve(&self, at: RemoteAddress, len: usize, access: Access) -> Option<NonNull<u8>> {
        let grant = self.slots.get(slot_of(at.key))?.grant.as_ref()?;
        grant.admit(at.address, len, access).filter(|_| grant.version.key() == at.key)?;
        NonNull::new(std::ptr::with_exposed_provenance_mut(at.address as usize))
    }

    /// Whether all of `spans` are registered.
    #[inline]
    pub fn covers(&self, sges: &[Sge]) -> bool {
        sges.iter().all(|sge| {
            let at = RemoteAddress::new(sge.start.addr().get() as u64, sge.key);
            self.resolve(at, sge.len as usize, Access::empty()).is_some()
        })
    }
}
