//! What `progress` polls only now and then, because each poll of it is a system call: a device on
//! sockets that has fallen quiet beside a faster one, and the connector.

use core::time::Duration;

use super::Worker;
use super::dispatch::Dispatcher;
use crate::ops::{Descriptors, IfaceOps, Internal, Operations};
use crate::{Descriptor, IS_MICROCONTROLLER, Instant};

/// The time between two turns while something may come soon.
const SHORT_PERIOD: Duration = Duration::from_micros(25);
/// A resting device that has a peer gets a turn after this part of its silence, and at least this
/// often. A turn can cost the other devices 2 µs.
const SILENCE_PER_PERIOD: u32 = 32;
const RESTING_PERIOD: Duration = Duration::from_micros(200);
/// The time between two turns otherwise. A device rests once it has received nothing for as long.
const LONG_PERIOD: Duration = Duration::from_millis(1);

pub struct Rota {
    /// The bits of the ifaces that run over sockets, if the worker has any other.
    may_rest: u8,
    /// Those of them that are polled only in a turn.
    pub resting: u8,
    /// An iface that never rests, by whose readings of the clock the turns come.
    pub timekeeper: u8,
    /// When the next turn is, if there is any reason for one.
    pub next_turn: Option<Instant>,
    /// When the ifaces that are not resting are next looked at, and their arrivals at the last look.
    next_look: Instant,
    arrivals: u64,
    /// When they were last seen to receive anything.
    last_heard: Instant,
    /// When the connector is next polled.
    next_connector: Instant,
}

impl Rota {
    pub fn new(ifaces: &[impl IfaceOps]) -> Self {
        let has_sockets = |index: &u8| {
            let operations = ifaces[usize::from(*index)].capabilities().operations;
            !IS_MICROCONTROLLER && operations.contains(Operations::SOCKETS)
        };
        let indexes = 0..ifaces.len() as u8;
        let timekeeper = indexes.clone().find(|index| !has_sockets(index));
        let on_sockets = indexes.filter(has_sockets).fold(0, |bits, index| bits | 1 << index);
        let may_rest = timekeeper.map_or(0, |_| on_sockets);
        let now = Instant::default();
        Self {
            may_rest,
            resting: 0,
            timekeeper: timekeeper.unwrap_or(0),
            next_turn: (may_rest != 0).then_some(now),
            next_look: now,
            arrivals: 0,
            last_heard: now,
            next_connector: now,
        }
    }

    #[inline]
    pub const fn rests(&self, iface: u8) -> bool {
        !IS_MICROCONTROLLER && self.resting & 1 << iface != 0
    }

    /// Has the next `progress` poll everything.
    pub fn expire(&mut self) {
        if !IS_MICROCONTROLLER {
            self.next_turn = Some(Instant::default());
            self.next_connector = Instant::default();
        }
    }
}

impl<I: IfaceOps> Worker<I> {
    /// Whether a lazy peer waits for the connector.
    pub(crate) const fn wants_connection(&self) -> bool {
        !self.state.wanted.is_empty()
    }

    /// Takes a turn if one is due, and returns how many events that handled.
    #[inline]
    pub(super) fn take_turn_if_due(&mut self) -> usize {
        let Some(due) = self.state.rota.next_turn.filter(|_| !IS_MICROCONTROLLER) else { return 0 };
        let now = self.ifaces.at(self.state.rota.timekeeper.into()).recent_time(Internal);
        if now >= due { self.take_turn(now) } else { 0 }
    }

    #[inline(never)]
    fn take_turn(&mut self, now: Instant) -> usize {
        let (mut events, mut next_turn) = (0, None);
        if self.state.rota.may_rest != 0 {
            let is_connected;
            (events, is_connected) = self.poll_resting(now);
            let silence = now.since(self.state.rota.last_heard);
            let period = (silence / SILENCE_PER_PERIOD).clamp(SHORT_PERIOD, RESTING_PERIOD);
            next_turn = Some(now + if is_connected { period } else { LONG_PERIOD });
        }
        #[cfg(feature = "alloc")]
        if self.connector.is_some() {
            events += self.poll_connector(now);
            next_turn = Instant::earliest(next_turn, Some(self.state.rota.next_connector));
        }
        self.state.rota.next_turn = next_turn;
        self.state.activity = self.state.activity.wrapping_add(events as u32);
        events
    }

    /// Polls the resting ifaces, and decides which rest from now on. Gives the events, and whether a
    /// resting one has an endpoint.
    fn poll_resting(&mut self, now: Instant) -> (usize, bool) {
        let (state, mut events) = (&mut self.state, 0);
        let (mut arrivals, mut unused, mut is_other_used) = (0, 0, false);
        for (iface, index) in self.ifaces.iter_mut().zip(0..) {
            if state.rota.rests(index) {
                events += iface.progress(&mut Dispatcher { state, iface: index });
            }
            let engine = iface.engine(Internal);
            if state.rota.may_rest & 1 << index == 0 {
                is_other_used |= engine.has_endpoints();
            } else {
                arrivals += engine.arrivals();
                unused |= u8::from(!engine.has_endpoints()) << index;
            }
        }
        let rota = &mut state.rota;
        if events > 0 {
            rota.resting = 0;
            rota.last_heard = now;
            rota.next_look = now + LONG_PERIOD;
        } else if now >= rota.next_look {
            let is_quiet = core::mem::replace(&mut rota.arrivals, arrivals) == arrivals;
            if !is_quiet {
                rota.last_heard = now;
            }
            rota.resting = if is_quiet && is_other_used { rota.may_rest } else { unused };
            rota.next_look = now + LONG_PERIOD;
        }
        (events, rota.resting & !unused != 0)
    }

    #[cfg(feature = "alloc")]
    fn poll_connector(&mut self, now: Instant) -> usize {
        if now < self.state.rota.next_connector {
            return 0;
        }
        let polled = self.with_connector(|connector, worker| {
            let has_worked = connector.poll(worker);
            let period = if connector.is_busy() { SHORT_PERIOD } else { LONG_PERIOD };
            (
                has_worked,
                connector.next_deadline().map_or(now + period, |due| due.min(now + period)),
            )
        });
        let (has_worked, next) = polled.unwrap_or((false, now));
        self.state.rota.next_connector = if self.state.wanted.is_empty() { next } else { now };
        has_worked.into()
    }

    /// What a worker that has been [armed](Self::arm) sleeps on: the event descriptor of each
    /// working iface, and one more if it connects by name. It is `None` if an iface has none.
    pub fn event_descriptors(&self) -> Option<impl Iterator<Item = Descriptor> + use<I>> {
        self.descriptors().map(IntoIterator::into_iter)
    }

    pub(super) fn descriptors(&self) -> Option<Descriptors> {
        let own = self.working_ifaces().map(I::event_descriptor);
        #[cfg(feature = "alloc")]
        let own = own.chain(self.connector().map(|connector| Some(connector.descriptor())));
        own.collect()
    }
}
