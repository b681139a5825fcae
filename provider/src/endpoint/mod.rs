//! An endpoint that has been enabled: a worker, and the program's operations on it.
//!
//! | Module | Job |
//! |---|---|
//! | `operation`, `memory` | what is kept of an operation until its completion, and its local memory |
//! | `send`, `receive`, `multi_receive` | tagged and untagged messages |
//! | `rma`, `atomic`, `arithmetic` | one-sided operations, at both of their ends |
//! | `control` | the active messages that those need |
//! | `closing` | the end |

mod arithmetic;
mod atomic;
mod closing;
mod control;
mod memory;
mod multi_receive;
mod operation;
mod receive;
mod rma;
mod send;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rclink::{Claimed, Event, Peer, RawSliceMut};
use rclink_host::Worker;
use rclink_host::names::{ByName, Name};
use slab::Slab;

pub use self::arithmetic::{AtomicKind, AtomicOp};
pub use self::atomic::{AtomicCall, MAX_ATOMIC_BYTES};
use self::control::Control;
pub use self::memory::{MAX_PARTS, Parts};
use self::multi_receive::MultiReceives;
use self::operation::{Operation, OperationId};
use self::rma::Keys;
pub use self::rma::Target;
use crate::abi::*;
use crate::domain::{CounterId, EndpointId, QueueId, Shared, VectorId};
use crate::errno::{Errno, INVALID, Result};
use crate::queue::Completion;
use crate::vector::Address;
use crate::{address, info, settings};

/// The tag of every untagged message. The program's tags have the other 63 bits, so the worker
/// matches both kinds, and keeps them apart.
pub const UNTAGGED: u64 = 1 << 63;

/// What a counter can be bound to, in the order of [`Setup::counters`].
pub const COUNTED: [u64; 6] =
    [FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE];

/// The transmit or the receive side of an endpoint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Side {
    pub queue: Option<QueueId>,
    /// Only the operations that have `FI_COMPLETION` report their success.
    pub is_selective: bool,
    /// The flags of the calls that take none.
    pub default_flags: u64,
}

impl Side {
    #[inline]
    const fn reports(&self, flags: u64) -> bool {
        !self.is_selective || flags & FI_COMPLETION != 0
    }
}

/// What the program has chosen for an endpoint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub caps: u64,
    /// Where it is to listen. With no port, it gets a free one and a random token.
    pub name: Option<Name>,
    pub vector: Option<VectorId>,
    pub transmit: Side,
    pub receive: Side,
    pub counters: [Option<CounterId>; COUNTED.len()],
    /// A multi-receive buffer is released once it has less room than this.
    pub min_multi_receive: usize,
}

/// What the calls of all operations have in common.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub parts: Parts<'a>,
    pub address: Address,
    pub context: Context,
    pub flags: u64,
    /// It counts only with `FI_REMOTE_CQ_DATA`.
    pub data: u64,
    /// It is one of the `inject` calls, whose success is never reported.
    pub is_silent: bool,
}

impl Call<'_> {
    #[inline]
    fn remote_data(&self) -> Option<u32> {
        (self.flags & FI_REMOTE_CQ_DATA != 0).then_some(self.data as u32)
    }
}

/// The peer of an address.
#[derive(Clone, Copy, Debug)]
struct Route {
    peer: Peer,
    /// It is known to be on shared memory, where what has been sent has also been delivered.
    is_shared_memory: bool,
}

#[derive(Debug)]
pub struct Endpoint {
    id: EndpointId,
    pub worker: Worker,
    pub setup: Setup,
    /// By the index of the address, once it has been used.
    routes: Vec<Option<Route>>,
    operations: Slab<Operation>,
    /// The operations whose flush has had no request yet.
    unflushed: VecDeque<(OperationId, Peer)>,
    /// The messages that peeks have claimed.
    claims: HashMap<Context, Claimed>,
    multi_receives: MultiReceives,
    keys: Keys,
    control: Control,
    inject_size: usize,
    /// Since when every inject has been refused for want of credits.
    refused_since: Option<Instant>,
    /// How long closing waits for a peer to take what the program has been told is sent.
    patience: Duration,
}

impl Endpoint {
    pub fn open(id: EndpointId, setup: Setup, shared: &Shared) -> Result<Self> {
        let ranks = setup.vector.map_or(0, |vector| shared.vectors[vector].size());
        let settings = settings::load(ranks)?;
        let mut worker = settings::open_worker(&settings)?;
        listen(&mut worker, setup.name)?;
        Ok(Self {
            id,
            worker,
            setup,
            routes: Vec::new(),
            operations: Slab::new(),
            unflushed: VecDeque::new(),
            claims: HashMap::new(),
            multi_receives: MultiReceives::default(),
            keys: Keys::default(),
            control: Control::default(),
            inject_size: info::inject_size(settings.config()),
            refused_since: None,
            patience: settings.config().silence_timeout.unwrap_or(Duration::MAX),
        })
    }

