//! The workers of one run, their clock, and the loop that drives them.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use rclink::transport::{Endpoint, RcIface};
use rclink::{Claimed, Config, Instant};
use rclink_loopback::Faulty;
use rclink_tests::dice::Dice;

use crate::faults::Hazard;
use crate::model::mail::Moment;
use crate::network::{Flag, Network};
use crate::payload::allocate;
use crate::program::{End, Operation};
use crate::settle::Holdings;
use crate::setup;
use crate::shared::Shared;
use crate::tally::{Count, Tally};

/// The accepted operations of a run, at least.
const OPERATIONS: u64 = 200;

/// After this many rounds in which nothing has ended, events are taken to be keepalive's.
const BUSY_ROUNDS: u32 = 4000;

pub type Iface<N> = RcIface<Faulty<<N as Network>::Device>>;
pub type Worker<N> = rclink::Worker<Iface<N>>;

thread_local!(static NOW: Cell<Instant> = const { Cell::new(Instant::from_nanos(0)) });

pub fn now() -> Instant {
    NOW.get()
}

pub fn elapsed() -> Duration {
    now().since(Instant::default())
}

pub fn pass(time: Duration) {
    NOW.set(now() + time);
}

/// A worker, and what its program knows.
pub struct Node<N: Network> {
    /// `None` once it has died, and while a blocking call has it.
    pub worker: Option<Shared<N>>,
    pub config: Config,
    pub when_new: Vec<Holdings>,
    /// Messages that it has claimed, each with the end that it came to.
    pub claims: Vec<(usize, Claimed)>,
    /// The turns that it will miss.
    pub pause: usize,
    /// Any of its connections may fail: it has a short timeout, or its device is set to fail.
    pub is_fragile: bool,
    pub fails_setup: bool,
    /// The messages that it had dropped when the model last looked.
    pub dropped: u64,
    /// It has started a plain request that the model does not follow to its end.
    pub has_abandoned: bool,
    /// While it sleeps, the time at which it is to wake, unless its bell rings first.
    pub alarm: Option<Instant>,
    /// One for each iface.
    bells: Vec<Flag>,
    /// Its sleep is interrupted, to see that it has nothing to do.
    is_watched: bool,
    /// It tries to sleep before it has made progress, and so relies on `arm` to refuse.
    pub is_drowsy: bool,
    /// `arm` has refused, so progress must come next.
    was_refused: bool,
}

impl<N: Network> Node<N> {
    /// The worker, for a call that may give it something to do. It is awake afterwards.
    pub fn worker(&mut self) -> &mut Worker<N> {
        self.alarm = None;
        self.quietly()
    }

    /// The worker, for a call that only looks, or takes what has ended.
    pub fn quietly(&mut self) -> &mut Worker<N> {
        self.shared()
    }

    /// Each use of a shared worker wakes its driver, which makes progress before it sleeps again.
    pub fn wake_driver(&mut self) {
        self.alarm = None;
        self.was_refused = true;
    }

    pub fn shared(&mut self) -> &mut Shared<N> {
        self.worker.as_mut().unwrap()
    }

    /// Makes progress unless it is frozen or asleep, and goes to sleep if it has nothing to do.
    fn poll_or_sleep(&mut self, tally: &mut Tally) -> usize {
        let Some(worker) = self.worker.as_mut().filter(|_| self.pause == 0) else { return 0 };
        let is_asleep = self.alarm.is_some_and(|alarm| now() < alarm)
            && !self.bells.iter().any(Flag::is_raised);
        if is_asleep && !self.is_watched {
            return 0;
        }
        let dozes_off =
            self.is_drowsy && self.alarm.is_none() && !self.was_refused && worker.arm().is_ok();
        let events = if dozes_off { 0 } else { worker.progress() };
        let sleeps = N::RAISES_FLAG && (dozes_off || (events == 0 && worker.arm().is_ok()));
        self.was_refused = events == 0 && !sleeps;
        if is_asleep {
            assert!(sleeps, "a worker that nothing had woken had something to do");
            tally.note(Count::SleepChecked);
            return 0;
        }
        self.alarm =
            sleeps.then(|| worker.next_deadline().unwrap_or(Instant::from_nanos(u64::MAX)));
        tally.add(Count::Sleep, sleeps);
        events
    }

