//! The operations on a whole iface.

use super::{Completion, EndpointOps, Handler, Outcome, Tracer, Wait, Waiting};
use crate::config::Progress;
use crate::device::{Descriptor, DeviceAddress};
use crate::memory::RemoteKey;
use crate::{Error, Instant, Invalid, MemoryOps, SetupError};

flags! {
    /// What a sleeping program wants to be woken for.
    pub struct Interest: u8 {
        /// Anything that ends an operation or an endpoint, or lets a refused one go.
        const SEND = 1 << 0;
        /// An active message.
        const RECEIVE = 1 << 1;
    }
}

/// A transport on one device. With [`EndpointOps`], it mirrors UCX's `uct_iface_ops`.
///
/// Nothing happens in the background: messages are delivered, operations end and timers run only
/// in [`progress`](Self::progress).
#[doc(alias = "uct_iface_ops")]
pub trait IfaceOps: EndpointOps + MemoryOps<Key = RemoteKey> + Send + Sized {
    /// Does a bounded amount of work, and returns how many events it handled.
    ///
    /// It reads the clock whenever it finds nothing to do, and on every call when they are 10 ms
    /// apart. While it finds work in each of many quick calls, it reads it once in up to 256.
    #[doc(alias("uct_iface_progress", "uct_worker_progress"))]
    fn progress(&mut self, handler: &mut impl Handler<Self>) -> usize;

    /// Has `progress` serve these directions too.
    #[doc(alias = "uct_iface_progress_enable")]
    fn enable_progress(&mut self, directions: Progress);

    /// Has `progress` leave these directions alone. Endpoints that end meanwhile keep their
    /// places until both are enabled.
    #[doc(alias = "uct_iface_progress_disable")]
    fn disable_progress(&mut self, directions: Progress);

    /// Makes progress until the operation has ended, and takes its outcome.
    ///
    /// # Errors
    /// [`Error::TimedOut`], after which the operation goes on and the handle is still good; or
    /// [`Invalid::StaleHandle`], also if `handler` took the outcome.
    fn wait(
        &mut self,
        completion: Completion,
        handler: &mut impl Handler<Self>,
        wait: impl Wait,
    ) -> Result<Outcome<'_>, Error> {
        let mut waiting = Waiting::new(wait);
        while !self.is_finished(completion)? {
            let events = self.progress(handler);
            if !self.is_finished(completion)? {
                waiting.pause(events, self)?;
            }
        }
        self.take(completion)?.ok_or(Invalid::StaleHandle.into())
    }

    /// Runs `post`, and lets the device start all that it posts with one doorbell.
    fn batch<R>(&mut self, post: impl FnOnce(&mut Self) -> R) -> R;

    /// [`poll_flush`](EndpointOps::poll_flush) for every endpoint. One that has ended counts as
    /// flushed once its operations have.
    #[doc(alias = "uct_iface_flush")]
    fn poll_flush_all(&mut self) -> bool;

    /// [`fence`](EndpointOps::fence) for every endpoint, in constant time.
    #[doc(alias = "uct_iface_fence")]
    fn fence_all(&mut self);

    /// What to sleep on, if the device has such a thing.
    #[doc(alias = "uct_iface_event_fd_get")]
    fn event_descriptor(&self) -> Option<Descriptor>;

    /// Prepares to sleep. After `Ok`, it is safe to sleep until the descriptor is readable or
    /// [`next_deadline`](Self::next_deadline) comes. Then make progress, and arm again.
    ///
    /// # Errors
    /// [`Error::TryAgain`] if `progress` has work to do first, [`Error::Unsupported`], or
    /// [`Error::ConnectionLost`] once the device itself has failed.
    #[doc(alias = "uct_iface_event_arm")]
    fn arm(&mut self, events: Interest) -> Result<(), Error>;

    /// `Ok` until the device itself fails. That ends every endpoint, and none can be created after
    /// it. A program that sleeps on other ifaces too then leaves this one's descriptor out.
    ///
    /// # Errors
    /// [`Error::ConnectionLost`].
    fn device_status(&self) -> Result<(), Error>;

    /// When `progress` must next run, even if nothing arrives.
    fn next_deadline(&self) -> Option<Instant>;

    /// Reads the iface's clock.
    fn now(&self) -> Instant;

    /// The address of the iface's device.
    #[doc(alias = "uct_iface_get_device_address")]
    fn device_address(&self) -> DeviceAddress;

    /// Whether endpoints here can connect to ones on that device.
    #[doc(alias = "uct_iface_is_reachable")]
    fn is_reachable(&self, peer: &DeviceAddress) -> bool;

    /// Whether this is a forked child's copy, which may be dropped but not used.
    fn is_inherited(&self) -> bool;

    /// Sets or removes the tracer. Messages take a slower path while there is one.
    #[doc(alias = "uct_iface_set_am_tracer")]
    fn set_tracer(&mut self, tracer: Option<&'static dyn Tracer>);

    /// Destroys everything. Unfinished operations end as [`Error::Canceled`], and `handler` gets
    /// a last chance to take their outcomes, and then the user data of each pending request.
    /// Dropping does the same, with no handler. A region that is still exposed can never become a
    /// buffer again, so revoke first.
    ///
    /// # Errors
    /// If the device would not let go. The memory that it could reach is then leaked.
    #[doc(alias = "uct_iface_close")]
    fn close(self, handler: &mut impl Handler<Self>) -> Result<(), SetupError>;

    /// The latest reading of the clock by `progress`.
    #[doc(hidden)]
    fn recent_time(&self, _: Internal) -> Instant {
        self.engine(Internal).timers.now
    }
}

/// An argument that only this crate can supply.
#[derive(Clone, Copy, Debug)]
pub struct Internal;
