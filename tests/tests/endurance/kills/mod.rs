//! A peer is killed at a random moment. The survivor gets an error, gets back all that the peer
//! held, and goes on serving a bystander.

mod fuse;
mod plot;
mod side;
mod tally;

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{env, thread};

use rclink::{Clock, Config, Error, Filter, Instant, Peer, RendezvousScheme, Tag, Threshold};
use rclink_host::connection::{Event, Listener, connect};
use rclink_host::{Device, SystemClock, Worker, sleep_worker};
use rclink_tests::host::{patient_listener, untimed_config, worker_with};
use rclink_tests::process::{Child, Line, PATIENCE, Role};
use rclink_tests::{Backend, backend};
use rustix::event::{PollFd, PollFlags, poll};

use self::fuse::Fuse;
use self::plot::{Activity, Plot};
use self::side::Side;
use self::tally::{Outcome, Tally};
use crate::payload::{fill, verify};
use crate::support::{ended_peer, politely, sleep_on};
use crate::usage::Usage;

#[test]
fn a_few_over_shm() {
    endure(Ground::Shm, 0..40);
}

#[test]
#[ignore = "takes minutes; tools/endure runs it"]
fn a_thousand_over_shm() {
    endure(Ground::Shm, 0..1000);
}

#[test]
#[ignore = "takes minutes, and needs two verbs devices; tools/endure runs it"]
fn fifty_over_a_nic() {
    endure(Ground::Verbs, 0..50);
}

mod verbs {
    #[test]
    #[ignore = "needs two verbs devices: rxe0 and rxe1, or RCLINK_TEST_DEVICES"]
    fn a_few() {
        // In seed 29 the victim dies while the survivor binds windows for three messages.
        super::endure(super::Ground::Verbs, 26..30);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ground {
    Shm,
    Verbs,
}

impl Ground {
    fn worker(self, index: usize, scheme: RendezvousScheme, kernel_copies: bool) -> Worker {
        let mut config = untimed_config();
        (config.max_endpoints, config.worker.max_requests) = (2, 16);
        config.worker.rendezvous_threshold = Threshold::From(side::ANNOUNCED as u64);
        config.worker.rendezvous_scheme = scheme;
        let device: Device = match self {
            Self::Shm if kernel_copies => rclink_shm::Shm::new().unwrap().into(),
            Self::Shm => rclink_shm::Shm::new().unwrap().without_kernel_copies().into(),
            Self::Verbs => {
                // A quarter of the defaults, which sets how long a death takes to find.
                config.keepalive = Config::new().keepalive.map(|period| period / 4);
                config.timeout = Config::new().timeout.map(|timeout| timeout / 4);
                backend::Verbs::default().device(index, &config)
            }
        };
        worker_with(device, &config)
    }

    /// Longer than a step of any activity, or a handshake, takes.
    const fn longest_fuse(self) -> Duration {
        Duration::from_millis(if matches!(self, Self::Shm) { 4 } else { 200 })
    }
}

fn endure(ground: Ground, seeds: Range<u64>) {
    let victim = Role::new(|line| perish(ground, line));
    let bystander = Role::new(|line| stand_by(ground, line));
    let survivor = Role::new(|_| {
        let first: u64 = env::var("RCLINK_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
        let mut tally = Tally::default();
        for scheme in plot::SCHEMES {
            let mut survivor = Survivor::new(ground, scheme, bystander.spawn());
            let plots = seeds.clone().map(|seed| Plot::new(first + seed, ground.longest_fuse()));
            for plot in plots.filter(|plot| plot.scheme == scheme) {
                let _culprit = Culprit(&plot);
                tally.add(&plot, survivor.outlive(&plot, victim.spawn()));
            }
        }
        eprint!("{} kills over {ground:?}\n{tally}", seeds.end - seeds.start);
    });
    survivor.spawn().join();
}

/// Names the plot that has failed.
struct Culprit<'a>(&'a Plot);

impl Drop for Culprit<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("in {:?}", self.0);
        }
    }
}

fn perish(ground: Ground, line: &mut Line) {
    let seed = u64::from_le_bytes(line.hear().try_into().unwrap());
    let plot = Plot::new(seed, ground.longest_fuse());
    let (mut worker, mut listener) =
        (ground.worker(1, plot.scheme, plot.has_kernel_copies), patient_listener());
    let fuse = Fuse::new(plot.fuse);
    let survivors_address = line.hear_address();
    line.say_address(listener.local_addr());
    if !plot.survivor_listens {
        poll(&mut [PollFd::new(&listener, PollFlags::IN)], None).unwrap();
    }
    if plot.activity == Activity::Handshake {
        fuse.light(line);
    }
    let peer = match plot.survivor_listens {
        true => connect(&mut worker, survivors_address, PATIENCE).unwrap(),
        false => listener.accept(&mut worker, PATIENCE).unwrap(),
    };
    let mut side = Side::new(&mut worker, peer, plot.victim);
    side.play(&plot, &mut || fuse.light(line)).unwrap();
    thread::sleep(PATIENCE);
}

/// Sends each message back.
fn stand_by(ground: Ground, line: &mut Line) {
    let mut worker = ground.worker(1, RendezvousScheme::Auto, true);
    let peer = connect(&mut worker, line.hear_address(), PATIENCE).unwrap();
    loop {
        let room = rclink_host::allocate(Survivor::ECHO).unwrap();
        let receive = worker.start_receive(Filter::from_peer(peer, Tag(0)), room).unwrap();
        let Ok(message) = sleep_on(&mut worker, receive).into_result() else { return };
        let Ok(send) = worker.start_send(peer, Tag(0), message) else { return };
        let _ = sleep_on(&mut worker, send);
    }
}

