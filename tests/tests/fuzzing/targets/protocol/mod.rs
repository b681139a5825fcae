//! The RC header and the worker's messages, from a stranger to a worker with requests in flight.
//! Over a socket, the TCP device's frames too.
//!
//! Every request must end, every pool must be whole afterwards, and a healthy peer's rendezvous,
//! which is open all the while, must come to no harm.

mod socket;
mod stranger;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rclink::device::DeviceOps;
use rclink::handshake::Connectable;
use rclink::prelude::*;
use rclink::task::SharedWorker;
use rclink::transport::RcIface;
use rclink::{
    Access, Atomic, AtomicMode, Buffer, Claimed, Config, Error, Event, Fault, Filter, Label, Peer,
    Region, RegionKey, RendezvousScheme, Request, Returned, Tag, Threshold, Wanted, WorkerAddress,
};
use rclink_loopback::{Faulty, Feature};
use rclink_tcp::{Offer, Tcp};

use self::socket::Socket;
use self::stranger::{Credits, LENGTHS, Line, Stranger, field};
use super::Input;
use super::bare::Bare;
use super::bench::{self, Guards, filled, until, zeros};

/// Where the iface's address starts in that of a worker with one iface.
const ADDRESS_AT: usize = 27;
/// A get of it takes several fragments, and its last word is only half there.
const REGION_LEN: usize = 604;
const FRIENDS_TAG: Tag = Tag(99);

type Station<D> = bench::Station<Faulty<D>>;

