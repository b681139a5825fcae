//! A worker with whatever Cargo features this build has. `tools/features` runs these with several sets,
//! and also with the code that only a microcontroller has.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rclink::proto::{Operation, Selector};
use rclink::transport::RcIface;
use rclink::{
    Access, Atomic, AtomicMode, Buffer, CargoFeature, Config, Error, Event, Filter, Finished,
    Instant, Label, MemoryOps, Peer, Protocols, Region, RendezvousScheme, Request, SetupError, Tag,
    WorkerAddress,
};
use rclink_loopback::{Fabric, Loopback};

type Worker = rclink::Worker<RcIface<Loopback>>;

/// Half of `Config::small`'s `unexpected_bytes`.
const EAGER_LIMIT: usize = 256;

/// Whether `tools/features` has asked for `feature`. Otherwise the workspace's build has them all, and
/// this package's own has none.
fn has(feature: &str) -> bool {
    let is_listed = |list: &str| list.split(',').any(|it| it == feature);
    option_env!("TESTED_FEATURES").map_or(!Protocols::LINKED.is_empty(), is_listed)
}

fn needing(name: &str, feature: CargoFeature) -> Result<(), Error> {
    if has(name) { Ok(()) } else { Err(Error::MissingFeature(feature)) }
}

fn now() -> Instant {
    static NANOS: AtomicU64 = AtomicU64::new(0);
    Instant::from_nanos(NANOS.fetch_add(100, Relaxed))
}

fn memory(bytes: Vec<u8>) -> Buffer {
    Buffer::from_static(bytes.leak())
}

fn zeros(len: usize) -> Buffer {
    memory(vec![0; len])
}

fn pattern(seed: u64, len: usize) -> Vec<u8> {
    (0..len as u64).map(|at| ((at + seed * 7) % 251) as u8).collect()
}

fn open(fabric: &Fabric, config: &Config) -> Result<Worker, SetupError> {
    let port = Loopback::new(fabric, config, zeros(Loopback::storage_bytes(config)))?;
    let iface = RcIface::open(port, config, zeros(config.iface_storage_bytes()), &now)?;
    Worker::new([iface], config, zeros(config.worker_storage_bytes::<RcIface<Loopback>>(1)))
}

fn fabric() -> Fabric {
    Fabric::new(zeros(Fabric::STORAGE_BYTES)).unwrap()
}

/// `a` sends, and `b` receives.
struct Pair {
    a: Worker,
    b: Worker,
    ab: Peer,
    ba: Peer,
}

impl Pair {
    fn new(config: &Config) -> Self {
        Self::offering(config, Protocols::all())
    }

    fn offering(config: &Config, protocols: Protocols) -> Self {
        let fabric = fabric();
        let [mut a, mut b] = [(); 2].map(|()| open(&fabric, config).unwrap());
        b.offer_only(protocols);
        let (ab, ba) = Self::connect(&mut a, &mut b);
        Self { a, b, ab, ba }
    }

    fn connect(a: &mut Worker, b: &mut Worker) -> (Peer, Peer) {
        let (ab, ba) = (a.create_peer().unwrap(), b.create_peer().unwrap());
        let sent = |address: WorkerAddress| WorkerAddress::from_bytes(&address.to_bytes()).unwrap();
        a.connect(ab, &sent(b.address(ba).unwrap())).unwrap();
        b.connect(ba, &sent(a.address(ab).unwrap())).unwrap();
        (ab, ba)
    }

    fn until<R>(&mut self, mut poll: impl FnMut(&mut Self) -> Option<R>) -> R {
        let turn = |_| {
            self.a.progress();
            self.b.progress();
            poll(self)
        };
        (0..100_000).find_map(turn).expect("it never happened")
    }

    fn on_a<T: 'static>(&mut self, request: Request<T>) -> Finished<T> {
        self.until(|p| p.a.take(request).unwrap())
    }

    fn on_b<T: 'static>(&mut self, request: Request<T>) -> Finished<T> {
        self.until(|p| p.b.take(request).unwrap())
    }

    /// The status of a send. If that is good, the message has been received whole.
    fn transfer(&mut self, label: Label, len: usize) -> Result<(), Error> {
        let receive = self.b.start_receive(Filter::ANY, zeros(len)).unwrap();
        let send = self.a.start_send(self.ab, label, memory(pattern(1, len))).unwrap();
        let status = self.on_a(send).status;
        if status.is_ok() {
            assert_eq!(self.on_b(receive).into_result().unwrap()[..], pattern(1, len));
        } else {
            self.b.cancel(receive).unwrap();
            assert_eq!(self.on_b(receive).status, Err(Error::Canceled));
        }
        status
    }
}