struct Survivor {
    _bystander: Child,
    worker: Worker,
    listener: Listener,
    to_bystander: Peer,
    when_new: Vec<(&'static str, i64)>,
}

impl Survivor {
    const ECHO: usize = 100_000;

    fn new(ground: Ground, scheme: RendezvousScheme, mut bystander: Child) -> Self {
        let (mut worker, mut listener) = (ground.worker(0, scheme, true), patient_listener());
        let unused = pools(&worker);
        bystander.line.say_address(listener.local_addr());
        let to_bystander = listener.accept(&mut worker, PATIENCE).unwrap();
        let mut this =
            Self { _bystander: bystander, worker, listener, to_bystander, when_new: Vec::new() };
        this.while_echoing(0, |_| ());
        this.when_new = unused.into_iter().chain(this.files_and_peers()).collect();
        this
    }

    fn outlive(&mut self, plot: &Plot, mut victim: Child) -> Outcome {
        victim.line.say(&plot.seed.to_le_bytes());
        victim.line.say_address(self.listener.local_addr());
        let (is_connected, noticed) = self.while_echoing(plot.seed, |this| {
            let peer = this.meet(plot, &mut victim);
            (peer.is_ok(), peer.map_or_else(|noticed| noticed, |peer| this.attend(plot, peer)))
        });
        assert_eq!(victim.process.wait().unwrap().signal(), Some(libc::SIGKILL));
        let killed = Fuse::hear(&mut victim.line);
        drop(victim);
        self.while_echoing(!plot.seed, |_| ());
        self.recover();
        let Some(noticed) = noticed else { return Outcome::NothingToTell };
        assert!(noticed >= killed, "a live peer was failed");
        let delay = noticed.since(killed);
        assert!(delay < PATIENCE);
        if is_connected { Outcome::PeerLost(delay) } else { Outcome::HandshakeFailed(delay) }
    }

    /// Fails with the time of the handshake's error, or with none if no request ever came.
    fn meet(&mut self, plot: &Plot, victim: &mut Child) -> Result<Peer, Option<Instant>> {
        let address = victim.line.hear_address();
        if !plot.survivor_listens {
            return connect(&mut self.worker, address, PATIENCE)
                .map_err(|_| Some(SystemClock.now()));
        }
        loop {
            assert_eq!(ended_peer(&mut self.worker), None);
            let is_dead = victim.process.try_wait().unwrap().is_some();
            match self.listener.wait(&mut self.worker, Duration::from_millis(10)) {
                Some(Event::Request(request)) => self.listener.admit(request, &[]).unwrap(),
                Some(Event::Connected(connection)) => return Ok(connection.handle()),
                Some(_) => return Err(Some(SystemClock.now())),
                None if is_dead && self.listener.pending() == 0 => return Err(None),
                None => {}
            }
        }
    }

    /// Returns the time of the error, unless a close was over first.
    fn attend(&mut self, plot: &Plot, peer: Peer) -> Option<Instant> {
        let mut side = Side::new(&mut self.worker, peer, plot.survivor);
        let error = side.play(plot, &mut || ()).err();
        let noticed = error.map(|_| SystemClock.now());
        assert!(matches!(error, None | Some(Error::ConnectionLost(_))), "{error:?}");
        side.leave();
        noticed
    }

    /// Runs `work` with a message on its way to the bystander and back.
    fn while_echoing<T>(&mut self, seed: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let [mut outgoing, room] = [(); 2].map(|()| rclink_host::allocate(Self::ECHO).unwrap());
        fill(&mut outgoing, seed);
        let from = Filter::from_peer(self.to_bystander, Tag(0));
        let receive = self.worker.start_receive(from, room).unwrap();
        let send = self.worker.start_send(self.to_bystander, Tag(0), outgoing).unwrap();
        let result = work(self);
        sleep_on(&mut self.worker, send).status.unwrap();
        verify(&sleep_on(&mut self.worker, receive).into_result().unwrap(), seed);
        result
    }

    /// Waits until all is as it was before the first victim.
    fn recover(&mut self) {
        let deadline = SystemClock.now() + PATIENCE;
        loop {
            self.worker.progress();
            self.worker.flush(self.to_bystander, politely()).unwrap();
            assert_eq!(ended_peer(&mut self.worker), None);
            let now: Vec<_> =
                pools(&self.worker).into_iter().chain(self.files_and_peers()).collect();
            if now == self.when_new {
                return;
            }
            assert!(SystemClock.now() < deadline, "{now:?} is not {:?}", self.when_new);
            sleep_worker(&mut self.worker, &[], Duration::from_millis(1)).unwrap();
        }
    }

    fn files_and_peers(&self) -> [(&'static str, i64); 4] {
        let usage = Usage::now();
        [
            ("descriptors", usage.descriptors as i64),
            ("shared mappings", usage.shared_mappings as i64),
            ("peers", self.worker.snapshot().peers().count() as i64),
            ("free endpoints", self.worker.ifaces()[0].snapshot().free_endpoints as i64),
        ]
    }
}

fn pools(worker: &Worker) -> [(&'static str, i64); 9] {
    let (upper, lower) = (worker.snapshot(), worker.ifaces()[0].snapshot());
    [
        ("free requests", upper.free_requests as i64),
        ("stored messages", upper.stored_messages as i64),
        ("stored bytes", upper.stored_bytes as i64),
        ("completion credits", lower.cq_credits.into()),
        ("read credits", lower.read_credits),
        ("free send buffers", lower.free_send_buffers as i64),
        ("free completions", lower.free_completions as i64),
        ("free registrations", lower.free_registrations as i64),
        ("pending requests", lower.pending_requests as i64),
    ]
}
