//! Opening, connecting and driving a scenario's workers.

use std::convert::identity;
use std::ops::{Deref, DerefMut};
use std::thread;
use std::time::Duration;

use rclink::prelude::*;
use rclink::{
    Access, AtomicMode, Buffer, Config, Finished, Label, Peer, PeerSnapshot, Region, RegionKey,
    Request, Returned, Wait, Wanted, WorkerAddress,
};

use crate::drive::Patience;
use crate::{Drive, Iface, Rig, TestClock, Wrapper, config, plain};

/// The worker that every scenario runs on.
pub type Worker = rclink::Worker<Iface>;

/// As [`config`], with a small worker, and then `adjust`.
pub fn worker_config(adjust: impl FnOnce(&mut Config)) -> Config {
    config(|config| {
        config.worker.memory_budget = 0;
        config.worker.max_requests = 256;
        config.worker.unexpected_messages = 32;
        config.worker.unexpected_bytes = 16 * 1024;
        adjust(config);
    })
}

/// The wait of a blocking call that drives `others` meanwhile, and panics if it lasts too long.
pub fn driving(others: &mut impl Drive) -> impl Wait {
    let mut patience = Patience::new(others.clock());
    (Duration::MAX, move || assert!(patience.lasts(others.poll()), "gave up on a blocking call"))
}

/// A worker that prints its state if the scenario fails. It dereferences to the worker.
#[derive(Debug)]
pub struct Station {
    worker: Worker,
    clock: &'static TestClock,
    when_new: Holdings,
    /// How long dropping it may take.
    pub linger: Duration,
}

/// All that a request or a message can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Holdings {
    free_requests: usize,
    stored_messages: usize,
    stored_bytes: usize,
    free_completions: usize,
    pending_requests: usize,
    registrations: usize,
}

impl Holdings {
    fn of(worker: &Worker) -> Self {
        let (snapshot, ifaces) = (worker.snapshot(), || worker.ifaces().iter());
        Self {
            free_requests: snapshot.free_requests,
            stored_messages: snapshot.stored_messages,
            stored_bytes: snapshot.stored_bytes,
            free_completions: ifaces().map(|iface| iface.snapshot().free_completions).sum(),
            pending_requests: ifaces().map(|iface| iface.snapshot().pending_requests).sum(),
            registrations: ifaces().map(|iface| iface.device().tally().registrations).sum(),
        }
    }
}

impl Station {
    /// A worker on `ifaces`, which read `clock`.
    pub fn new<const N: usize>(
        ifaces: [Iface; N],
        config: &Config,
        clock: &'static TestClock,
    ) -> Self {
        let worker = rclink_host::worker_on(ifaces, config).unwrap();
        Self { when_new: Holdings::of(&worker), worker, clock, linger: Duration::from_millis(20) }
    }

    /// The device of its first iface.
    pub fn device(&self) -> &Wrapper {
        self.ifaces()[0].device()
    }

    /// The state of a peer.
    #[track_caller]
    pub fn state(&self, peer: Peer) -> PeerSnapshot {
        self.snapshot().peer(peer).expect("the peer is gone")
    }

    /// The messages that have arrived, and have not been received.
    pub fn stored(&self) -> usize {
        self.snapshot().stored_messages
    }

    /// Whether it holds no more than when it was new: no request, message or registration.
    pub fn is_idle(&self) -> bool {
        Holdings::of(self) == self.when_new
    }

    /// Whether it has a registration that it did not have when it was new.
    pub fn has_registered(&self) -> bool {
        Holdings::of(self).registrations > self.when_new.registrations
    }

    /// A registered buffer that holds `bytes`.
    pub fn registered(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = plain(bytes);
        self.register(&mut buffer).unwrap();
        buffer
    }

    /// A region that holds `bytes`, and its key as a peer would get it.
    pub fn region(
        &mut self,
        bytes: &[u8],
        mode: AtomicMode,
        access: Access,
    ) -> (Region, RegionKey) {
        let mut region = Region::with_atomic_mode(plain(bytes), mode);
        let key = self.expose(&mut region, access).unwrap();
        (region, RegionKey::from_bytes(&key.to_bytes()).unwrap())
    }