#[test]
fn the_address_says_what_the_build_speaks() {
    let p = Pair::new(&Config::small());
    let offered = p.a.address(p.ab).unwrap().protocols();
    let all = [("rndv", Protocols::RNDV), ("rma", Protocols::RMA), ("atomics", Protocols::ATOMICS)];
    for (name, protocol) in all {
        assert_eq!(offered.contains(protocol), has(name), "{name}");
    }
}

#[test]
fn only_a_long_or_synchronous_message_needs_a_rendezvous() {
    let (mut p, rendezvous) = (Pair::new(&Config::small()), needing("rndv", CargoFeature::Rndv));
    assert_eq!(p.transfer(Label::synchronous(Tag(1)), 8), rendezvous);
    for len in [EAGER_LIMIT + 1, 50_000] {
        assert_eq!(p.transfer(Tag(1).into(), len), rendezvous);
    }
    for len in [0, 16, 17, EAGER_LIMIT] {
        assert_eq!(p.transfer(Tag(1).into(), len), Ok(()));
    }
}

#[test]
fn messages_are_matched_in_order_whichever_side_comes_first() {
    let mut config = Config::small();
    // An eager message can then take several segments.
    config.worker.unexpected_bytes = 6000;
    let mut p = Pair::new(&config);
    let mut state = 1_u64;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (state >> 33) % limit
    };
    for round in 0..400 {
        // Two of the longest fit the receiver's window, so neither waits for the other's receive.
        let lens = [below(2900), below(200)].map(|len| len as usize);
        let mut receives = VecDeque::new();
        let mut order = VecDeque::from(if below(2) == 0 { [0, 1] } else { [1, 0] });
        let mut ask = |p: &mut Pair, index: usize, is_directed: bool| {
            let filter = Filter::masked(Tag(index as u64), 1);
            let filter = if is_directed { filter.only_from(p.ba) } else { filter };
            receives.push_back((index, p.b.start_receive(filter, zeros(lens[index])).unwrap()));
        };
        for index in order.drain(..below(3) as usize) {
            ask(&mut p, index, below(2) == 0);
        }
        let sends = [0, 1].map(|index| {
            let bytes = memory(pattern(round, lens[index]));
            p.a.start_send(p.ab, Tag(2 * round + index as u64), bytes).unwrap()
        });
        for _ in 0..below(8) {
            p.until(|_| Some(()));
        }
        for index in order {
            ask(&mut p, index, below(2) == 0);
        }
        for (index, receive) in receives {
            let received = p.on_b(receive);
            assert_eq!(received.envelope.unwrap().tag, Tag(2 * round + index as u64));
            assert_eq!(received.into_result().unwrap()[..], pattern(round, lens[index]));
        }
        sends.into_iter().for_each(|send| p.on_a(send).status.unwrap());
    }
    let counted = p.a.snapshot().traffic().sent_messages;
    assert_eq!(counted, if has("stats") { 800 } else { 0 });
    assert_eq!([&p.a, &p.b].map(|it| it.snapshot().free_requests), [8; 2]);
}

#[test]
fn a_message_that_waits_holds_up_no_other_that_has_room_beside_it() {
    let mut config = Config::small();
    config.worker.unexpected_bytes = 1024;
    let lens = [17, 145, 273, 401, 512];
    for held in lens {
        for (second, third) in lens.into_iter().flat_map(|a| lens.map(|b| (a, b))) {
            let mut p = Pair::offering(&config, Protocols::empty());
            let waiting = p.a.start_send(p.ab, Tag(0), zeros(held)).unwrap();
            assert_eq!(p.on_a(waiting).status, Ok(()));
            for len in [second, third] {
                let receive = p.b.start_receive(Tag(1), zeros(len)).unwrap();
                let send = p.a.start_send(p.ab, Tag(1), zeros(len)).unwrap();
                assert_eq!((p.on_a(send).status, p.on_b(receive).status), (Ok(()), Ok(())));
            }
        }
    }
}