#[derive(Clone, Copy)]
enum Started {
    /// A send or a receive, with the milestone that its success is.
    Message(Request<Buffer>, &'static str),
    /// A put or a get, likewise.
    Rma(Request<Buffer>, &'static str),
    Atomic(Request<u64>),
    Plain(Request<()>),
}

struct Scene<'a, D: DeviceOps> {
    worker: &'a SharedWorker<RcIface<Faulty<D>>>,
    peer: Peer,
    stranger: Stranger,
    started: Vec<Started>,
    /// Receives that can be dropped at any time. Each gives whether it succeeded.
    futures: Vec<Pin<Box<dyn Future<Output = bool> + 'a>>>,
    claimed: Vec<Claimed>,
    guards: Guards,
    memory_budget: usize,
    /// A close keeps the messages that have arrived, whereas an abort must free them.
    has_closed: bool,
}

pub fn run(input: &mut Input<'_>) {
    let (fabric, config) = (bench::fabric(), config(input));
    let has_rma = !input.one_in(4);
    let open = || {
        let device = Faulty::new(bench::port(&fabric, &config));
        bench::worker(if has_rma { device } else { device.without(Feature::Rma) }, &config).unwrap()
    };
    play(input, &config, (open(), open()), |worker, peer, packed| {
        let (device, address) = Bare::connect(&fabric, &config, &packed[ADDRESS_AT..]);
        let forged = [&packed[..ADDRESS_AT], &address].concat();
        worker.connect(peer, &WorkerAddress::from_bytes(&forged).unwrap()).unwrap();
        Line::Loopback(device)
    });
}

pub fn run_on_tcp(input: &mut Input<'_>) {
    let config = config(input);
    let open = || bench::worker(Faulty::new(Tcp::new().unwrap()), &config).unwrap();
    play(input, &config, (open(), open()), |worker, peer, packed| {
        let (ours, theirs) = Socket::pair();
        assert!(worker.offer_socket(peer, &mut Offer::Promise));
        // An address names no socket, so the worker's own will do for the stranger's.
        worker.connect(peer, &WorkerAddress::from_bytes(packed).unwrap()).unwrap();
        assert!(worker.offer_socket(peer, &mut Offer::Socket(Some(theirs))));
        Line::Socket(ours)
    });
}

/// Runs a script. `connect` joins a stranger to a new peer of the worker, whose packed address it gets.
fn play<D: DeviceOps>(
    input: &mut Input<'_>,
    config: &Config,
    (mut worker, mut friend): (Station<D>, Station<D>),
    connect: impl Fn(&mut Station<D>, Peer, &[u8]) -> Line,
) {
    let when_new = bench::holdings(&worker);
    let link = rclink_host::connect_workers(&mut worker, &mut friend).unwrap();
    let held = worker.start_send(link.0, FRIENDS_TAG, filled(3000, 4)).unwrap();

    let mut guards = Guards::default();
    let mut region = Region::with_atomic_mode(guards.buffer(REGION_LEN, 0), AtomicMode::Cpu);
    let key = worker.expose(&mut region, Access::all()).unwrap().to_bytes();
    let key = *key.last_chunk().unwrap();
    let meet = |worker: &mut Station<D>| {
        let peer = worker.create_peer().unwrap();
        let packed = worker.address(peer).unwrap().to_bytes();
        let credits = Credits { messages: field(&packed, 4, 2), cells: field(&packed, 6, 4) };
        (peer, Stranger::new(connect(worker, peer, &packed), key, credits))
    };
    let (peer, stranger) = meet(&mut worker);
    let shared = SharedWorker::new(worker);
    let mut scene = Scene {
        worker: &shared,
        peer,
        stranger,
        started: Vec::new(),
        futures: Vec::new(),
        claimed: Vec::new(),
        guards,
        memory_budget: config.worker.memory_budget as usize,
        has_closed: false,
    };
    while input.has_more() {
        scene.step(input);
        // Now and then the script goes on with a peer that has ended.
        if scene.status().is_err() && !input.one_in(4) {
            scene.part(input);
            (scene.peer, scene.stranger) = shared.with(meet);
        }
    }
    scene.part(input);

    shared.with(|worker| {
        assert_eq!(worker.is_finished(held), Ok(false), "the stranger ended another's request");
        let receive = friend.start_receive(FRIENDS_TAG, zeros(3000)).unwrap();
        until("the friend's message", || {
            worker.progress();
            friend.progress();
            worker.is_finished(held).unwrap() && friend.is_finished(receive).unwrap()
        });
        assert_eq!(worker.take(held).unwrap().unwrap().status, Ok(()));
        assert!(*friend.take(receive).unwrap().unwrap().into_result().unwrap() == [4; 3000]);
        bench::converse(worker, &mut friend, link);
        worker.abort(link.0).unwrap();
        worker.revoke(&mut region).unwrap();
        if scene.has_closed {
            discard_all(worker, &scene.claimed);
        }
        until("the pools to be whole", || {
            worker.progress();
            bench::holdings(worker) == when_new
        });
    });
}

fn discard_all(worker: &mut Station<impl DeviceOps>, claimed: &[Claimed]) {
    // Most of them are stale by now.
    claimed.iter().for_each(|&message| _ = worker.discard(message));
    while let Some(message) = worker.claim(Filter::ANY) {
        worker.discard(message).unwrap();
    }
    while let Some(event) = worker.next_event() {
        if let Event::ActiveMessage(message) = event {
            worker.discard(message).unwrap();
        }
    }
}

fn config(input: &mut Input<'_>) -> Config {
    use RendezvousScheme::{Auto, Get, Messages, Put, Split};
    let mut config = bench::config();
    config.worker.rendezvous_scheme = input.pick(&[Auto, Get, Put, Split, Messages]);
    config.worker.rendezvous_threshold = input.pick(&[Threshold::Auto, Threshold::From(100)]);
    config.worker.zcopy_threshold = input.pick(&[Threshold::Auto, Threshold::From(1)]);
    config.fc_enable = input.one_in(2);
    // The smaller budget runs out after a few messages, and the larger seldom does.
    config.worker.memory_budget = input.pick(&[0, 0, 4096, 65_536]);
    config.worker.unexpected_messages = input.pick(&[4, 4, 16, 1]);
    config
}

impl<D: DeviceOps> Scene<'_, D> {
    fn status(&self) -> Result<(), Error> {
        self.worker.inspect(|worker| worker.status(self.peer))
    }

    fn step(&mut self, input: &mut Input<'_>) {
        match input.below(32) {
            0..14 => self.stranger.speak(input),
            14 => self.stranger.trespass(input),
            15..23 => self.start(input),
            23..25 => self.start_future(input),
            25..27 => self.block(input),
            27..31 => self.interrupt(input),
            _ => bench::pass(Duration::from_millis(input.below(32) as u64)),
        }
        for _ in 0..input.pick(&[2, 2, 0, 0, 1, 4]) + self.stranger.line.take_backlog() {
            self.round(input);
            // A future that is not polled holds on to its message.
            if !input.one_in(3) {
                self.poll_futures(input);
            }
        }
    }