    /// Starts to send a copy of `bytes`.
    #[track_caller]
    pub fn offer(&mut self, to: Peer, label: impl Into<Label>, bytes: &[u8]) -> Request<Buffer> {
        self.start_send(to, label, plain(bytes)).unwrap()
    }

    /// Starts to receive into `len` zeros.
    #[track_caller]
    pub fn ask(&mut self, wanted: impl Into<Wanted>, len: usize) -> Request<Buffer> {
        self.start_receive(wanted, plain(&vec![0; len])).unwrap()
    }
}

impl Drive for Station {
    fn poll(&mut self) -> usize {
        self.worker.progress()
    }

    fn clock(&self) -> &'static TestClock {
        self.clock
    }

    fn describe(&self) -> String {
        let ifaces = self.ifaces().iter().map(|iface| format!("{}\n", iface.snapshot()));
        let (now, when_new) = (Holdings::of(self), self.when_new);
        format!("{}{}now {now:?}\nnew {when_new:?}\n", self.snapshot(), ifaces.collect::<String>())
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.describe());
        }
        // Nothing drives its peers any more, and a NIC takes seconds to find out that one is gone.
        *self.worker.linger() = self.linger;
    }
}

impl Deref for Station {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.worker
    }
}

impl DerefMut for Station {
    fn deref_mut(&mut self) -> &mut Worker {
        &mut self.worker
    }
}

/// Creates a peer on each worker, and connects them by their packed addresses.
pub fn introduce(a: &mut Worker, b: &mut Worker) -> (Peer, Peer) {
    let peers = (a.create_peer().unwrap(), b.create_peer().unwrap());
    connect_peers(a, b, peers)
}

/// Connects a new peer of `a` and a new peer of `b` by their packed addresses.
pub fn connect_peers(a: &mut Worker, b: &mut Worker, (ab, ba): (Peer, Peer)) -> (Peer, Peer) {
    let sent = |address: WorkerAddress| WorkerAddress::from_bytes(&address.to_bytes()).unwrap();
    a.connect(ab, &sent(b.address(ba).unwrap())).unwrap();
    b.connect(ba, &sent(a.address(ab).unwrap())).unwrap();
    (ab, ba)
}

impl Rig {
    /// Opens a worker on one iface, whose device `adapt` has changed.
    pub fn station_on(&self, config: &Config, adapt: impl Fn(Wrapper) -> Wrapper) -> Station {
        let node = self.open(adapt(self.device(config)), config).unwrap();
        Station::new([node.iface], config, self.clock)
    }

    /// Opens a worker on one iface.
    pub fn station(&self, config: &Config) -> Station {
        self.station_on(config, identity)
    }

    /// Two connected workers.
    pub fn duo(&self, config: &Config) -> Duo {
        self.duo_on(config, identity)
    }

    /// Two connected workers, on devices that `adapt` has changed.
    pub fn duo_on(&self, config: &Config, adapt: impl Fn(Wrapper) -> Wrapper) -> Duo {
        self.restart();
        Duo::new(self.station_on(config, &adapt), self.station_on(config, &adapt))
    }

    /// A worker that is connected to `count` others.
    pub fn crowd(&self, config: &Config, count: usize) -> Crowd {
        self.crowd_on(config, count, identity)
    }

    /// As [`crowd`](Self::crowd), on devices that `adapt` has changed.
    pub fn crowd_on(
        &self,
        config: &Config,
        count: usize,
        adapt: impl Fn(Wrapper) -> Wrapper,
    ) -> Crowd {
        self.restart();
        let mut hub = self.station_on(config, &adapt);
        let mut spokes: Vec<_> = (0..count).map(|_| self.station_on(config, &adapt)).collect();
        let (to_spoke, to_hub) = spokes.iter_mut().map(|spoke| introduce(&mut hub, spoke)).unzip();
        Crowd { hub, spokes, to_spoke, to_hub }
    }
}

