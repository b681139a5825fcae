//! The RC header and the worker's messages, from a stranger to a worker with requests in flight.
//!
//! Every request must end, every pool must be whole afterwards, and a healthy peer's rendezvous,
//! which is open all the while, must come to no harm.

mod stranger;

use std::time::Duration;

use rclink::prelude::*;
use rclink::{
    Access, Atomic, AtomicMode, Buffer, Config, Error, Event, Fault, Filter, Label, Peer, Region,
    RegionKey, RendezvousScheme, Request, Returned, Tag, Threshold, WorkerAddress,
};
use rclink_loopback::Fabric;

use self::stranger::{LENGTHS, Stranger};
use super::Input;
use super::bare::Bare;
use super::bench::{self, Guards, Station, filled, until, zeros};

/// Where the iface's address starts in that of a worker with one iface.
const ADDRESS_AT: usize = 16;
const FRIENDS_TAG: Tag = Tag(99);

#[derive(Clone, Copy)]
enum Started {
    /// With the milestone that its success is.
    Transfer(Request<Buffer>, &'static str),
    Atomic(Request<u64>),
    Plain(Request<()>),
}

struct Scene {
    worker: Station,
    peer: Peer,
    stranger: Stranger,
    started: Vec<Started>,
    guards: Guards,
}

pub fn run(input: &mut Input<'_>) {
    let (fabric, config) = (bench::fabric(), config(input));
    let open = || bench::worker(bench::port(&fabric, &config), &config).unwrap();
    let (mut worker, mut friend) = (open(), open());
    let when_new = bench::holdings(&worker);
    let link = rclink_host::connect_workers(&mut worker, &mut friend).unwrap();
    let held = worker.start_send(link.0, FRIENDS_TAG, filled(3000, 4)).unwrap();

    let mut guards = Guards::default();
    let mut region = Region::with_atomic_mode(guards.buffer(60, 0), AtomicMode::Cpu);
    let key = worker.expose(&mut region, Access::all()).unwrap().to_bytes();
    let key = *key.last_chunk().unwrap();
    let (peer, stranger) = meet(&mut worker, &fabric, &config, key);
    let mut scene = Scene { worker, peer, stranger, started: Vec::new(), guards };
    while input.has_more() {
        scene.step(input);
        // Now and then the script goes on with a peer that has ended.
        if scene.worker.status(scene.peer).is_err() && !input.one_in(4) {
            scene.part(input);
            (scene.peer, scene.stranger) = meet(&mut scene.worker, &fabric, &config, key);
        }
    }
    scene.part(input);

    let worker = &mut scene.worker;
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
    until("the pools to be whole", || {
        worker.progress();
        bench::holdings(worker) == when_new
    });
}

fn config(input: &mut Input<'_>) -> Config {
    use RendezvousScheme::{Auto, Get, Messages, Put, Split};
    let mut config = bench::config();
    config.worker.rendezvous_scheme = input.pick(&[Auto, Get, Put, Split, Messages]);
    config.worker.rendezvous_threshold = input.pick(&[Threshold::Auto, Threshold::From(100)]);
    config.worker.zcopy_threshold = input.pick(&[Threshold::Auto, Threshold::From(1)]);
    config.fc_enable = input.one_in(2);
    config
}

fn meet(worker: &mut Station, fabric: &Fabric, config: &Config, key: [u8; 30]) -> (Peer, Stranger) {
    let peer = worker.create_peer().unwrap();
    let packed = worker.address(peer).unwrap().to_bytes();
    let (device, address) = Bare::connect(fabric, config, &packed[ADDRESS_AT..]);
    let forged = [&packed[..ADDRESS_AT], &address].concat();
    worker.connect(peer, &WorkerAddress::from_bytes(&forged).unwrap()).unwrap();
    (peer, Stranger::new(device, key))
}

impl Scene {
    fn step(&mut self, input: &mut Input<'_>) {
        match input.below(16) {
            0..7 => self.stranger.speak(input),
            7 => self.stranger.trespass(input),
            8..14 => self.start(input),
            14 => self.interrupt(input),
            _ => bench::pass(Duration::from_millis(input.below(32) as u64)),
        }
        for _ in 0..input.pick(&[2, 2, 0, 0, 1, 4]) {
            self.round(input);
        }
    }