    fn round(&mut self, input: &mut Input<'_>) {
        self.worker.progress();
        self.stranger.listen(input);
        self.worker.with(|worker| {
            if worker.snapshot().free_budget_bytes < self.memory_budget {
                input.reach("borrowed");
            }
            if worker.ifaces()[0].device().tally().bytes_in_place > 0 {
                input.reach("read in place");
            }
            self.started.retain(|&started| match started {
                Started::Message(request, milestone) | Started::Rma(request, milestone) => {
                    let Some(mut finished) = worker.take(request).unwrap() else { return true };
                    if finished.status.is_ok() {
                        input.reach(milestone);
                    }
                    // It is refused if the protocol had no need to register the buffer.
                    let _ = worker.deregister(&mut finished.data);
                    self.guards.watch(finished.data);
                    false
                }
                Started::Atomic(request) => is_running(worker, request),
                Started::Plain(request) => is_running(worker, request),
            });
        });
    }

    fn poll_futures(&mut self, input: &mut Input<'_>) {
        self.futures.retain_mut(|future| {
            let poll = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            if poll == Poll::Ready(true) {
                input.reach("received by a future");
            }
            poll.is_pending()
        });
    }

    fn label(input: &mut Input<'_>) -> Label {
        let tag = Tag(input.below(3) as u64);
        input.pick(&[tag.into(), Label::synchronous(tag), Label::active(tag), tag.with_data(7)])
    }

    /// A filter, or a claimed message that may have been received since.
    fn wanted(&self, input: &mut Input<'_>) -> Wanted {
        let tag = Tag(input.below(3) as u64);
        let filters = [Filter::ANY, Filter::ANY, tag.into(), Filter::from_peer(self.peer, tag)];
        match input.recent(&self.claimed) {
            Some(claimed) if input.one_in(3) => claimed.into(),
            _ => input.pick(&filters).into(),
        }
    }

    fn buffer(&mut self, input: &mut Input<'_>) -> Buffer {
        let len = if input.one_in(3) { 3000 } else { input.pick(&LENGTHS) };
        self.guards.buffer(len, 0x11)
    }

    fn start(&mut self, input: &mut Input<'_>) {
        let (buffer, key, peer) = (self.buffer(input), self.strangers_key(input), self.peer);
        let started = self.worker.with(|worker| match input.below(16) {
            0..4 => {
                let send = worker.start_send(peer, Self::label(input), buffer).ok()?;
                Some(Started::Message(send, "sent"))
            }
            4..10 => {
                let receive = worker.start_receive(self.wanted(input), buffer).ok()?;
                Some(Started::Message(receive, "received"))
            }
            10 => {
                self.claimed.extend(match worker.next_event() {
                    Some(Event::ActiveMessage(claimed)) => Some(claimed),
                    _ => worker.claim(Filter::ANY),
                });
                None
            }
            11 => match input.recent(&self.claimed) {
                Some(claimed) if input.one_in(2) => worker.discard(claimed).ok().and(None),
                _ => worker.discard_next(Filter::ANY.only_from(peer)).ok().and(None),
            },
            12 => worker.start_flush(peer).ok().map(Started::Plain),
            13 if input.one_in(2) => {
                Some(Started::Rma(worker.start_put(peer, &key, 0, buffer).ok()?, "put"))
            }
            13 => Some(Started::Rma(worker.start_get(peer, &key, 0, buffer).ok()?, "fetched")),
            14 => worker.start_atomic(peer, &key, 8, Atomic::Xor(1)).ok().map(Started::Atomic),
            _ => worker.post_atomic(peer, &key, 8, Atomic::Add(1u32)).ok().and(None),
        });
        self.started.extend(started);
    }

    fn start_future(&mut self, input: &mut Input<'_>) {
        let (worker, wanted, mut buffer) = (self.worker, self.wanted(input), self.buffer(input));
        self.futures.push(Box::pin(async move {
            let is_received = worker.receive(wanted, &mut buffer).await.is_ok();
            let _ = worker.with(|worker| worker.deregister(&mut buffer));
            is_received
        }));
        self.poll_futures(input);
    }

