//! The device.

mod backlog;
mod edges;
mod estimates;
mod loans;
#[allow(unsafe_code)]
mod long;
#[cfg(all(test, not(loom)))]
#[allow(unsafe_code)]
mod long_tests;
#[cfg(all(test, not(loom)))]
#[allow(unsafe_code)]
mod misuse;
#[cfg(all(test, loom))]
#[allow(unsafe_code)]
mod models;
#[allow(unsafe_code)]
mod ops;
mod poller;
mod qp;
#[allow(unsafe_code)]
mod receive;
#[allow(unsafe_code)]
mod send;
#[cfg(all(test, not(loom)))]
#[allow(unsafe_code)]
mod tests;
mod watch;
mod writers;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rclink::device::{DeviceAddress, DeviceEvent, DeviceOps, LinkKind, QpSlot, SendCompletion};
use rclink::{Instant, SetupError};

use self::edges::Edges;
use self::loans::Loans;
use self::poller::Poller;
use self::qp::Qp;
use self::watch::Sleep;
use self::writers::Writers;
use crate::error::failed;
use crate::link::{Address, Channels, Links, Name, User, VERSION};
use crate::memory::{Heap, Registry, streaming};
use crate::ring::Ring;
use crate::segment::ForkMark;

/// A device that reaches the others of this user on this host, and itself.
///
/// ```
/// use rclink::device::DeviceOps;
///
/// let (a, b) = (rclink_shm::Shm::new()?, rclink_shm::Shm::new()?);
/// assert!(a.reaches(&b.address()));
/// # Ok::<(), rclink::SetupError>(())
/// ```
pub struct Shm {
    poller: Poller,
    qps: Vec<Qp>,
    /// The QPs that are waiting for something.
    busy: Vec<QpSlot>,
    completions: VecDeque<SendCompletion>,
    events: VecDeque<DeviceEvent>,
    /// Holds the bytes of an inline write, or of a message that is streamed.
    staging: Vec<u8>,
    /// The CPU gains by streaming to a peer that is far.
    may_stream: bool,
    loans: Loans,
    vacant: Ring,

    links: Links,
    registry: Registry,
    heap: Arc<Heap>,
    channels: Channels,
    writers: Writers,
    fork_mark: ForkMark,
    /// Room for the doorbell's answer.
    rung: Vec<QpSlot>,

    segment_size: usize,
    send_depth: usize,
    /// How long work waits for a peer to connect.
    connect_timeout: Option<Duration>,

    now: Instant,
    next_check: Instant,
    scanned: usize,
    ticks_unpolled: u8,
    expects_hello: bool,
    /// A QP that was full has had room since the last `arm`.
    has_new_room: bool,
    sleep: Sleep,
    /// From when the program has said that it sleeps on edges.
    edges: Option<Edges>,
    is_reporting: bool,
    was_opened: bool,
}

impl Shm {
    /// A device with a new address.
    ///
    /// # Errors
    /// If the system lacks what it needs, or a limit of the process has been reached.
    pub fn new() -> Result<Self, SetupError> {
        let failed = failed("creating a shared-memory device");
        let heap = Heap::new().map_err(failed)?;
        Ok(Self {
            poller: Poller::new(0, false),
            qps: Vec::new(),
            busy: Vec::new(),
            completions: VecDeque::new(),
            events: VecDeque::new(),
            staging: Vec::new(),
            may_stream: streaming::is_worthwhile(),
            loans: Loans::default(),
            vacant: Ring::vacant(),
            links: Links::new().map_err(failed)?,
            registry: Registry::default(),
            channels: Channels::new(Arc::clone(&heap)).map_err(failed)?,
            heap,
            writers: Writers::default(),
            fork_mark: ForkMark::new().map_err(failed)?,
            rung: Vec::new(),
            segment_size: 0,
            send_depth: 0,
            connect_timeout: None,
            now: Instant::default(),
            next_check: Instant::default(),
            scanned: 0,
            ticks_unpolled: 0,
            expects_hello: false,
            has_new_room: false,
            sleep: Sleep::Awake,
            edges: None,
            is_reporting: false,
            was_opened: false,
        })
    }

    /// Has neither this device nor its peers use `process_vm_readv` and `process_vm_writev` on
    /// each other. Memory that a device did not allocate is then copied through the rings, as it
    /// is wherever the system refuses those calls.
    #[must_use]
    pub fn without_kernel_copies(mut self) -> Self {
        self.links.kernel_copies = false;
        self
    }
}

/// An address is the version, the user, and the device's name.
fn pack_address(address: Address) -> DeviceAddress {
    let mut bytes = [VERSION; 21];
    bytes[1..5].copy_from_slice(&address.user.0.to_le_bytes());
    bytes[5..].copy_from_slice(&address.name.0);
    DeviceAddress::new(LinkKind::SHARED_MEMORY, bytes)
}

fn parse_address(address: &DeviceAddress) -> Option<Address> {
    let (user, name) = address.bytes().strip_prefix(&[VERSION])?.split_first_chunk()?;
    let (user, name) = (User(u32::from_le_bytes(*user)), Name(name.try_into().ok()?));
    (address.kind() == LinkKind::SHARED_MEMORY).then_some(Address { name, user })
}

impl Drop for Shm {
    fn drop(&mut self) {
        // Whoever needs to know that it worked has called it already.
        let _ = self.close();
    }
}

impl fmt::Debug for Shm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connected = self.qps.iter().filter(|qp| qp.route.is_some());
        f.debug_struct("Shm")
            .field("name", &self.links.name())
            .field("qps", &connected.map(|qp| (qp.number, qp.phase)).collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
