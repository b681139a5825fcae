//! The operations on endpoints.

use core::task::Waker;

use super::context::with_context;
use super::sealed::Sealed;
use super::{Address, AmId, Capabilities, Completion, Endpoint, Kept, Outcome, Pending};
use crate::memory::{Gather, RemoteKey};
use crate::{Atomic, Error, Refused, SetupError, Word};

with_context! {
    /// The part of [`IfaceOps`](super::IfaceOps) that a handler can use too.
    ///
    /// Data moves in three forms. A *short* operation borrows a few bytes. A *bcopy* one fills a
    /// transport buffer in a closure. A *zcopy* one takes registered buffers, and hands them back
    /// in its [`Outcome`] or its [`Refused`]. [`Capabilities`] gives the limit of each.
    ///
    /// An endpoint's operations reach the peer in the order in which they were accepted, except
    /// that what follows a get or an atomic may take effect first, unless a [`fence`](Self::fence)
    /// lies between them.
    ///
    /// # Errors
    /// Every data operation is refused in the same ways, and has then sent nothing:
    ///
    /// - [`Error::TryAgain`] names a resource that progress will bring back.
    /// - [`Error::Invalid`] names what is wrong with the call.
    /// - [`Error::Unsupported`] means that the device lacks it.
    /// - [`Error::ConnectionLost`] and [`Error::Canceled`] mean that the endpoint has ended.
    ///
    /// Any method refuses a handle that is gone, or is another iface's, as
    /// [`Invalid::StaleHandle`](crate::Invalid::StaleHandle).
    pub trait EndpointOps: Sealed {
        /// What the iface can do.
        #[doc(alias = "uct_iface_query")]
        fn capabilities(&self) -> &Capabilities;

        /// What a connected endpoint can do, within the limits of both sides.
        fn endpoint_capabilities(&self, endpoint: Endpoint) -> Result<Capabilities, Error>;

        /// Creates an endpoint, to be connected to one other.
        ///
        /// # Errors
        /// [`Exhausted`](crate::SetupErrorKind::Exhausted) at `max_endpoints`, or
        /// [`TryAgain`](crate::SetupErrorKind::TryAgain) if a destroyed one will soon make room.
        #[doc(alias = "uct_ep_create")]
        fn create_endpoint(&mut self) -> Result<Endpoint, SetupError>;

        /// The address that the peer passes to [`connect`](Self::connect).
        #[doc(alias = "uct_ep_get_address")]
        fn address(&self, endpoint: Endpoint) -> Result<Address, Error>;

        /// Connects to the endpoint at `peer`. Nothing is sent, and the peer must do likewise
        /// before this side's `retry_count + 1` tries, of `timeout` each, run out.
        ///
        /// # Errors
        /// If the peer is unreachable or the endpoint is not new. Nothing has then changed.
        #[doc(alias = "uct_ep_connect_to_ep")]
        fn connect(&mut self, endpoint: Endpoint, peer: &Address) -> Result<(), SetupError>;

        /// `Ok` while the endpoint is connected and has not ended.
        ///
        /// # Errors
        /// [`Invalid::NotConnected`](crate::Invalid::NotConnected) at first, or the error that
        /// ended it.
        fn status(&self, endpoint: Endpoint) -> Result<(), Error>;

        /// Destroys the endpoint. What is unfinished ends as [`Error::Canceled`] in a later
        /// `progress`, so flush first if it matters.
        ///
        /// # Errors
        /// [`Invalid::RequestsQueued`](crate::Invalid::RequestsQueued) until its pending requests
        /// have been purged.
        #[doc(alias = "uct_ep_destroy")]
        fn destroy_endpoint(&mut self, endpoint: Endpoint) -> Result<(), Error>;

        /// Sends `header`, as eight little-endian bytes, and then `payload`.
        #[doc(alias = "uct_ep_am_short")]
        fn am_short(
            &mut self,
            to: Endpoint,
            id: AmId,
            header: u64,
            payload: &[u8],
        ) -> Result<(), Error>;

        /// Sends `parts` as one short message.
        #[doc(alias = "uct_ep_am_short_iov")]
        fn am_short_iov(&mut self, to: Endpoint, id: AmId, parts: &[&[u8]]) -> Result<(), Error>;

        /// Sends the `len` bytes that `fill` writes. It must write them all, or it sends what an
        /// earlier message left there. It may have run even if the device then refuses.
        #[doc(alias = "uct_ep_am_bcopy")]
        fn am_bcopy(
            &mut self,
            to: Endpoint,
            id: AmId,
            len: usize,
            fill: impl FnOnce(&mut [u8]),
        ) -> Result<(), Error>;

        /// Sends a copy of `header`, and then `buffers`.
        #[doc(alias = "uct_ep_am_zcopy")]
        fn am_zcopy<G: Gather>(
            &mut self,
            to: Endpoint,
            id: AmId,
            header: &[u8],
            buffers: G,
        ) -> Result<Completion, Refused<G>>;

        /// Writes `bytes` at `key`.
        #[doc(alias = "uct_ep_put_short")]
        fn put_short(&mut self, to: Endpoint, key: RemoteKey, bytes: &[u8]) -> Result<(), Error>;

        /// Writes at `key` the `len` bytes that `fill` writes, as for [`am_bcopy`](Self::am_bcopy).
        #[doc(alias = "uct_ep_put_bcopy")]
        fn put_bcopy(
            &mut self,
            to: Endpoint,
            key: RemoteKey,
            len: usize,
            fill: impl FnOnce(&mut [u8]),
        ) -> Result<(), Error>;

        /// Writes `buffers` at `key`.
        #[doc(alias = "uct_ep_put_zcopy")]
        fn put_zcopy<G: Gather>(
            &mut self,
            to: Endpoint,
            key: RemoteKey,
            buffers: G,
        ) -> Result<Completion, Refused<G>>;

        /// Writes `buffers` at `key`, and sends `notice` as an active message that arrives once
        /// they are in place. Both are accepted, or neither.
        fn put_notify<G: Gather>(
            &mut self,
            to: Endpoint,
            key: RemoteKey,
            buffers: G,
            id: AmId,
            notice: &[u8],
        ) -> Result<Completion, Refused<G>>;

        /// Reads a few bytes at `key` into the completion itself, for [`Outcome::bytes`].
        #[doc(alias = "uct_ep_get_short")]
        fn get_short(
            &mut self,
            from: Endpoint,
            key: RemoteKey,
            len: usize,
        ) -> Result<Completion, Error>;

        /// Reads `len` bytes at `key` into a transport buffer, which is held until they are taken
        /// with [`Outcome::bytes`].
        #[doc(alias = "uct_ep_get_bcopy")]
        fn get_bcopy(
            &mut self,
            from: Endpoint,
            key: RemoteKey,
            len: usize,
        ) -> Result<Completion, Error>;

        /// Fills `buffers` from `key`.
        #[doc(alias = "uct_ep_get_zcopy")]
        fn get_zcopy<G: Gather>(
            &mut self,
            from: Endpoint,
            key: RemoteKey,
            buffers: G,
        ) -> Result<Completion, Refused<G>>;

        /// Performs `atomic` on the word at `key`, and discards the old value.
        #[doc(alias("uct_ep_atomic32_post", "uct_ep_atomic64_post"))]
        fn atomic_post<W: Word>(
            &mut self,
            to: Endpoint,
            key: RemoteKey,
            atomic: Atomic<W>,
        ) -> Result<(), Error>;

        /// Performs `atomic` on the word at `key`. The old value is the [`Outcome::value`].
        #[doc(alias("uct_ep_atomic32_fetch", "uct_ep_atomic64_fetch"))]
        #[doc(alias("uct_ep_atomic_cswap32", "uct_ep_atomic_cswap64"))]
        fn atomic_fetch<W: Word>(
            &mut self,
            to: Endpoint,
            key: RemoteKey,
            atomic: Atomic<W>,
        ) -> Result<Completion, Error>;

        /// Gives a completion that ends once the peer's device has acknowledged every operation
        /// accepted so far, or `None` if it already has. The peer's handlers may not have run.
        ///
        /// # Errors
        /// [`Error::TryAgain`] only behind pending requests, or for lack of a completion.
        #[doc(alias = "uct_ep_flush")]
        fn flush(&mut self, endpoint: Endpoint) -> Result<Option<Completion>, Error>;

        /// Flushes without a completion: call it between calls of `progress` until it gives `true`,
        /// when nothing is pending or unacknowledged.
        fn poll_flush(&mut self, endpoint: Endpoint) -> Result<bool, Error>;

        /// Ends the endpoint, and with it every unfinished operation, as [`Error::Canceled`]. Gives
        /// `true` once they have all ended, and can be called again to find out.
        #[doc(alias = "UCT_FLUSH_FLAG_CANCEL")]
        fn cancel(&mut self, endpoint: Endpoint) -> Result<bool, Error>;

        /// Orders the endpoint's later operations after its earlier ones. On a device that cannot
        /// wait by itself, the next is told to try again until earlier gets and atomics have ended.
        #[doc(alias = "uct_ep_fence")]
        fn fence(&mut self, endpoint: Endpoint) -> Result<(), Error>;

        /// Probes the peer. If it is gone, the endpoint fails once the retries have run out.
        #[doc(alias = "uct_ep_check")]
        fn check(&mut self, endpoint: Endpoint) -> Result<(), Error>;

        /// Queues a request, for [`Handler::on_pending`](super::Handler::on_pending) to run when
        /// the endpoint can send. Until the queue is empty, only those requests can send.
        ///
        /// # Errors
        /// [`Error::TryAgain`] beyond the endpoint's share of `max_pending`, but never for the
        /// first.
        #[doc(alias = "uct_ep_pending_add")]
        fn pending_add(&mut self, endpoint: Endpoint, user_data: u64) -> Result<Pending, Error>;

        /// Removes one request that is not running, and returns its user data.
        fn pending_remove(&mut self, request: Pending) -> Result<u64, Error>;

        /// Removes the endpoint's requests, other than one that is running, and passes their user
        /// data to `purged`, in order. It works on an endpoint that has ended.
        #[doc(alias = "uct_ep_pending_purge")]
        fn pending_purge(&mut self, endpoint: Endpoint, purged: impl FnMut(u64))
            -> Result<(), Error>;

        /// Whether the operation has ended.
        fn is_finished(&self, completion: Completion) -> Result<bool, Error>;

        /// Takes the outcome if the operation has ended, which also ends the handle.
        fn take(&mut self, completion: Completion) -> Result<Option<Outcome<'_>>, Error>;

        /// Gives up the outcome. The operation goes on, and its buffers are dropped when it ends.
        fn abandon(&mut self, completion: Completion) -> Result<(), Error>;

        /// Attaches a number, for [`Outcome::user_data`].
        fn set_user_data(&mut self, completion: Completion, user_data: u64) -> Result<(), Error>;

        /// Wakes `waker` when the operation ends, or now if it has.
        fn set_waker(&mut self, completion: Completion, waker: &Waker) -> Result<(), Error>;

        /// The payload of a message that a handler [kept](super::Context::keep).
        fn kept(&self, message: Kept) -> Result<&[u8], Error>;

        /// Gives a kept message's buffer back.
        #[doc(alias = "uct_iface_release_desc")]
        fn release(&mut self, message: Kept) -> Result<(), Error>;
    }
}