    /// Makes a blocking call on borrowed memory. It must return soon after its timeout, whatever the
    /// stranger says meanwhile.
    fn block(&mut self, input: &mut Input<'_>) {
        let (mut buffer, wanted, label) =
            (self.buffer(input), self.wanted(input), Self::label(input));
        let (kind, timeout) = (input.below(4), Duration::from_millis(input.below(8) as u64));
        let (peer, limit) = (self.peer, bench::now() + Duration::from_secs(1));
        let wait = (timeout, || {
            assert!(bench::now() < limit, "a blocking call outlasted its timeout");
            self.stranger.listen(input);
            if input.one_in(2) {
                self.stranger.speak(input);
            }
            bench::pass(Duration::from_millis(1));
        });
        let middle = buffer.len() / 2;
        let is_done = self.worker.with(|worker| match kind {
            0 => worker.send(peer, label, &buffer, wait).is_ok(),
            1 => worker.receive(wanted, &mut buffer, wait).is_ok(),
            2 => {
                let pieces: [&[u8]; 2] = buffer.split_at(middle).into();
                worker.send_packed(peer, label, &mut &pieces[..], wait).is_ok()
            }
            _ => {
                let mut pieces: [&mut [u8]; 2] = buffer.split_at_mut(middle).into();
                worker.receive_unpacked(wanted, &mut &mut pieces[..], wait).is_ok()
            }
        });
        if is_done {
            input.reach("blocking call done");
        }
        self.guards.watch(buffer);
    }

    fn strangers_key(&self, input: &mut Input<'_>) -> RegionKey {
        let window = self.stranger.line.window();
        let head = [b'R', 1, 1, b'K', 1, Access::all().bits(), input.below(2) as u8, 0, 0];
        let keys = [window.key.get().to_le_bytes(); 2];
        let range = [window.address, Bare::WINDOW_LEN as u64].map(u64::to_le_bytes);
        RegionKey::from_bytes(&[&head, keys.as_flattened(), range.as_flattened()].concat()).unwrap()
    }

    fn interrupt(&mut self, input: &mut Input<'_>) {
        if !self.futures.is_empty() && input.one_in(2) {
            return drop(self.futures.remove(input.below(self.futures.len())));
        }
        self.worker.with(|worker| match input.recent(&self.started) {
            _ if input.one_in(16) => {
                self.has_closed = true;
                self.started.extend(worker.start_close(self.peer).ok().map(Started::Plain));
            }
            Some(Started::Message(request, _) | Started::Rma(request, _)) => {
                worker.cancel(request).unwrap();
            }
            Some(Started::Atomic(request)) => worker.cancel(request).unwrap(),
            Some(Started::Plain(request)) => worker.cancel(request).unwrap(),
            None => {}
        });
    }

    /// Ends every request with no help from the stranger. A deadline is enough, except for a
    /// rendezvous on an owned buffer, which may wait for the peer until that is aborted.
    fn part(&mut self, input: &mut Input<'_>) {
        if self.status() == Err(Error::ConnectionLost(Fault::Protocol)) {
            input.reach("violation");
        }
        self.futures.clear();
        for &started in &self.started {
            let set = self.worker.with(|worker| match started {
                Started::Message(request, _) | Started::Rma(request, _) => {
                    worker.set_deadline(request, bench::now())
                }
                Started::Atomic(request) => worker.set_deadline(request, bench::now()),
                Started::Plain(request) => worker.set_deadline(request, bench::now()),
            });
            set.unwrap();
        }
        until("the deadlines to end the requests", || {
            self.round(input);
            let is_message = |started: &Started| matches!(started, Started::Message(..));
            self.started.iter().all(is_message) && self.started.len() <= self.stranger.rendezvous
        });
        let _ = self.worker.with(|worker| worker.abort(self.peer));
        until("the endpoint and its requests to go", || {
            self.round(input);
            let closing = self.worker.inspect(|w| w.ifaces()[0].snapshot().closing_endpoints);
            closing == 0 && self.started.is_empty()
        });
    }
}

fn is_running(worker: &mut Station<impl DeviceOps>, request: Request<impl Returned>) -> bool {
    worker.take(request).unwrap().is_none()
}
