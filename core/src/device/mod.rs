//! What a backend implements.
//!
//! A device moves bytes and reports completions. Credits, signalling, flow control, flush, fence
//! and failure belong to [`RcIface`](crate::rc::RcIface), which drives a device in this order:
//!
//! 1. [`info`](DeviceOps::info), [`open`](DeviceOps::open), and `info` again for what was granted.
//! 2. [`register`](DeviceOps::register) for its own buffers, then
//!    [`attach_receive_pool`](DeviceOps::attach_receive_pool).
//! 3. For each endpoint, [`create_qp`](DeviceOps::create_qp), [`connect_qp`](DeviceOps::connect_qp)
//!    and posts; later [`stop_qp`](DeviceOps::stop_qp), polls until
//!    [`is_drained`](DeviceOps::is_drained), and [`destroy_qp`](DeviceOps::destroy_qp).
//! 4. [`close`](DeviceOps::close).

#[forbid(unsafe_code)]
mod info;
#[forbid(unsafe_code)]
mod names;
#[forbid(unsafe_code)]
mod rdma_address;
mod socket;
#[forbid(unsafe_code)]
mod work_request;

use core::ptr::NonNull;

pub use info::{DeviceFeatures, DeviceInfo, Path, Performance, Queues, ReceivePool, Resolution};
pub use names::{
    Descriptor, DeviceAddress, LinkKind, MemorySlot, Psn, QpIdentity, QpNumber, QpSlot,
    ReceiveSlot, WrId,
};
pub use rdma_address::{Gid, RdmaAddress, RdmaLink, RoceVersion};
pub use socket::{MAX_LONG_HEAD, MAX_LONG_PAYLOAD, Output, Piece, SocketOps};
pub use work_request::{
    Arrival, DeviceEvent, Inline, Opcode, PostError, SendCompletion, Sge, Wakeups, Window, Work,
    WorkFlags,
};

pub use crate::config::{AckTimeout, RnrTimer};
pub use crate::memory::{
    AtomicRequest, DeviceKey, MemoryKeys, RemoteAddress, copy_long, read_shared, write_shared,
};
use crate::{Access, Buffer, Config, Error, Instant, SetupError, SetupErrorKind};

/// A device with reliable-connection queue pairs (QPs), one send completion queue and one receive
/// queue.
///
/// A QP's work requests (WRs) reach the peer once and in order, and complete in order. A later
/// write or send may take effect before an earlier read or atomic does, unless it has
/// [`WorkFlags::FENCE`]. A WR that succeeds completes only if [`WorkFlags::SIGNALED`]. The first
/// failure puts the QP in its error state, and all later WRs complete as
/// [`Fault::Flushed`](crate::Fault::Flushed).
///
/// No method blocks unless it says so, and none that posts or polls allocates.
///
/// # Safety
/// The iface hands memory back to safe code on the device's word, so an implementation promises:
///
/// - It touches only registered memory: the SGEs of work requests, posted receive buffers,
///   and what a peer addresses within the bounds and rights of a registration.
/// - It has finished with a work request's SGEs once it reports that work request or a later one of
///   the QP, with any status, or once `destroy_qp` succeeds. It reports only ids that were posted
///   since `open`.
/// - Neither it nor a peer touches a registration's memory once `deregister` or `close` succeeds,
///   even if a work request that names it is unfinished. No peer uses a window once its
///   invalidation has completed.
/// - An [`Arrival`]'s bytes are readable and unchanging: until the buffer is posted again or, with
///   [`DeviceFeatures::RECEIVES_IN_PLACE`], until the next `poll_receive`, `arm`, `destroy_qp` or
///   `close`. Each posted buffer is reported at most once, and a `slot` is one that has a QP.
/// - The safe methods are safe in any order, with any arguments.
#[doc(alias = "uct_rc_iface_ops")]
pub unsafe trait DeviceOps: Send {
    /// Whether every device of this type has [`DeviceFeatures::WRITE`] and [`DeviceFeatures::READ`],
    /// as do all that it can reach. A worker on it then leaves out the code that carries puts and gets
    /// in messages, which saves flash, and fails a peer that sends such a message.
    const ALWAYS_HAS_RMA: bool = false;

    /// What the device can do. Its limits and features are final only after `open`.
    fn info(&self) -> DeviceInfo;

    /// Creates the queues. `config` has passed the checks that [`info`](Self::info) allows.
    ///
    /// # Errors
    /// Names the step or setting that failed. Nothing is left behind.
    fn open(&mut self, config: &Config, queues: &Queues) -> Result<(), SetupError>;

    /// Releases whatever is left of every QP, queue and registration. Dropping does the same.
    ///
    /// # Errors
    /// If the device may still touch memory, which the iface then leaks.
    fn close(&mut self) -> Result<(), SetupError>;

    /// Whether this is a forked child's copy. Stopping, deregistering and closing then touch nothing
    /// that the parent shares, and nothing else may be asked of it. It may cost a system call.
    fn is_inherited(&self) -> bool {
        false
    }

    /// How peers find this device.
    fn address(&self) -> DeviceAddress;

