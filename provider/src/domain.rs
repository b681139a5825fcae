//! The state of all the objects of a domain, and the lock over it.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::{Index, IndexMut};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use slab::Slab;

use crate::endpoint::Endpoint;
use crate::queue::{Counter, Queue};
use crate::region::{Key, Registration};
use crate::vector::Vector;

/// A wait spins for this long before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
/// Nothing wakes a sleeper for what another thread does, so it looks again after this long.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// The objects of one kind.
#[derive(Debug)]
pub struct Table<T>(pub Slab<T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

macro_rules! ids {
    ($($id:ident for $item:ty;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $id(pub usize);

        impl Index<$id> for Table<$item> {
            type Output = $item;

            #[inline]
            fn index(&self, id: $id) -> &$item {
                &self.0[id.0]
            }
        }

        impl IndexMut<$id> for Table<$item> {
            #[inline]
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.0[id.0]
            }
        }
    )*};
}

ids! {
    QueueId for Queue;
    CounterId for Counter;
    VectorId for Vector;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndpointId(pub usize);

/// What a domain's endpoints share.
#[derive(Debug, Default)]
pub struct Shared {
    pub queues: Table<Queue>,
    pub counters: Table<Counter>,
    pub vectors: Table<Vector>,
    pub registrations: HashMap<Key, Registration>,
}

#[derive(Debug)]
pub struct State {
    pub shared: Shared,
    /// Those that have been enabled.
    pub endpoints: Slab<Endpoint>,
    /// What every open endpoint has been bound to, enabled or not. Those cannot be closed.
    pub bound: Vec<Binding>,
    next_key: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Queue(QueueId),
    Counter(CounterId),
    Vector(VectorId),
}

impl State {
    #[inline(always)]
    pub fn progress(&mut self) {
        for (_, endpoint) in &mut self.endpoints {
            endpoint.poll(&mut self.shared);
        }
    }

    pub const fn new_key(&mut self) -> Key {
        self.next_key += 1;
        Key(self.next_key)
    }

    /// Takes back one use of an object.
    pub fn unbind(&mut self, binding: Binding) {
        if let Some(index) = self.bound.iter().position(|&bound| bound == binding) {
            self.bound.swap_remove(index);
        }
    }

    /// What to sleep on, and for how long at most. It is `None` if there is work.
    fn prepare_to_sleep(&mut self) -> Option<(Vec<libc::pollfd>, Duration)> {
        let (mut watched, mut limit) = (Vec::new(), LONGEST_SLEEP);
        for (_, Endpoint { worker, .. }) in &mut self.endpoints {
            worker.arm().ok()?;
            let until_due = worker.next_deadline().map(|due| due.since(worker.now()));
            limit = limit.min(until_due.unwrap_or(limit));
            let readable = |it: rclink::Descriptor| libc::pollfd {
                fd: it.get(),
                events: libc::POLLIN,
                revents: 0,
            };
            watched.extend(worker.event_descriptors()?.map(readable));
        }
        Some((watched, limit))
    }
}

#[derive(Debug)]
pub struct Domain {
    /// There is none if the program has promised to make one call at a time.
    lock: Option<Mutex<()>>,
    state: UnsafeCell<State>,
    /// Peers name registered memory by its own addresses, and not by offsets.
    pub has_virtual_addresses: bool,
    pub api_version: u32,
    /// It keeps the fabric from being closed.
    _fabric: Arc<()>,
}

// SAFETY: the state is reached only through `with`. Its pointers are the program's, which names no thread.
unsafe impl Sync for Domain {}
// SAFETY: as for `Sync`.
unsafe impl Send for Domain {}

impl Domain {
    pub fn new(
        fabric: Arc<()>,
        api_version: u32,
        is_locked: bool,
        has_virtual_addresses: bool,
    ) -> Self {
        // So that a key of another domain's, or of an earlier run's, is unlikely to name anything here.
        let next_key = RandomState::new().hash_one(()) >> 34;
        let state = State {
            shared: Shared::default(),
            endpoints: Slab::new(),
            bound: Vec::new(),
            next_key,
        };
        Self {
            lock: is_locked.then(Mutex::default),
            state: UnsafeCell::new(state),
            has_virtual_addresses,
            api_version,
            _fabric: fabric,
        }
    }

    /// `action` must not call this again.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut State) -> R) -> R {
        let _held = self.lock.as_ref().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: this thread has the lock, or else the program has chosen `FI_THREAD_DOMAIN`. Nothing
        // calls back into the program.
        action(unsafe { &mut *self.state.get() })
    }

    /// Makes progress until `poll` gives something, or `timeout` has passed. Other threads can use the
    /// domain meanwhile.
    pub fn wait<R>(
        &self,
        timeout: Option<Duration>,
        mut poll: impl FnMut(&mut State) -> Option<R>,
    ) -> Option<R> {
        let start = Instant::now();
        loop {
            let result = self.with(|state| {
                state.progress();
                poll(state)
            });
            let waited = start.elapsed();
            let left = timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
            if result.is_some() || left.is_zero() {
                return result;
            }
            if waited >= SPIN
                && let Some((mut watched, limit)) = self.with(State::prepare_to_sleep)
            {
                let limit =
                    libc::timespec { tv_sec: 0, tv_nsec: limit.min(left).subsec_nanos().into() };
                // SAFETY: the array has that length. A descriptor that has been closed only ends the sleep.
                unsafe {
                    libc::ppoll(watched.as_mut_ptr(), watched.len() as _, &limit, std::ptr::null())
                };
            }
        }
    }
}
