//! Opening and connecting a scenario's nodes.

use std::cell::Cell;
use std::convert::identity;
use std::fmt;

use rclink::prelude::*;
use rclink::transport::{Address, Completion, Endpoint, RcIface};
use rclink::{Buffer, Config, SetupError};
use rclink_loopback::{Faulty, Feature};

use crate::backend::{self, AnyDevice, Source};
use crate::protocols::Protocol;
use crate::{Done, Drive, Node, Recorder, TestClock};

/// Any backend's device, behind the fault wrapper.
pub type Wrapper = Faulty<AnyDevice>;

/// The defaults, with small pools and no keepalive, and then `adjust`.
pub fn config(adjust: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::new();
    config.max_endpoints = 4;
    config.max_completions = 256;
    config.max_pending = 256;
    config.max_registrations = 128;
    config.max_kept = 4;
    config.segment_size = 1024;
    config.tx_queue_len = 64;
    config.tx_cq_len = 256;
    config.tx_buffers = 64;
    config.rx_queue_len = 128;
    config.keepalive = None;
    adjust(&mut config);
    config
}

/// A rig for what only a simulated device can show.
pub fn loopback_rig() -> Rig {
    Rig::new(backend::Loopback::default())
}

/// A backend and a clock, for one scenario.
pub struct Rig {
    backend: Box<dyn Source>,
    /// The clock of every node.
    pub clock: &'static TestClock,
    devices: Cell<usize>,
    accounts_for_messages: Cell<bool>,
    has_rma: bool,
}

impl Rig {
    /// A rig with no nodes yet.
    pub fn new(backend: impl Source + 'static) -> Self {
        let clock = Box::leak(Box::new(TestClock::new(backend.clock_pace())));
        Self {
            has_rma: backend.has_rma(),
            backend: Box::new(backend),
            clock,
            devices: Cell::new(0),
            accounts_for_messages: Cell::new(false),
        }
    }

    /// The same rig, whose devices only send.
    #[must_use]
    pub fn without_rma(self) -> Self {
        Self { has_rma: false, ..self }
    }

    /// Whether its devices write, read and have atomics, and do not only send.
    pub fn has_rma(&self) -> bool {
        self.has_rma
    }

    /// Those of `wanted` that its devices can carry.
    pub fn protocols<const N: usize>(
        &self,
        wanted: [Protocol; N],
    ) -> impl Iterator<Item = Protocol> + use<N> {
        let has_rma = self.has_rma;
        let needs_rma =
            |protocol| matches!(protocol, Protocol::Get | Protocol::Put | Protocol::Split);
        wanted.into_iter().filter(move |&protocol| has_rma || !needs_rma(protocol))
    }

    /// A device for the next node, with no faults yet.
    pub fn device(&self, config: &Config) -> Wrapper {
        let index = self.devices.replace(self.devices.get() + 1);
        let device = Faulty::new(self.backend.any_device(index, config));
        let device = if self.has_rma || !self.backend.has_rma() {
            device
        } else {
            device.without(Feature::Rma)
        };
        if self.accounts_for_messages.get() {
            device.without(Feature::CompletesOnPost)
        } else {
            device
        }
    }

    /// For a scenario about the window, the send queue or signalling: has each later node number
    /// and flow-control every message, even on a device that completes sends on post.
    pub fn account_for_messages(&self) {
        self.accounts_for_messages.set(true);
    }

    /// Makes the next node the first again.
    pub fn restart(&self) {
        self.devices.set(0);
    }

    /// Opens a node on `device`.
    pub fn open(&self, device: Wrapper, config: &Config) -> Result<Node, SetupError> {
        self.open_in(device, config, rclink_host::allocate(config.iface_storage_bytes())?)
    }

    /// Opens a node on `device`, in `storage`.
    pub fn open_in(
        &self,
        device: Wrapper,
        config: &Config,
        storage: Buffer,
    ) -> Result<Node, SetupError> {
        let iface = RcIface::open(device, config, storage, self.clock)?;
        Ok(Node { iface, seen: Recorder::default(), clock: self.clock })
    }

    /// Opens a node.
    pub fn node(&self, config: &Config) -> Node {
        self.open(self.device(config), config).unwrap()
    }

    /// Two connected nodes.
    pub fn pair(&self, config: &Config) -> Pair {
        self.pair_on(config, identity)
    }

