//! A handler's view of its iface.

use super::sealed::Sealed;
use super::{AllocatorState, EndpointOps, IfaceOps, Internal, Kept, MemoryOps, Message};
use crate::rc::RcIface;
use crate::{Access, Buffer, Error, ReadOnlyBuffer, Region, SetupError};

/// An iface, lent to its handler.
///
/// It has all of [`EndpointOps`] and [`MemoryOps`]. It cannot
/// make progress on the iface, close it or replace it, so a message stays where it is for as long
/// as its handler runs.
///
/// ```compile_fail,E0599
/// # use rclink::transport::{Context, IfaceOps};
/// fn reenter<I: IfaceOps>(context: &mut Context<I>) {
///     context.progress(&mut ());
/// }
/// ```
#[derive(Debug)]
pub struct Context<'a, I> {
    pub(crate) iface: &'a mut I,
}

impl<'a, I: IfaceOps> Context<'a, I> {
    pub(crate) const fn new(iface: &'a mut I) -> Self {
        Self { iface }
    }

    /// Keeps the message being handled until it is [released](EndpointOps::release). Nothing
    /// is copied, except on a device that receives in place, and no receive buffer goes missing.
    ///
    /// # Errors
    /// [`Error::TryAgain`] at `max_kept`, or [`Error::Invalid`] for any other message.
    pub fn keep(&mut self, message: &Message<'_>) -> Result<Kept, Error> {
        self.engine_mut(Internal).receives.keep(message.payload).map(Kept)
    }

    /// Counts a message that has no handler, and logs its first 64 bytes.
    pub fn discard(&mut self, message: &Message<'_>) {
        self.engine_mut(Internal).on_unhandled(message);
    }
}

impl<I> Sealed for Context<'_, I> {}

impl<I: EndpointOps> EndpointOps for Context<'_, I> {
    type EngineDevice = I::EngineDevice;

    #[inline(always)]
    fn engine(&self, _: Internal) -> &RcIface<I::EngineDevice> {
        self.iface.engine(Internal)
    }

    #[inline(always)]
    fn engine_mut(&mut self, _: Internal) -> &mut RcIface<I::EngineDevice> {
        self.iface.engine_mut(Internal)
    }
}

impl<I: MemoryOps> MemoryOps for Context<'_, I> {
    type Key = I::Key;

    fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError> {
        self.iface.allocate(len)
    }

    fn register(&mut self, buffer: &mut Buffer) -> Result<(), SetupError> {
        self.iface.register(buffer)
    }

    fn register_read_only(&mut self, buffer: &mut ReadOnlyBuffer) -> Result<(), SetupError> {
        self.iface.register_read_only(buffer)
    }

    fn deregister(&mut self, buffer: &mut Buffer) -> Result<(), SetupError> {
        self.iface.deregister(buffer)
    }

    fn expose(&mut self, region: &mut Region, access: Access) -> Result<Self::Key, SetupError> {
        self.iface.expose(region, access)
    }

    fn revoke(&mut self, region: &mut Region) -> Result<(), SetupError> {
        self.iface.revoke(region)
    }

    fn allocator_state(&mut self) -> &mut AllocatorState {
        self.iface.allocator_state()
    }
}