    /// Makes progress, and acts on what the worker reports. Most often that is nothing, or receives that
    /// have succeeded, so all the rest is out of line.
    #[inline(always)]
    pub fn poll(&mut self, shared: &mut Shared) {
        self.worker.progress();
        while let Some(event) = self.worker.next_event() {
            self.on_event(shared, event);
        }
        if self.control.has_work() | !self.unflushed.is_empty() | self.keys.has_ready_transfers() {
            self.resume_waiting(shared);
        }
        if self.can_fill_multi_receives() {
            self.fill_multi_receives(shared);
        }
        loop {
            if let Some((id, filled)) = self.worker.take_completion::<RawSliceMut>() {
                self.on_filled(shared, OperationId(id as usize), filled.envelope);
            } else if let Some(completed) = { self.worker.completions().next() } {
                self.on_completed(shared, completed);
            } else {
                break;
            }
        }
    }

    /// As [`poll`](Self::poll), for a caller whose latency does not matter.
    #[inline(never)]
    pub fn progress(&mut self, shared: &mut Shared) {
        self.poll(shared);
    }

    #[inline(never)]
    fn on_event(&mut self, shared: &mut Shared, event: Event) {
        match event {
            Event::ActiveMessage(message) => self.control.take(&mut self.worker, message),
            Event::PeerEnded(peer, error) => self.on_peer_ended(shared, peer, error),
            _ => {}
        }
    }

    /// Goes on with whatever has waited for a request or a key.
    #[inline(never)]
    fn resume_waiting(&mut self, shared: &mut Shared) {
        if self.control.has_work() {
            self.serve_control(shared);
        }
        self.start_flushes(shared);
        self.start_ready_transfers(shared);
    }

    #[inline(always)]
    fn route(&mut self, shared: &Shared, address: Address) -> Result<Route> {
        match self.routes.get(address.index()) {
            Some(&Some(route)) => Ok(route),
            _ => self.add_route(shared, address),
        }
    }

    #[cold]
    fn add_route(&mut self, shared: &Shared, address: Address) -> Result<Route> {
        let vector = &shared.vectors[self.setup.vector.ok_or(Errno(FI_ENOAV))?];
        let peer = self.worker.peer_named(&vector.name(address).ok_or(INVALID)?)?;
        self.routes.resize(self.routes.len().max(address.index() + 1), None);
        Ok(*self.routes[address.index()].insert(Route { peer, is_shared_memory: false }))
    }

    /// The program has removed an address from the endpoint's vector.
    pub fn forget(&mut self, address: Address) {
        let route = self.routes.get_mut(address.index()).and_then(Option::take);
        if let Some(Route { peer, .. }) = route
            && self.worker.check_usable(peer).is_err()
        {
            // The same name may be inserted again, for a process that has been restarted.
            let _ = self.worker.start_close(peer).and_then(|close| self.worker.abandon(close));
        }
    }

    /// The address under which the endpoint's vector has a peer.
    pub fn address_of(&self, shared: &Shared, peer: Peer) -> Option<Address> {
        let vector = self.setup.vector.filter(|_| self.setup.caps & FI_SOURCE != 0)?;
        shared.vectors[vector].address(&self.worker.name_of(peer)?)
    }

    /// Counts an operation's end, and queues its completion if it `reports` or has failed.
    #[inline(always)]
    fn report(&self, shared: &mut Shared, completion: Completion, reports: bool) {
        let flags = completion.entry.flags;
        if let Some(kind) = COUNTED.iter().position(|&kind| flags & kind != 0)
            && let Some(counter) = self.setup.counters[kind]
        {
            shared.counters[counter].count(completion.failure.is_none());
        }
        let is_transmit = flags & (FI_SEND | FI_READ | FI_WRITE) != 0;
        let side = if is_transmit { &self.setup.transmit } else { &self.setup.receive };
        if let Some(queue) = side.queue.filter(|_| reports || completion.failure.is_some()) {
            shared.queues[queue].completions.push_back(completion);
        }
    }
}

fn listen(worker: &mut Worker, name: Option<Name>) -> Result {
    let given = name.map(|name| name.address());
    let ip = address::choose(given.map(|address| address.ip()), None, None)?.ip;
    let listening = match name.zip(given).filter(|(_, address)| address.port() != 0) {
        None => worker.listen_by_name((ip, 0)).map(drop),
        Some((_, any)) if any.ip().is_unspecified() => {
            worker.listen_as(Name::public(SocketAddr::new(ip, any.port())), any)
        }
        Some((name, address)) => worker.listen_as(name, address),
    };
    listening.map_err(|error| {
        log::warn!("{error}");
        match error {
            rclink_host::connection::Error::Io { error, .. } => {
                Errno(error.raw_os_error().unwrap_or(FI_EADDRNOTAVAIL))
            }
            _ => Errno(FI_EADDRNOTAVAIL),
        }
    })
}