    /// Two connected nodes, on devices that `adapt` has changed.
    pub fn pair_on(&self, config: &Config, adapt: impl Fn(Wrapper) -> Wrapper) -> Pair {
        self.restart();
        let [a, b] = [(); 2].map(|()| self.open(adapt(self.device(config)), config).unwrap());
        Pair::new(a, b)
    }

    /// Two connected nodes with different settings.
    pub fn unequal_pair(&self, a: &Config, b: &Config) -> Pair {
        self.restart();
        Pair::new(self.node(a), self.node(b))
    }

    /// A hub, connected to `count` other nodes.
    pub fn star(&self, hub: &Config, spoke: &Config, count: usize) -> Star {
        self.restart();
        let mut hub = self.node(hub);
        let mut spokes: Vec<_> = (0..count).map(|_| self.node(spoke)).collect();
        let links = spokes.iter_mut().map(|spoke| connect(&mut hub, spoke)).collect();
        Star { hub, spokes, links }
    }
}

impl fmt::Debug for Rig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rig").field("clock", self.clock).finish_non_exhaustive()
    }
}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The endpoint on the first node, or the hub.
    pub ab: Endpoint,
    /// The endpoint on the second node, or the spoke.
    pub ba: Endpoint,
}

/// Creates an endpoint on each node, and connects them by their packed addresses.
pub fn connect(a: &mut Node, b: &mut Node) -> Link {
    let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    let sent = |address: Address| Address::from_bytes(&address.to_bytes()).unwrap();
    a.connect(ab, &sent(b.address(ba).unwrap())).unwrap();
    b.connect(ba, &sent(a.address(ab).unwrap())).unwrap();
    Link { ab, ba }
}

/// Two connected nodes. In most scenarios `a` acts and `b` is the target.
#[derive(Debug)]
pub struct Pair {
    /// The first node.
    pub a: Node,
    /// The second node.
    pub b: Node,
    /// `a`'s endpoint.
    pub ab: Endpoint,
    /// `b`'s endpoint.
    pub ba: Endpoint,
}

impl Pair {
    /// Connects two nodes.
    pub fn new(mut a: Node, mut b: Node) -> Self {
        let Link { ab, ba } = connect(&mut a, &mut b);
        Self { a, b, ab, ba }
    }

    /// Adds another connection between them.
    pub fn link(&mut self) -> Link {
        connect(&mut self.a, &mut self.b)
    }

    /// Waits for one of `a`'s operations, and takes its outcome.
    #[track_caller]
    pub fn finish(&mut self, completion: Completion) -> Done {
        self.until_some("an operation to end", |pair| pair.a.try_finish(completion))
    }

    /// Waits until all that `a` has sent is acknowledged.
    #[track_caller]
    pub fn flush(&mut self) {
        self.until("a flush", |pair| pair.a.poll_flush(pair.ab).unwrap());
    }

    /// Waits until `b` has had `count` messages in all.
    #[track_caller]
    pub fn deliver(&mut self, count: usize) {
        self.until("messages", |pair| pair.b.seen.messages.len() >= count);
        assert_eq!(self.b.seen.messages.len(), count);
    }

    /// Waits until `b` has had `count` messages in all, and checks that they count up from 0.
    #[track_caller]
    pub fn deliver_in_order(&mut self, count: u64) {
        self.deliver(count as usize);
        assert_eq!(self.b.numbers(), Vec::from_iter(0..count));
    }
}

impl Drive for Pair {
    fn poll(&mut self) -> usize {
        self.a.poll() + self.b.poll()
    }

    fn clock(&self) -> &'static TestClock {
        self.a.clock
    }

    fn describe(&self) -> String {
        format!("a: {}\nb: {}", self.a.describe(), self.b.describe())
    }
}

/// A node with a connection to each of several others.
#[derive(Debug)]
pub struct Star {
    /// The node in the middle.
    pub hub: Node,
    /// The others.
    pub spokes: Vec<Node>,
    /// The connection to each of them.
    pub links: Vec<Link>,
}

impl Drive for Star {
    fn poll(&mut self) -> usize {
        self.hub.poll() + self.spokes.iter_mut().map(Node::poll).sum::<usize>()
    }

    fn clock(&self) -> &'static TestClock {
        self.hub.clock
    }

    fn describe(&self) -> String {
        let spokes = self.spokes.iter().map(|spoke| format!("\nspoke: {}", spoke.describe()));
        format!("hub: {}{}", self.hub.describe(), spokes.collect::<String>())
    }
}
