//! Callbacks of every kind, one chosen call of which unwinds.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Wake, Waker};

use rclink::transport::{RcIface, Trace, Tracer};
use rclink::{Clock, Instant, Pack, Unpack};
use rclink_host::loopback::{fabric, port};
use rclink_host::{allocate, connect_workers, worker_on};
use rclink_loopback::{Fabric, Faulty, Loopback};

use crate::prelude::*;

pub type FaultyIface = RcIface<Faulty<Loopback>>;
pub type Worker = rclink::Worker<FaultyIface>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callback {
    Start,
    Copy,
    Finish,
    Wake,
    Clock,
    Trace,
    Idle,
}

thread_local! {
    static FUSE: Cell<Option<(Callback, usize)>> = const { Cell::new(None) };
}

impl Callback {
    pub const ALL: [Self; 7] =
        [Self::Start, Self::Copy, Self::Finish, Self::Wake, Self::Clock, Self::Trace, Self::Idle];

    /// Has one call of this kind unwind, on this thread, after `skip` others.
    pub fn light(self, skip: usize) {
        FUSE.set(Some((self, skip)));
    }

    pub fn call(self) {
        if let Some((kind, skip)) = FUSE.get().filter(|&(kind, _)| kind == self) {
            FUSE.set(skip.checked_sub(1).map(|skip| (kind, skip)));
            if skip == 0 {
                resume_unwind(Box::new(self));
            }
        }
    }
}

/// Puts the fuse out, and returns whether it had burnt down.
pub fn has_blown() -> bool {
    FUSE.take().is_none()
}

/// Gives `None` if the fuse blew in `action`. Any other panic fails the test.
pub fn survive<R>(action: impl FnOnce() -> R) -> Option<R> {
    match catch_unwind(AssertUnwindSafe(action)) {
        Err(cause) if !cause.is::<Callback>() => resume_unwind(cause),
        result => result.ok(),
    }
}

/// A datatype over its own bytes.
#[derive(Debug)]
pub struct Fused(pub Vec<u8>);

impl Fused {
    pub fn leak(bytes: Vec<u8>) -> &'static mut Self {
        Box::leak(Box::new(Self(bytes)))
    }
}

impl Pack for Fused {
    fn start(&mut self) -> usize {
        Callback::Start.call();
        self.0.len()
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        Callback::Copy.call();
        into.copy_from_slice(&self.0[offset..][..into.len()]);
    }

    fn finish(&mut self) {
        Callback::Finish.call();
    }
}

impl Unpack for Fused {
    fn start(&mut self) -> usize {
        Pack::start(self)
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        Callback::Copy.call();
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn finish(&mut self) {
        Pack::finish(self);
    }
}

struct Hooks;

impl Wake for Hooks {
    fn wake(self: Arc<Self>) {
        Callback::Wake.call();
    }
}

impl Tracer for Hooks {
    fn trace(&self, _: &Trace<'_>) {
        Callback::Trace.call();
    }
}

impl Clock for Hooks {
    fn now(&self) -> Instant {
        static READINGS: AtomicU64 = AtomicU64::new(0);
        Callback::Clock.call();
        Instant::from_nanos(READINGS.fetch_add(1, Ordering::Relaxed))
    }
}

pub fn waker() -> Waker {
    Waker::from(Arc::new(Hooks))
}

pub fn iface(fabric: &Fabric, config: &Config, clock: &'static dyn Clock) -> FaultyIface {
    let device = Faulty::new(port(fabric, config).unwrap());
    let storage = allocate(config.iface_storage_bytes()).unwrap();
    let mut iface = RcIface::open(device, config, storage, clock).unwrap();
    iface.set_tracer(Some(&Hooks));
    iface
}

/// Two ifaces on one fabric, whose clock and tracer have the fuse.
pub fn ifaces(config: &Config) -> [FaultyIface; 2] {
    let fabric = fabric().unwrap();
    [(); 2].map(|()| iface(&fabric, config, &Hooks))
}

/// Two connected workers on such ifaces.
pub struct Two {
    pub a: Worker,
    pub b: Worker,
    pub ab: Peer,
    pub ba: Peer,
}

impl Two {
    pub fn new(config: &Config) -> Self {
        let [mut a, mut b] = ifaces(config).map(|iface| worker_on([iface], config).unwrap());
        let (ab, ba) = connect_workers(&mut a, &mut b).unwrap();
        Self { a, b, ab, ba }
    }

    /// Makes progress until there has been none for a while.
    pub fn settle(&mut self) {
        let mut quiet = 0;
        while quiet < 8 {
            let events = survive(|| self.a.progress() + self.b.progress());
            quiet = if events == Some(0) { quiet + 1 } else { 0 };
        }
    }

    /// The requests that each side has in use.
    pub fn requests(&self) -> [usize; 2] {
        [&self.a, &self.b].map(|worker| REQUESTS - worker.snapshot().free_requests)
    }
}

const REQUESTS: usize = 8;

/// Small pools, so that opening is quick, and `protocol` for every size.
pub fn small(protocol: Protocol) -> Config {
    let mut config = protocol.config();
    (config.max_endpoints, config.worker.max_requests) = (2, REQUESTS as u32);
    config
}