/// Two connected workers. In most scenarios `a` sends and `b` receives.
#[derive(Debug)]
pub struct Duo {
    /// The first worker.
    pub a: Station,
    /// The second worker.
    pub b: Station,
    /// `a`'s peer.
    pub ab: Peer,
    /// `b`'s peer.
    pub ba: Peer,
}

impl Duo {
    /// Connects two workers.
    pub fn new(mut a: Station, mut b: Station) -> Self {
        let (ab, ba) = introduce(&mut a, &mut b);
        Self { a, b, ab, ba }
    }

    /// Waits for one of `a`'s requests, and takes it.
    #[track_caller]
    pub fn on_a<T: Returned>(&mut self, request: Request<T>) -> Finished<T> {
        self.until_some("a's request", |duo| duo.a.take(request).unwrap())
    }

    /// Waits for one of `b`'s requests, and takes it.
    #[track_caller]
    pub fn on_b<T: Returned>(&mut self, request: Request<T>) -> Finished<T> {
        self.until_some("b's request", |duo| duo.b.take(request).unwrap())
    }

    /// Waits until `b` has `count` messages that it has not received.
    #[track_caller]
    pub fn until_stored(&mut self, count: usize) {
        self.until("messages to be stored", |duo| duo.b.stored() == count);
    }

    /// Waits until each side has handled all that the other has sent.
    #[track_caller]
    pub fn drain(&mut self) {
        self.until("both flushes", |duo| {
            (duo.a.poll_flush_all() & duo.b.poll_flush_all()) && duo.poll() == 0
        });
    }

    /// Waits until neither side holds anything.
    #[track_caller]
    pub fn until_idle(&mut self) {
        self.until("all to be given back", |duo| duo.a.is_idle() && duo.b.is_idle());
    }

    /// As [`until_idle`](Self::until_idle), and until neither has an endpoint or a QP left.
    #[track_caller]
    pub fn until_disconnected(&mut self) {
        let is_clear = |w: &Station| {
            w.device().tally().qps == 0 && w.ifaces()[0].snapshot().closing_endpoints == 0
        };
        self.until("the endpoints to go", |duo| is_clear(&duo.a) && is_clear(&duo.b));
        self.until_idle();
    }
}

impl Drive for Duo {
    fn poll(&mut self) -> usize {
        self.a.poll() + self.b.poll()
    }

    fn clock(&self) -> &'static TestClock {
        self.a.clock
    }

    fn describe(&self) -> String {
        format!("a: {}b: {}", self.a.snapshot(), self.b.snapshot())
    }
}

/// A worker with a connection to each of several others.
#[derive(Debug)]
pub struct Crowd {
    /// The worker in the middle.
    pub hub: Station,
    /// The others.
    pub spokes: Vec<Station>,
    /// The hub's peer for each of them.
    pub to_spoke: Vec<Peer>,
    /// Each one's peer for the hub.
    pub to_hub: Vec<Peer>,
}

impl Crowd {
    /// Waits for one of the hub's requests, and takes it.
    #[track_caller]
    pub fn on_hub<T: Returned>(&mut self, request: Request<T>) -> Finished<T> {
        self.until_some("the hub's request", |crowd| crowd.hub.take(request).unwrap())
    }

    /// Has a spoke send `bytes` to the hub as soon as it has a request free, and abandons that.
    #[track_caller]
    pub fn tell_hub(&mut self, spoke: usize, label: impl Into<Label>, bytes: &[u8]) {
        let (to, label) = (self.to_hub[spoke], label.into());
        let send =
            self.retry(|crowd| Ok(crowd.spokes[spoke].start_send(to, label, plain(bytes))?));
        self.spokes[spoke].abandon(send).unwrap();
    }
}

impl Drive for Crowd {
    fn poll(&mut self) -> usize {
        self.hub.poll() + self.spokes.iter_mut().map(Station::poll).sum::<usize>()
    }

    fn clock(&self) -> &'static TestClock {
        self.hub.clock
    }

    fn describe(&self) -> String {
        let spokes = self.spokes.iter().map(|spoke| format!("spoke: {}", spoke.snapshot()));
        format!("hub: {}{}", self.hub.snapshot(), spokes.collect::<String>())
    }
}
