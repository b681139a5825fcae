//! [`MemoryOps`] for [`Worker`]: each call goes to all its ifaces whose device works.

use crate::ops::sealed::Sealed;
use crate::ops::{AllocatorState, IfaceOps};
use crate::worker::{RegionKey, Worker};
use crate::{
    Access, Buffer, MAX_DEVICES, MemoryOps, ReadOnlyBuffer, Region, SetupError, SetupErrorKind,
};

impl<I> Sealed for Worker<I> {}

impl<I: IfaceOps> MemoryOps for Worker<I> {
    type Key = RegionKey;

    /// Allocates from the first iface whose device has memory of its own.
    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError> {
        let first = self.ifaces.at_mut(0).allocate(len);
        self.ifaces
            .iter_mut()
            .skip(1)
            .fold(first, |result, iface| result.or_else(|_| iface.allocate(len)))
    }

    /// If one iface fails, the buffer stays registered with those before it.
    fn register(&mut self, buffer: &mut Buffer) -> Result<(), SetupError> {
        let mut working = self.ifaces.iter_mut().filter(|iface| iface.device_status().is_ok());
        working.try_for_each(|iface| iface.register(buffer))
    }

    fn register_read_only(&mut self, buffer: &mut ReadOnlyBuffer) -> Result<(), SetupError> {
        let mut working = self.ifaces.iter_mut().filter(|iface| iface.device_status().is_ok());
        working.try_for_each(|iface| iface.register_read_only(buffer))
    }

    fn deregister(&mut self, buffer: &mut Buffer) -> Result<(), SetupError> {
        self.on_every_iface(|iface| iface.deregister(buffer))
    }

    #[doc(alias = "ucp_mem_map")]
    fn expose(&mut self, region: &mut Region, access: Access) -> Result<RegionKey, SetupError> {
        let works = |iface: &I| iface.device_status().is_ok();
        let leader = self.ifaces.iter().position(works).unwrap_or(0);
        // No peer can use the key of a failed device, so another stands in for it.
        let mut keys = [self.ifaces.at_mut(leader).expose(region, access)?; MAX_DEVICES];
        for (index, key) in keys.iter_mut().enumerate().take(self.ifaces.len()).skip(leader + 1) {
            if works(self.ifaces.at(index)) {
                let exposed = self.ifaces.at_mut(index).expose(region, access);
                let undo = |_: &SetupError| {
                    self.ifaces.iter_mut().take(index).for_each(|iface| _ = iface.revoke(region))
                };
                *key = exposed.inspect_err(undo)?;
            }
        }
        Ok(RegionKey::new(keys[0], keys.get(1..self.ifaces.len()).unwrap_or_default()))
    }

    fn revoke(&mut self, region: &mut Region) -> Result<(), SetupError> {
        self.on_every_iface(|iface| iface.revoke(region))
    }

    fn allocator_state(&mut self) -> &mut AllocatorState {
        self.ifaces.at_mut(0).allocator_state()
    }
}

impl<I: IfaceOps> Worker<I> {
    /// Goes on after an error, and returns the first.
    fn on_every_iface(
        &mut self,
        mut action: impl FnMut(&mut I) -> Result<(), SetupError>,
    ) -> Result<(), SetupError> {
        let action = |iface: &mut I| match action(iface) {
            // Its device may have failed before the memory was registered.
            Err(error)
                if error.kind() == SetupErrorKind::Invalid && iface.device_status().is_err() =>
            {
                Ok(())
            }
            result => result,
        };
        self.ifaces.iter_mut().map(action).fold(Ok(()), Result::and)
    }
}
