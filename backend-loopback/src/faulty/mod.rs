//! A wrapper that makes any device misbehave, in the ways that real ones do.

#[allow(unsafe_code)]
mod device;
mod dice;
#[allow(unsafe_code)]
mod replies;
mod scheduled_failure;
mod stale;

use core::cell::RefCell;

use rclink::device::{DeviceFeatures, DeviceInfo, Path, QpSlot};
use rclink::transport::{AtomicKinds, Endpoint};
use rclink::{Error, Fault, Resource};

use dice::Dice;
pub use dice::Odds;
use replies::Replies;
use scheduled_failure::{ScheduledFailure, SpoiledQp};
use stale::Stale;

/// A device with faults, drawn from a seed or set by a script.
///
/// With none set, it is the device that it wraps. The methods that take `self` choose what kind of
/// device it is, before an iface is opened on it. Those that take `&self` work at any time,
/// through [`RcIface::device`](rclink::transport::RcIface::device).
///
/// The same seed and the same calls give the same faults, so a failure on a deterministic device
/// such as [`Loopback`](crate::Loopback) can be replayed.
///
/// No wake-up is lost: while a fault has something to report, arming is refused and the next
/// deadline is now. A script does not wake a thread that is already asleep.
///
/// ```
/// use rclink::device::DeviceOps;
/// use rclink_loopback::{Faulty, Feature, Odds};
///
/// fn unkind<D: DeviceOps>(device: D, seed: u64) -> Faulty<D> {
///     let mut odds = Odds::NEVER;
///     odds.full_queue = 10;
///     odds.delay = 4;
///     Faulty::new(device).without(Feature::Inline).with_odds(seed, odds)
/// }
/// ```
#[derive(Debug)]
pub struct Faulty<D> {
    inner: D,
    missing: u16,
    /// The number of QP slots, once it is open.
    qps: usize,
    receives_in_place: bool,
    completes_on_post: bool,
    last_path: Option<Path>,
    replies: Replies,
    state: RefCell<State>,
}

/// Something that a [`Faulty`] device can be made to lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Feature {
    /// Taking bytes while they are posted.
    Inline,
    /// More than one SGE in a work request.
    Gather,
    /// Atomics of either width.
    Atomics,
    /// A write of no bytes.
    EmptyWrite,
    /// Waiting at a fence.
    Fence,
    /// Reading a peer's memory.
    Read,
    /// Writing a peer's memory, empty writes included.
    Write,
    /// Completing inline sends on post. Without it the iface numbers, signals and flow-controls
    /// every message, as it does on a NIC.
    CompletesOnPost,
    /// Memory windows.
    MemoryWindows,
    /// All access to a peer's memory: reads, writes, atomics and memory windows. The device keeps its
    /// write of no bytes. It serves no such access either, so its peers must lack it too.
    Rma,
}

/// What a [`Faulty`] device has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Tally {
    /// Work requests taken, of every kind.
    pub work_requests: u64,
    /// Those that were sends.
    pub sends: u64,
    /// Those sends that the device completed on post, with no work request.
    pub completed_on_post: u64,
    /// Those that had a fence.
    pub fenced: u64,
    /// Those that asked for a completion.
    pub signaled: u64,
    /// Posts that the wrapper refused as if the queue were full.
    pub refused: u64,
    /// Polls that a random delay kept from the wrapped device.
    pub delayed: u64,
    /// Completions of destroyed QPs that it replayed.
    pub replayed: u64,
    /// Set-up steps begun.
    pub setup_steps: u64,
    /// The QPs that exist now.
    pub qps: usize,
    /// The registrations and memory windows that exist now.
    pub registrations: usize,
    /// The registrations that it has made.
    pub registered: u64,
    /// The memory windows that it has made.
    pub windows: u64,
    /// The bytes of its reads and writes that were not inline.
    pub rma_bytes: u64,
    /// The bytes of payload in the long messages that it has posted.
    pub long_bytes: u64,
    /// The bytes of long messages that it has read from a socket straight to their place.
    pub bytes_in_place: u64,
}

/// Everything that a script can change.
#[derive(Debug, Default)]
struct State {
    tally: Tally,
    dice: Dice,
    completions: Gate,
    arrivals: Gate,

