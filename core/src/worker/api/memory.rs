//! [`MemoryOps`] for [`Worker`]: each call goes to all its ifaces.

use crate::ops::sealed::Sealed;
use crate::ops::{AllocatorState, IfaceOps};
use crate::worker::{RegionKey, Worker};
use crate::{Access, Buffer, MemoryOps, Region, SetupError};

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
        self.ifaces.iter_mut().try_for_each(|iface| iface.register(buffer))
    }

    fn deregister(&mut self, buffer: &mut Buffer) -> Result<(), SetupError> {
        self.on_every_iface(|iface| iface.deregister(buffer))
    }

    #[doc(alias = "ucp_mem_map")]
    fn expose(&mut self, region: &mut Region, access: Access) -> Result<RegionKey, SetupError> {
        let mut key =
            RegionKey { first: self.ifaces.at_mut(0).expose(region, access)?, others: [None; _] };
        for (other, index) in key.others.iter_mut().zip(1..self.ifaces.len()) {
            let exposed = self.ifaces.at_mut(index).expose(region, access);
            let undo = |_: &SetupError| {
                self.ifaces.iter_mut().take(index).for_each(|iface| _ = iface.revoke(region))
            };
            *other = Some(exposed.inspect_err(undo)?.into());
        }
        Ok(key)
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
        action: impl FnMut(&mut I) -> Result<(), SetupError>,
    ) -> Result<(), SetupError> {
        self.ifaces.iter_mut().map(action).fold(Ok(()), Result::and)
    }
}