    /// Whether QPs here can connect to a device at `peer`.
    fn reaches(&self, peer: &DeviceAddress) -> bool;

    /// Starts to find the link-layer address of a peer that it reaches, and says how far that is.
    /// A handshake asks until it is over, so that [`connect_qp`](Self::connect_qp) need not wait.
    fn resolve(&mut self, _peer: &DeviceAddress) -> Resolution {
        Resolution::Resolved
    }

    /// Registers `memory`, which is not empty, in a free `slot`: for the device's own reads and
    /// writes, and for `access` by peers.
    ///
    /// # Errors
    /// Names the limit that was reached.
    ///
    /// # Safety
    /// The memory stays valid until it is deregistered. If `access` is not empty, no reference
    /// covers it meanwhile, other than shared ones where the access is only to read.
    unsafe fn register(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError>;

    /// As [`register`](Self::register), for memory that may not be writable. No work request will
    /// write to it, and `access` is at most [`Access::READ`].
    ///
    /// # Errors
    /// As for `register`.
    ///
    /// # Safety
    /// As for `register`.
    unsafe fn register_read_only(
        &mut self,
        slot: MemorySlot,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<MemoryKeys, SetupError> {
        // SAFETY: the caller's promise.
        unsafe { self.register(slot, memory, access) }
    }

    /// Puts a window in a free `slot`, and gives the keys that it will have once [`Opcode::Bind`] has
    /// bound it. It leaves by [`release_window`](Self::release_window) or, if its QP has stopped, by
    /// [`deregister`](Self::deregister).
    ///
    /// # Errors
    /// If the device has no window for it.
    ///
    /// # Safety
    /// As for [`register`](Self::register), until the window has been invalidated or deregistered.
    unsafe fn create_window(
        &mut self,
        _slot: MemorySlot,
        _window: &Window,
    ) -> Result<MemoryKeys, SetupError> {
        let remedy = "this device has no memory windows";
        Err(SetupError::new(SetupErrorKind::Unsupported, "creating a memory window", remedy))
    }

    /// Frees the slot of a window whose invalidation has completed, or whose bind was never posted.
    fn release_window(&mut self, _slot: MemorySlot) {}

    /// Ends all access to the memory registered in `slot`.
    ///
    /// # Errors
    /// If the device or a peer may still touch it, as one that is stopped in a write may.
    fn deregister(&mut self, slot: MemorySlot) -> Result<(), SetupError>;

    /// Whether work that is posted now, as a read or a write at `target` or else as a message, might
    /// wait for the peer's program to make progress. A worker then gives it no borrowed memory.
    fn needs_peer(&mut self, _slot: QpSlot, _target: Option<RemoteAddress>) -> bool {
        false
    }

    /// Whether messages would just now move `len` bytes to this QP's peer sooner than a read or a write,
    /// whatever [`Performance`] says. A worker asks before it takes a rendezvous in place.
    fn prefers_messages(&mut self, _slot: QpSlot, _len: usize) -> bool {
        false
    }

    /// Prepares for [`deregister`](Self::deregister): admits no more writes, and waits a bounded
    /// time for running peers to finish theirs. `progress` never calls it.
    fn await_writers(&mut self, _slot: MemorySlot) {}

    /// Allocates zeroed memory that this device serves better than any other.
    ///
    /// # Errors
    /// [`SetupErrorKind::Unsupported`] if it has no such memory.
    fn allocate(&mut self, _len: usize) -> Result<Buffer, SetupError> {
        let remedy = "this device has no memory of its own; use another method";
        Err(SetupError::new(SetupErrorKind::Unsupported, "allocating device memory", remedy))
    }

    /// Says where the receive buffers lie. Not called with [`DeviceFeatures::RECEIVES_IN_PLACE`].
    ///
    /// # Errors
    /// If the pool is not within its registration.
    ///
    /// # Safety
    /// The pool stays registered until `close`.
    unsafe fn attach_receive_pool(&mut self, _pool: ReceivePool) -> Result<(), SetupError> {
        let remedy = "the device must implement this, or declare RECEIVES_IN_PLACE";
        Err(SetupError::new(SetupErrorKind::Unsupported, "attaching the receive pool", remedy))
    }

    /// Its further methods, if it carries each QP over a stream socket.
    #[inline]
    fn sockets(&mut self) -> Option<&mut dyn SocketOps> {
        None
    }

    /// Creates a QP in a free `slot`. Its number differs from that of every other QP here.
    ///
    /// # Errors
    /// Names the limit that was reached.
    fn create_qp(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError>;

    /// Connects a new QP to its peer. A device that has yet to [`resolve`](Self::resolve) the peer
    /// may finish in a later `tick`, and its QP is [`PostError::Full`] until then.
    ///
    /// # Errors
    /// If it cannot. The QP is then as new.
    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError>;

    /// Puts a QP in its error state, if it is not there already.
    fn stop_qp(&mut self, slot: QpSlot);

    /// Whether a stopped QP has handed back every receive buffer that it took. This must come
    /// true in bounded time, with [`next_deadline`](Self::next_deadline) saying when to ask.
    fn is_drained(&self, _slot: QpSlot) -> bool {
        true
    }

    /// Destroys a QP. Its completions may still be reported afterwards.
    ///
    /// # Errors
    /// If the device may still touch the SGEs of its work requests.
    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError>;

    /// Posts a send or a write of at most `max_inline` bytes, which `fill` writes into a slice of
    /// that length in the device's own memory. Not called if `max_inline` is zero.
    ///
    /// # Errors
    /// Nothing has been posted.
    fn post_inline(
        &mut self,
        _slot: QpSlot,
        _wr: Inline,
        _fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        Err(PostError::Failed(crate::Fault::LocalOperation))
    }

    /// Sends `header` and then the `len` bytes that `fill` writes, at most `max_inline` in all, if
    /// that can be finished at once and in order. It is no work request: it takes no room in the
    /// [`Queues`], and never has a completion. Only a device with
    /// [`DeviceFeatures::COMPLETES_ON_POST`] may accept.
    ///
    /// # Errors
    /// Gives `fill` back, and the iface posts the message as a work request instead.
    #[inline]
    fn try_send<F: FnOnce(&mut [u8])>(
        &mut self,
        _slot: QpSlot,
        _header: u8,
        _len: usize,
        fill: F,
    ) -> Result<(), F> {
        Err(fill)
    }

    /// As [`try_send`](Self::try_send), for a short head and a payload that are in memory already.
    /// It is for a device that copies those faster than a `fill` would. Returns whether it has sent them.
    #[inline]
    fn try_send_slices(&mut self, _slot: QpSlot, _header: u8, _parts: [&[u8]; 2]) -> bool {
        false
    }

    /// Posts all of `batch` or none of it.
    ///
    /// # Errors
    /// After [`PostError::Full`] nothing has been posted. After [`PostError::Failed`] some may
    /// have been, but its SGEs will not be touched: a device that cannot take WRs back returns
    /// `Ok`, and reports [`DeviceEvent::QpFailed`].
    ///
    /// # Safety
    /// Until the device has finished with an SGE, nothing else writes it, nor reads one that the
    /// device writes.
    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError>;

    /// Lets the device collect posts instead of starting each, until
    /// [`ring_doorbell`](Self::ring_doorbell) or the next poll or `arm`.
    fn hold_doorbell(&mut self) {}

    /// Starts the collected posts. A failure is reported as [`DeviceEvent::QpFailed`].
    fn ring_doorbell(&mut self) {}

    /// Posts buffers of the receive pool, and returns how many of the first it took.
    ///
    /// # Safety
    /// The buffers are in the attached pool, and nothing else touches one until it is reported.
    unsafe fn post_receives(&mut self, _buffers: &[ReceiveSlot]) -> usize {
        0
    }

    /// Takes the next received message.
    fn poll_receive(&mut self) -> Option<Arrival>;

    /// Shows `take` the messages that have arrived behind the latest, on the same QP, and takes each
    /// until that gives `false`. With each goes the posted buffer that it has used, if any. A device
    /// can offer a bounded number in this way, which costs less than a poll for each.
    #[inline]
    fn poll_burst(&mut self, _take: impl FnMut(&[u8], Option<ReceiveSlot>) -> bool) {}

    /// Whether polls would find nothing. A blocking call spins on this between polls, so a device
    /// answers only if that takes a few loads. It may wrongly say `false`.
    #[inline]
    fn is_idle(&self) -> bool {
        false
    }

    /// Takes the next send completion.
    fn poll_send(&mut self) -> Option<SendCompletion>;

    /// Tells the device the time, and takes its next event. It is called until it gives `None`:
    /// at least once in 256 polls, and before the first poll after each `arm`.
    fn tick(&mut self, _now: Instant) -> Option<DeviceEvent> {
        None
    }

    /// When the device next needs a [`tick`](Self::tick), even if its descriptor stays quiet.
    fn next_deadline(&self) -> Option<Instant> {
        None
    }

    /// What a program can sleep on, if anything.
    fn event_descriptor(&self) -> Option<Descriptor> {
        None
    }

    /// Clears the descriptor, and has it become readable at the next of `wakeups`, the next
    /// [`DeviceEvent`], or when a QP that was [`PostError::Full`] has room.
    ///
    /// # Errors
    /// [`Error::TryAgain`] if one of those is waiting already, however long ago it came.
    fn arm(&mut self, _wakeups: Wakeups) -> Result<(), Error> {
        Err(Error::Unsupported)
    }

    /// Offers to sleep on the descriptor's edges from now on, as `EPOLLET` does, and returns whether
    /// the device accepts. If so, [`arm`](Self::arm) need not clear the descriptor, but whatever
    /// should end a sleep must make a new edge, or come no sooner than the next deadline. The
    /// device also stays armed while messages are posted.
    fn use_edges(&mut self) -> bool {
        false
    }
}

// SAFETY: it only describes memory; touching that takes `unsafe` and a promise of its own.
unsafe impl Send for Sge {}
// SAFETY: as for `Sge`.
unsafe impl Send for Arrival {}
// SAFETY: as for `Sge`.
unsafe impl Send for ReceivePool {}