    posts_blocked: bool,
    posts_to_refuse: u32,
    /// A post was refused, and the iface has not been told to retry since.
    retry_pending: bool,
    /// Something was let go that the wrapped device's descriptor will not announce.
    wakeup_pending: bool,
    post_failure: Countdown<Fault>,
    setup_failure: Countdown<()>,
    teardown_refused: bool,
    qp_failures: heapless::Deque<(QpSlot, Fault), MAX_QP_FAILURES>,
    device_failure: bool,
    scheduled_failure: ScheduledFailure,
    spoiled: SpoiledQp,
    stale: Stale,
}

const MAX_QP_FAILURES: usize = 16;

impl<D> Faulty<D> {
    /// Wraps `device`, with no faults yet.
    pub fn new(device: D) -> Self {
        let (replies, state) = Default::default();
        Self {
            inner: device,
            missing: 0,
            qps: 0,
            receives_in_place: false,
            completes_on_post: false,
            last_path: None,
            replies,
            state,
        }
    }

    /// Draws random faults from `seed`.
    #[must_use]
    pub fn with_odds(self, seed: u64, odds: Odds) -> Self {
        self.set_odds(seed, odds);
        self
    }

    /// Hides a feature from the iface.
    #[must_use]
    pub fn without(mut self, feature: Feature) -> Self {
        self.missing |= 1 << feature as u8;
        self
    }

    /// Delivers the old value of an atomic big-endian, as some NICs do. The device is then full
    /// while 32 atomics are in flight.
    #[must_use]
    pub fn with_big_endian_replies(mut self) -> Self {
        self.replies.enable();
        self
    }

    /// The wrapped device.
    pub const fn inner(&self) -> &D {
        &self.inner
    }

    /// What it has seen so far.
    pub fn tally(&self) -> Tally {
        self.state.borrow().tally
    }

    /// What the last QP to be connected had settled on with its peer.
    pub const fn last_path(&self) -> Option<Path> {
        self.last_path
    }

    /// Draws random faults from `seed`, from now on.
    pub fn set_odds(&self, seed: u64, odds: Odds) {
        self.state.borrow_mut().dice = Dice::new(seed, odds);
    }

    /// Withholds send completions, or lets them through again. The work request itself goes on.
    pub fn hold_completions(&self, hold: bool) {
        self.change(|state| state.completions.held = hold);
    }

    /// Withholds received messages, or lets them through again. If a QP ends meanwhile, the iface
    /// takes its last messages to be lost.
    pub fn hold_arrivals(&self, hold: bool) {
        self.change(|state| state.arrivals.held = hold);
    }

    /// Refuses every post as if the queue were full, or takes posts again.
    pub fn block_posts(&self, block: bool) {
        self.change(|state| state.posts_blocked = block);
    }

    /// Refuses the next `count` posts as if the queue were full.
    pub fn refuse_posts(&self, count: u32) {
        self.state.borrow_mut().posts_to_refuse = count;
    }

    /// Takes `skip` more posts, and then fails one, and its QP, on the spot.
    pub fn fail_post(&self, skip: u32, fault: Fault) {
        self.state.borrow_mut().post_failure = Countdown::new(skip, fault);
    }

    /// Lets `skip` more signalled posts succeed, and ends the next with `fault`, as if only its
    /// acknowledgement were lost. What follows it on its QP is flushed.
    pub fn fail_completion(&self, skip: u32, fault: Fault) {
        self.state.borrow_mut().scheduled_failure.countdown = Countdown::new(skip, fault);
    }

    /// Lets `skip` more messages through, and turns the next into a receive that failed with
    /// `fault`. Later messages to its QP are flushed.
    pub fn fail_arrival(&self, skip: u32, fault: Fault) {
        self.state.borrow_mut().spoiled.countdown = Countdown::new(skip, fault);
    }

    /// Fails an endpoint's QP with an asynchronous event, when the iface next reads its clock.
    ///
    /// # Errors
    /// [`Error::TryAgain`] if 16 such failures are waiting already.
    pub fn fail_endpoint(&self, endpoint: Endpoint, fault: Fault) -> Result<(), Error> {
        let failure = (QpSlot::new(endpoint.index() as u16), fault);
        let queued = self.state.borrow_mut().qp_failures.push_back(failure);
        queued.map_err(|_| Error::TryAgain(Resource::Events))
    }