#[test]
fn puts_and_gets_of_any_size_and_memory_need_only_their_feature() {
    let (mut p, expected) = (Pair::new(&Config::small()), needing("rma", CargoFeature::Rma));
    let mut region = Region::new(zeros(10_000));
    let key = p.b.expose(&mut region, Access::all()).unwrap();
    for (seed, len) in (0..).zip([0, 8, 1000, 1024, 1025, 10_000]) {
        for is_registered in [false, true] {
            let bytes = pattern(2 * seed + u64::from(is_registered), len);
            let mut buffer = memory(bytes.clone());
            if is_registered && len > 0 {
                p.a.register(&mut buffer).unwrap();
            }
            let put = p.a.start_put(p.ab, &key, 0, buffer);
            assert_eq!(put.as_ref().map(drop).map_err(|refused| refused.error), expected);
            let Ok(put) = put else { return };
            let mut buffer = p.on_a(put).into_result().unwrap();
            buffer.fill(0);
            let get = p.a.start_get(p.ab, &key, 0, buffer).unwrap();
            let mut buffer = p.on_a(get).into_result().unwrap();
            assert_eq!(buffer[..], bytes);
            if is_registered && len > 0 {
                p.a.deregister(&mut buffer).unwrap();
            }
        }
    }
}

#[test]
fn atomics_need_only_their_feature() {
    let mut p = Pair::new(&Config::small());
    for mode in [AtomicMode::Device, AtomicMode::Cpu] {
        let mut region = Region::with_atomic_mode(zeros(8), mode);
        let key = p.b.expose(&mut region, Access::all()).unwrap();
        for old in [0, 5] {
            let add = p.a.start_atomic(p.ab, &key, 0, Atomic::Add(5_u64));
            let fetched = add.and_then(|add| p.on_a(add).into_result());
            assert_eq!(fetched, needing("atomics", CargoFeature::Atomics).map(|()| old));
        }
    }
}

#[test]
fn peers_and_requests_are_used_again_and_stale_handles_are_refused() {
    let mut p = Pair::new(&Config::small());
    for _ in 0..10 {
        let ask = |_| p.b.start_receive(Filter::from_peer(p.ba, Tag(9)), zeros(1)).ok();
        let receives = Vec::from_iter((0..20).map_while(ask));
        assert!((4..=8).contains(&receives.len()));
        let close = p.a.start_close(p.ab).unwrap();
        assert_eq!(p.on_a(close).status, Ok(()));
        assert!(matches!(p.until(|p| p.b.next_event()), Event::PeerEnded(peer, _) if peer == p.ba));
        for receive in receives {
            assert_eq!(p.on_b(receive).status, Err(Error::Closed));
            assert!(p.b.take(receive).is_err());
        }
        p.b.abort(p.ba).unwrap();
        let old = p.ab;
        (0..50).for_each(|_| p.until(|_| Some(())));
        (p.ab, p.ba) = Pair::connect(&mut p.a, &mut p.b);
        assert!(p.a.status(old).is_err());
        assert_eq!(p.transfer(Tag(1).into(), 100), Ok(()));
    }
}

#[test]
fn what_needs_the_cost_model_says_so() {
    let p = Pair::new(&Config::small());
    let explained = p.a.explain(p.ab, Selector::new(Operation::Send)).map(drop);
    assert_eq!(explained, needing("cost-model", CargoFeature::CostModel));

    let mut config = Config::small();
    config.worker.rendezvous_scheme = RendezvousScheme::Get;
    let refused = open(&fabric(), &config).err().map(|error| error.step());
    assert_eq!(refused, (!has("cost-model")).then_some("rendezvous_scheme"));
}

#[test]
fn an_error_prints_its_sentence_or_else_its_name() {
    let setup = Fabric::new(zeros(1)).unwrap_err().to_string();
    let missing = Error::MissingFeature(CargoFeature::Atomics).to_string();
    if has("error-text") {
        assert_eq!(missing, "rclink was built without the feature atomics");
        assert!(setup.contains("too small"), "{setup}");
    } else {
        assert_eq!(missing, "MissingFeature(Atomics)");
        assert!(
            setup.starts_with("laying out the storage (1 bytes") && setup.ends_with("Exhausted")
        );
    }
}
