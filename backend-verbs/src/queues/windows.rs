//! Memory windows of type 2. Making one is a system call, so each is kept for the next transfer.

use rclink::device::{DeviceKey, MemoryKeys, MemorySlot, Opcode, QpSlot, Window, Work};
use rclink::{SetupError, SetupErrorKind};

use super::memory::{Registrations, remote_rights};
use crate::error::{Errno, invalid};
use crate::sys::*;

/// mlx5's provider binds no more.
const MAX_LEN: usize = 1 << 31;

#[derive(Default)]
enum Slot {
    #[default]
    Vacant,
    Taken(Binding),
    /// Its window has been destroyed with its QP.
    Destroyed,
}

struct Binding {
    window: Owned<ibv_mw>,
    qp: QpSlot,
    rkey: u32,
    range: ibv_mw_bind_info,
}

pub struct Windows {
    slots: Box<[Slot]>,
    /// Those that are not bound.
    spares: Vec<Owned<ibv_mw>>,
}

impl Windows {
    /// A table with no slots, unless the device `claims_windows` and does make one. A virtual function
    /// may claim them and refuse.
    pub fn new(pd: &Owned<ibv_pd>, claims_windows: bool, slots: usize) -> Self {
        let first = claims_windows.then(|| pd.create_window().ok()).flatten();
        let slots = if first.is_some() { slots } else { 0 };
        let mut spares = Vec::with_capacity(slots);
        spares.extend(first);
        Self { slots: (0..slots).map(|_| Slot::Vacant).collect(), spares }
    }

    pub const fn are_supported(&self) -> bool {
        !self.slots.is_empty()
    }

    pub fn has(&self, slot: MemorySlot) -> bool {
        !matches!(self.slots.get(slot.index()), None | Some(Slot::Vacant))
    }

    pub fn create(
        &mut self,
        (pd, registrations): (&Owned<ibv_pd>, &Registrations),
        slot: MemorySlot,
        &Window { qp, registration, memory, access, .. }: &Window,
    ) -> Result<MemoryKeys, SetupError> {
        const STEP: &str = "creating a memory window";
        let (Some(place @ Slot::Vacant), Some(region)) =
            (self.slots.get_mut(slot.index()), registrations.region(registration, memory))
        else {
            return Err(invalid(STEP, "the slot is in use, or the registration lacks the memory"));
        };
        if memory.len() > MAX_LEN {
            return Err(SetupError::new(
                SetupErrorKind::Unsupported,
                STEP,
                "a window has at most 2 GiB",
            ));
        }
        let window = self.spares.pop().map_or_else(|| pd.create_window(), Ok);
        let window = window.map_err(|errno| errno.during(STEP))?;
        // The low byte of a key is the program's to choose, and the rest names the window.
        let rkey = window.key() & !0xff | window.key().wrapping_add(1) & 0xff;
        let range = ibv_mw_bind_info {
            mr: region.as_ptr(),
            addr: memory.addr().get() as u64,
            length: memory.len() as u64,
            mw_access_flags: remote_rights(access),
        };
        *place = Slot::Taken(Binding { window, qp, rkey, range });
        Ok(MemoryKeys::new(DeviceKey::default(), DeviceKey::new(rkey)))
    }

    /// Has `post` take the request for a bind or an invalidation on `qp`, if its window is that QP's.
    pub fn post<E>(
        &mut self,
        qp: QpSlot,
        work: &Work<'_>,
        post: impl FnOnce(&mut ibv_send_wr) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let (Opcode::Bind(slot) | Opcode::Invalidate(slot)) = work.opcode else { return None };
        let Slot::Taken(binding) = self.slots.get_mut(slot.index())? else { return None };
        let send_flags = work.flags.bits().into();
        let mut request = ibv_send_wr { wr_id: work.id.get(), send_flags, ..Default::default() };
        if let Opcode::Bind(_) = work.opcode {
            request.opcode = IBV_WR_BIND_MW;
            request.__bindgen_anon_2.bind_mw.mw = binding.window.as_ptr();
            request.__bindgen_anon_2.bind_mw.rkey = binding.rkey;
            request.__bindgen_anon_2.bind_mw.bind_info = binding.range;
        } else {
            request.opcode = IBV_WR_LOCAL_INV;
            request.__bindgen_anon_1.invalidate_rkey = binding.rkey;
        }
        (binding.qp == qp)
            .then(|| post(&mut request).inspect(|()| binding.window.set_key(binding.rkey)))
    }

    /// Keeps a window that is not bound for the next transfer.
    pub fn release(&mut self, slot: MemorySlot) {
        if let Some(Slot::Taken(binding)) = self.slots.get_mut(slot.index()).map(core::mem::take) {
            self.spares.push(binding.window);
        }
    }

    /// Destroys a window that may be bound. After a failure the call can be repeated.
    pub fn destroy(&mut self, slot: MemorySlot, channel: &Channel) -> Result<(), SetupError> {
        self.slots
            .get_mut(slot.index())
            .map_or(Ok(()), |place| place.destroy(Slot::Vacant, channel))
    }

    /// Destroys the windows of a QP that is about to be. Soft-RoCE would wait for them, and a NIC
    /// would let the next QP with its number use them.
    pub fn destroy_all_of(&mut self, qp: QpSlot, channel: &Channel) -> Result<(), SetupError> {
        let is_its = |place: &&mut Slot| matches!(place, Slot::Taken(binding) if binding.qp == qp);
        self.slots
            .iter_mut()
            .filter(is_its)
            .try_for_each(|place| place.destroy(Slot::Destroyed, channel))
    }

    pub fn close(self) -> Result<(), Errno> {
        let taken = self.slots.into_iter().filter_map(|slot| match slot {
            Slot::Taken(binding) => Some(binding.window),
            Slot::Vacant | Slot::Destroyed => None,
        });
        taken.chain(self.spares).map(Owned::destroy).fold(Ok(()), Result::and)
    }
}

impl Slot {
    fn destroy(&mut self, next: Self, channel: &Channel) -> Result<(), SetupError> {
        if let Self::Taken(binding) = core::mem::replace(self, next)
            && let Err((window, errno)) = binding.window.release(channel)
        {
            *self = Self::Taken(Binding { window, ..binding });
            return Err(errno.during("destroying a memory window"));
        }
        Ok(())
    }
}