    fn round(&mut self, input: &mut Input<'_>) {
        self.worker.progress();
        self.stranger.listen(input);
        let Self { worker, guards, .. } = self;
        self.started.retain(|&started| match started {
            Started::Transfer(request, milestone) => {
                let Some(mut finished) = worker.take(request).unwrap() else { return true };
                if finished.status.is_ok() {
                    input.reach(milestone);
                }
                // It is refused if the protocol had no need to register the buffer.
                let _ = worker.deregister(&mut finished.data);
                guards.watch(finished.data);
                false
            }
            Started::Atomic(request) => is_running(worker, request),
            Started::Plain(request) => is_running(worker, request),
        });
    }

    fn start(&mut self, input: &mut Input<'_>) {
        let (tag, len) = (Tag(input.below(3) as u64), input.pick(&LENGTHS));
        let (buffer, key) = (self.guards.buffer(len, 0x11), self.strangers_key(input));
        let (worker, peer) = (&mut self.worker, self.peer);
        let transfer = |started: Result<_, _>, milestone| {
            started.ok().map(|request| Started::Transfer(request, milestone))
        };
        let started = match input.below(12) {
            0..4 => {
                let label = input.pick(&[tag.into(), Label::synchronous(tag), Label::active(tag)]);
                transfer(worker.start_send(peer, label, buffer), "sent")
            }
            4..7 => {
                let filter = input.pick(&[tag.into(), Filter::ANY, Filter::from_peer(peer, tag)]);
                transfer(worker.start_receive(filter, buffer), "received")
            }
            7 | 8 => {
                let claimed = match worker.next_event() {
                    Some(Event::ActiveMessage(claimed)) => Some(claimed),
                    _ => worker.claim(Filter::ANY),
                };
                match claimed {
                    Some(claimed) if input.one_in(3) => worker.discard(claimed).ok().and(None),
                    Some(claimed) => transfer(worker.start_receive(claimed, buffer), "received"),
                    None => worker.start_flush(peer).ok().map(Started::Plain),
                }
            }
            9 if input.one_in(2) => transfer(worker.start_put(peer, &key, 0, buffer), "put"),
            9 => transfer(worker.start_get(peer, &key, 0, buffer), "fetched"),
            10 => worker.start_atomic(peer, &key, 8, Atomic::Xor(1)).ok().map(Started::Atomic),
            _ => worker.post_atomic(peer, &key, 8, Atomic::Add(1u32)).ok().and(None),
        };
        self.started.extend(started);
    }

    fn strangers_key(&self, input: &mut Input<'_>) -> RegionKey {
        let window = self.stranger.device.window;
        let head = [b'R', 1, 1, b'K', 1, Access::all().bits(), input.below(2) as u8, 0, 0];
        let keys = [window.key.get().to_le_bytes(); 2];
        let range = [window.address, Bare::WINDOW_LEN as u64].map(u64::to_le_bytes);
        RegionKey::from_bytes(&[&head, keys.as_flattened(), range.as_flattened()].concat()).unwrap()
    }

    fn interrupt(&mut self, input: &mut Input<'_>) {
        match input.recent(&self.started) {
            _ if input.one_in(8) => {
                self.started.extend(self.worker.start_close(self.peer).ok().map(Started::Plain));
            }
            Some(Started::Transfer(request, _)) => self.worker.cancel(request).unwrap(),
            Some(Started::Atomic(request)) => self.worker.cancel(request).unwrap(),
            Some(Started::Plain(request)) => self.worker.cancel(request).unwrap(),
            None => {}
        }
    }

    /// A deadline must end every request, with no help from the stranger.
    fn part(&mut self, input: &mut Input<'_>) {
        if self.worker.status(self.peer) == Err(Error::ConnectionLost(Fault::Protocol)) {
            input.reach("violation");
        }
        for &started in &self.started {
            match started {
                Started::Transfer(request, _) => self.worker.set_deadline(request, bench::now()),
                Started::Atomic(request) => self.worker.set_deadline(request, bench::now()),
                Started::Plain(request) => self.worker.set_deadline(request, bench::now()),
            }
            .unwrap();
        }
        until("every request to end", || {
            self.round(input);
            self.started.is_empty()
        });
        let _ = self.worker.abort(self.peer);
        until("the endpoint to go", || {
            self.round(input);
            self.worker.ifaces()[0].snapshot().closing_endpoints == 0
        });
    }
}

fn is_running(worker: &mut Station, request: Request<impl Returned>) -> bool {
    worker.take(request).unwrap().is_none()
}