    pub fn devices(&self) -> impl Iterator<Item = &Faulty<N::Device>> {
        self.worker.iter().flat_map(|worker| worker.ifaces()).map(RcIface::device)
    }
}

pub struct World<N: Network> {
    pub nodes: Vec<Node<N>>,
    /// The ends of every connection there has been. Those of one are at `2n` and `2n + 1`.
    pub ends: Vec<End>,
    /// The requests that have not been taken.
    pub operations: Vec<Operation>,
    pub hazards: Vec<Hazard>,
    pub dice: Dice,
    pub tally: Tally,
    /// The time that one turn takes.
    pub tick: Duration,
    pub is_traced: bool,
    pub moment: Moment,
    /// While nothing is broken, the clock stands still during a wait, so that no timer can make up
    /// for a request that is not run or a worker that is not woken.
    pub stops_clock: bool,
    pub rma: setup::Rma,
    /// Every worker is on the first, and some are on the second too.
    networks: [N; 2],
}

impl<N: Network> World<N> {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        NOW.set(Instant::default());
        let mut dice = Dice(Dice(seed).roll());
        let networks = N::draw(&mut dice);
        let mut world = Self {
            nodes: Vec::new(),
            ends: Vec::new(),
            operations: Vec::new(),
            hazards: Hazard::draw(&mut dice),
            networks,
            rma: setup::Rma::of(seed, N::HAS_RAILS),
            stops_clock: N::RUNS_ALONE && dice.one_in(2),
            tick: Duration::from_micros(dice.pick(&[20, 300, 2000])),
            dice,
            tally: Tally::default(),
            is_traced,
            moment: Moment(0),
        };
        world.tally.note(N::RUN);
        world.tally.add(Count::SendOnlyRun, world.rma == setup::Rma::InMessages);
        for _ in 0..2 + world.dice.below(3) {
            world.add_node();
        }
        world
    }

    pub fn add_node(&mut self) {
        let dice = &mut self.dice;
        let mut config = setup::config(dice);
        let is_fragile = self.hazards.contains(&Hazard::Haste) && dice.one_in(2);
        if is_fragile {
            setup::hasten(&mut config, dice);
        }
        if self.hazards.contains(&Hazard::Freeze) {
            setup::leave_room(&mut config);
        }
        let may_stop = |hazard: &Hazard| matches!(hazard, Hazard::Absence | Hazard::Freeze);
        if N::IS_SOFTWARE_ROCE && !is_fragile && self.hazards.iter().any(may_stop) {
            config.silence_timeout = None;
        }
        N::configure(&mut config, dice);
        let networks = match N::HAS_RAILS {
            true => dice.pick(&[&[0][..], &[0, 1], &[0, 1], &[1, 0], &[0, 1, 0], &[0, 1, 0]]),
            false => dice.pick(&[&[0][..], &[0], &[0], &[0], &[0, 1], &[1, 0]]),
        };
        let sleeps = dice.one_in(2);
        let bells = Vec::from_iter(networks.iter().map(|_| Flag::default()));
        let mut open = |index: usize| {
            let bell = sleeps.then(|| bells[index].clone());
            let device = setup::degrade(
                self.networks[networks[index]].plug(&config, bell, dice),
                self.rma,
                dice,
            );
            RcIface::open(device, &config, allocate(config.iface_storage_bytes()), &now).unwrap()
        };
        let storage = allocate(config.worker_storage_bytes::<Iface<N>>(networks.len()));
        let mut worker = Shared::new(match networks.len() {
            1 => rclink::Worker::new([open(0)], &config, storage).unwrap(),
            2 => rclink::Worker::new([open(0), open(1)], &config, storage).unwrap(),
            _ => rclink::Worker::new([open(0), open(1), open(2)], &config, storage).unwrap(),
        });
        // The clock moves only between rounds, so a drop in a failed run would linger for ever.
        *worker.linger() = Duration::ZERO;
        trace!(self, "node {}, on networks {networks:?}: {config:?}", self.nodes.len());
        for iface in worker.ifaces() {
            trace!(self, "{:?}", rclink::transport::EndpointOps::capabilities(iface));
        }
        self.nodes.push(Node {
            when_new: Holdings::of::<N>(&worker),
            worker: Some(worker),
            config,
            claims: Vec::new(),
            pause: 0,
            is_fragile,
            fails_setup: false,
            dropped: 0,
            has_abandoned: false,
            alarm: None,
            bells,
            is_watched: self.dice.one_in(2),
            is_drowsy: self.dice.one_in(2),
            was_refused: false,
        });
    }

    pub fn run(mut self) -> Tally {
        for _ in 0..self.nodes.len() {
            self.connect();
        }
        // Some programs mostly post, and others mostly poll.
        let polls = self.dice.pick(&[1, 4, 12, 12]);
        let mut fruitless = 0;
        while self.tally.get(Count::Operation) < OPERATIONS {
            let before = self.tally.get(Count::Operation);
            self.act();
            if self.dice.one_in(24) {
                self.strike();
            }
            for _ in 0..self.dice.below(polls + 1) {
                self.take_turn();
            }
            fruitless = if self.tally.get(Count::Operation) == before { fruitless + 1 } else { 0 };
            if fruitless == 24 || self.dice.one_in(300) {
                self.settle();
                self.connect();
                fruitless = 0;
            }
        }
        self.finish();
        self.networks[0].count_frames(&mut self.tally);
        std::mem::take(&mut self.tally)
    }

    fn take_turn(&mut self) {
        pass(self.tick);
        if N::HAS_RAILS && self.dice.one_in(3) {
            self.congest();
        }
        let index = self.any_node();
        let node = &mut self.nodes[index];
        match node.pause {
            0 => {
                node.alarm = None;
                node.shared().progress();
            }
            _ => node.pause -= 1,
        }
        if self.dice.one_in(3) {
            self.reap(index);
        }
    }

    /// Makes progress once on every worker. If none had anything to do, time jumps, by more the
    /// longer a wait has lasted.
    pub fn round(&mut self, waited: u32) {
        // Once time races, keepalives could come faster than one poll a round takes them.
        if waited > BUSY_ROUNDS {
            let _ = (0..8).find(|_| self.poll_all() == 0);
        }
        let doublings =
            if self.poll_all() == 0 || waited > BUSY_ROUNDS { (waited / 2).min(16) } else { 0 };
        pass((self.tick * (1 << doublings)).min(Duration::from_secs(1)));
    }

    /// Makes progress once on every worker, in no time.
    pub fn poll_all(&mut self) -> usize {
        self.nodes.iter_mut().map(|node| node.poll_or_sleep(&mut self.tally)).sum()
    }

    /// The iface through which an end has connected, and its endpoint there.
    pub fn route(&self, end: usize) -> (&Iface<N>, Endpoint) {
        let worker = self.nodes[self.ends[end].node].worker.as_ref().unwrap();
        let (iface, endpoint) =
            worker.snapshot().peer(self.ends[end].peer).unwrap().endpoint.unwrap();
        (&worker.ifaces()[iface], endpoint)
    }

    pub fn any_node(&mut self) -> usize {
        self.dice.find(self.nodes.len(), |index| self.nodes[index].worker.is_some()).unwrap()
    }

    pub fn next_moment(&mut self) -> Moment {
        self.moment.0 += 1;
        self.moment
    }

    /// Drops a worker, with all that it was doing.
    pub fn drop_worker(&mut self, node: usize) {
        self.count_dropped(node);
        if let Some(worker) = &mut self.nodes[node].worker {
            *worker.linger() = Duration::ZERO;
        }
        for device in self.nodes[node].devices() {
            self.tally.add(Count::FullQueue, device.tally().refused);
            self.tally.add(Count::Delay, device.tally().delayed);
            self.tally.add(Count::CompletedOnPost, device.tally().completed_on_post);
            self.tally.add(Count::Window, device.tally().windows);
            N::count(device.inner(), &mut self.tally);
        }
        self.nodes[node].worker = None;
    }
}

impl<N: Network> Drop for World<N> {
    fn drop(&mut self) {
        if !(thread::panicking() && self.is_traced) {
            return;
        }
        for (index, node) in self.nodes.iter().enumerate() {
            let Some(worker) = &node.worker else { continue };
            print!("node {index}: {}", worker.snapshot());
            worker.ifaces().iter().for_each(|iface| println!("{}", iface.snapshot()));
        }
        self.ends.iter().enumerate().for_each(|(index, end)| println!("end {index}: {end}"));
        self.operations.iter().for_each(|operation| println!("{operation}"));
    }
}
