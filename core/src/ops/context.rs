//! A handler's view of its iface.

use core::task::Waker;

use super::sealed::Sealed;
use super::{
    Address, AmId, Capabilities, Completion, Endpoint, EndpointOps, IfaceOps, Internal, Kept,
    MemoryOps, Message, Outcome, Pending,
};
use crate::memory::{Gather, RemoteKey};
use crate::{Access, Atomic, Buffer, Error, Refused, Region, SetupError, Word};

/// An iface, lent to its handler.
///
/// It has all of [`EndpointOps`] and [`MemoryOps`]. It cannot make progress on the iface, close
/// it or replace it, so a message stays where it is for as long as its handler runs.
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

    /// Keeps the message being handled until it is [released](EndpointOps::release). Nothing is
    /// copied, except on a device that receives in place, and no receive buffer goes missing.
    ///
    /// # Errors
    /// [`Error::TryAgain`] at `max_kept`, or [`Error::Invalid`] for any other message.
    pub fn keep(&mut self, message: &Message<'_>) -> Result<Kept, Error> {
        self.iface.keep_message(message, Internal)
    }

    /// Counts a message that has no handler, and logs its first 64 bytes.
    pub fn discard(&mut self, message: &Message<'_>) {
        self.iface.discard_message(message, Internal);
    }
}

impl<I> Sealed for Context<'_, I> {}

/// Implements each method by calling the iface's.
macro_rules! forward {
    () => {};
    (fn $name:ident $(<$generic:ident: $bound:path>)?
        (&mut self $(, $argument:ident: $type:ty)*) -> $result:ty; $($rest:tt)*) => {
        #[inline(always)]
        fn $name $(<$generic: $bound>)? (&mut self $(, $argument: $type)*) -> $result {
            self.iface.$name($($argument),*)
        }
        forward!($($rest)*);
    };
    (fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty; $($rest:tt)*) => {
        #[inline(always)]
        fn $name(&self $(, $argument: $type)*) -> $result {
            self.iface.$name($($argument),*)
        }
        forward!($($rest)*);
    };
}

impl<I: EndpointOps> EndpointOps for Context<'_, I> {
    forward! {
        fn capabilities(&self) -> &Capabilities;
        fn endpoint_capabilities(&self, endpoint: Endpoint) -> Result<Capabilities, Error>;
        fn create_endpoint(&mut self) -> Result<Endpoint, SetupError>;
        fn address(&self, endpoint: Endpoint) -> Result<Address, Error>;
        fn connect(&mut self, endpoint: Endpoint, peer: &Address) -> Result<(), SetupError>;
        fn status(&self, endpoint: Endpoint) -> Result<(), Error>;
        fn destroy_endpoint(&mut self, endpoint: Endpoint) -> Result<(), Error>;
        fn am_short(&mut self, to: Endpoint, id: AmId, header: u64, payload: &[u8])
            -> Result<(), Error>;
        fn am_short_iov(&mut self, to: Endpoint, id: AmId, parts: &[&[u8]]) -> Result<(), Error>;
        fn am_bcopy(&mut self, to: Endpoint, id: AmId, len: usize, fill: impl FnOnce(&mut [u8]))
            -> Result<(), Error>;
        fn am_zcopy<G: Gather>(&mut self, to: Endpoint, id: AmId, header: &[u8], buffers: G)
            -> Result<Completion, Refused<G>>;
        fn put_short(&mut self, to: Endpoint, key: RemoteKey, bytes: &[u8]) -> Result<(), Error>;
        fn put_bcopy(&mut self, to: Endpoint, key: RemoteKey, len: usize,
            fill: impl FnOnce(&mut [u8])) -> Result<(), Error>;
        fn put_zcopy<G: Gather>(&mut self, to: Endpoint, key: RemoteKey, buffers: G)
            -> Result<Completion, Refused<G>>;
        fn put_notify<G: Gather>(&mut self, to: Endpoint, key: RemoteKey, buffers: G, id: AmId,
            notice: &[u8]) -> Result<Completion, Refused<G>>;
        fn get_short(&mut self, from: Endpoint, key: RemoteKey, len: usize)
            -> Result<Completion, Error>;
        fn get_bcopy(&mut self, from: Endpoint, key: RemoteKey, len: usize)
            -> Result<Completion, Error>;
        fn get_zcopy<G: Gather>(&mut self, from: Endpoint, key: RemoteKey, buffers: G)
            -> Result<Completion, Refused<G>>;
        fn atomic_post<W: Word>(&mut self, to: Endpoint, key: RemoteKey, atomic: Atomic<W>)
            -> Result<(), Error>;
        fn atomic_fetch<W: Word>(&mut self, to: Endpoint, key: RemoteKey, atomic: Atomic<W>)
            -> Result<Completion, Error>;
        fn flush(&mut self, endpoint: Endpoint) -> Result<Option<Completion>, Error>;
        fn poll_flush(&mut self, endpoint: Endpoint) -> Result<bool, Error>;
        fn cancel(&mut self, endpoint: Endpoint) -> Result<bool, Error>;
        fn fence(&mut self, endpoint: Endpoint) -> Result<(), Error>;
        fn check(&mut self, endpoint: Endpoint) -> Result<(), Error>;
        fn pending_add(&mut self, endpoint: Endpoint, user_data: u64) -> Result<Pending, Error>;
        fn pending_remove(&mut self, request: Pending) -> Result<u64, Error>;
        fn pending_purge(&mut self, endpoint: Endpoint, purged: impl FnMut(u64))
            -> Result<(), Error>;
        fn is_finished(&self, completion: Completion) -> Result<bool, Error>;
        fn take(&mut self, completion: Completion) -> Result<Option<Outcome<'_>>, Error>;
        fn abandon(&mut self, completion: Completion) -> Result<(), Error>;
        fn set_user_data(&mut self, completion: Completion, user_data: u64) -> Result<(), Error>;
        fn set_waker(&mut self, completion: Completion, waker: &Waker) -> Result<(), Error>;
        fn kept(&self, message: Kept) -> Result<&[u8], Error>;
        fn release(&mut self, message: Kept) -> Result<(), Error>;
    }
}

impl<I: MemoryOps> MemoryOps for Context<'_, I> {
    type Key = I::Key;

    forward! {
        fn allocate(&mut self, len: usize) -> Result<Buffer, SetupError>;
        fn register(&mut self, buffer: &mut Buffer) -> Result<(), SetupError>;
        fn deregister(&mut self, buffer: &mut Buffer) -> Result<(), SetupError>;
        fn expose(&mut self, region: &mut Region, access: Access) -> Result<I::Key, SetupError>;
        fn revoke(&mut self, region: &mut Region) -> Result<(), SetupError>;
    }
}