    /// Fails every QP with one asynchronous event, when the iface next reads its clock.
    pub fn fail_device(&self) {
        self.state.borrow_mut().device_failure = true;
    }

    /// Reports, with `status`, the last work requests of QPs that have been destroyed: up to 16,
    /// once.
    pub fn replay_stale_completions(&self, status: Result<(), Fault>) {
        self.state.borrow_mut().stale.replay(status);
    }

    /// Lets `skip` more set-up steps run, and fails the next. The steps are opening, registering,
    /// attaching the receive pool, and creating and connecting a QP.
    pub fn fail_setup_step(&self, skip: u32) {
        self.state.borrow_mut().setup_failure = Countdown::new(skip, ());
    }

    /// Refuses to deregister memory, destroy a QP or close, or agrees to again.
    pub fn refuse_teardown(&self, refuse: bool) {
        self.change(|state| state.teardown_refused = refuse);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.borrow_mut();
        change(&mut state);
        state.wakeup_pending = true;
    }

    fn mask(&self, mut info: DeviceInfo) -> DeviceInfo {
        let lacks = |feature| self.missing & 1 << feature as u8 != 0;
        if lacks(Feature::Inline) {
            info.max_inline = 0;
        }
        if lacks(Feature::Inline) || lacks(Feature::CompletesOnPost) {
            info.features -= DeviceFeatures::COMPLETES_ON_POST;
        }
        if lacks(Feature::Gather) {
            info.max_spans = 1;
        }
        if lacks(Feature::Atomics) || lacks(Feature::Rma) {
            info.atomics32 = AtomicKinds::empty();
            info.atomics64 = AtomicKinds::empty();
            info.features -= DeviceFeatures::CPU_ATOMICS;
        }
        if lacks(Feature::EmptyWrite) {
            info.features -= DeviceFeatures::EMPTY_WRITE;
        }
        if lacks(Feature::Fence) {
            info.features |= DeviceFeatures::NO_FENCE;
        }
        if lacks(Feature::Read) {
            info.features -= DeviceFeatures::READ;
        }
        if lacks(Feature::Write) {
            info.features -= DeviceFeatures::WRITE | DeviceFeatures::EMPTY_WRITE;
        }
        if lacks(Feature::MemoryWindows) || lacks(Feature::Rma) {
            info.features -= DeviceFeatures::MEMORY_WINDOWS;
        }
        if lacks(Feature::Rma) {
            info.features -= DeviceFeatures::READ | DeviceFeatures::WRITE;
        }
        if self.replies.is_enabled() {
            info.features |= DeviceFeatures::BIG_ENDIAN_ATOMIC_REPLY;
        }
        info
    }
}

/// Stands between the iface and one of the wrapped device's queues. What it withholds stays in
/// that queue, so the device's own wake-ups still cover it.
#[derive(Debug, Default)]
struct Gate {
    held: bool,
    /// The polls that a random delay has left to run.
    lull: u32,
    /// A QP has drained or been destroyed. The iface takes the next empty poll to mean that all of
    /// its entries are out, so no lull applies until that is true.
    must_empty: bool,
}

impl Gate {
    fn admits(&mut self, dice: &mut Dice, tally: &mut Tally) -> bool {
        // A lull is always followed by a poll that gets through, whatever the fault rates.
        if self.lull > 0 {
            self.lull -= 1;
        } else {
            self.lull = dice.lull();
        }
        let is_delayed = self.lull > 0 && !self.must_empty;
        tally.delayed += u64::from(is_delayed);
        !self.held && !is_delayed
    }

    /// Has the next poll get through.
    fn end_lull(&mut self) {
        self.lull = 1;
    }
}

/// Lets some occasions pass, and then gives its value once.
#[derive(Debug)]
struct Countdown<T>(Option<(u32, T)>);

impl<T> Countdown<T> {
    const fn is_running(&self) -> bool {
        self.0.is_some()
    }

    const fn new(skip: u32, value: T) -> Self {
        Self(Some((skip, value)))
    }

    fn step(&mut self) -> Option<T> {
        match &mut self.0 {
            Some((skip @ 1.., _)) => {
                *skip -= 1;
                None
            }
            due => due.take().map(|(_, value)| value),
        }
    }
}

impl<T> Default for Countdown<T> {
    fn default() -> Self {
        Self(None)
    }
}
