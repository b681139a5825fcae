//! Workers keep within what a board's port holds, so nothing is lost and nothing waits for a timer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rclink::device::DeviceOps;
use rclink::transport::{Completion, Context, Endpoint, Handler, RcIface, RemoteKey};
use rclink::{
    Buffer, Instant, Peer, Region, RendezvousScheme, Request, Resource, Returned, Tag, Worker,
};
use rclink_host::allocate;
use rclink_roce::{Counters, Ethernet, Roce};

use crate::bench::*;
use crate::nic::Nic;

const MIB: usize = 1 << 20;
type Board = Roce<Ethernet<Jack>>;
/// Makes one of the host's buffers.
type HostBuffer<D> = fn(&mut Pair<D>, &[u8]) -> Buffer;

struct Pair<D: DeviceOps> {
    host: Worker<RcIface<D>>,
    board: Worker<RcIface<Board>>,
    to_board: Peer,
    to_host: Peer,
    switch: Switch,
    nanos: &'static AtomicU64,
}

fn open<D: DeviceOps>(device: D, config: &Config, nanos: &'static AtomicU64) -> RcIface<D> {
    let clock = Box::leak(Box::new(|| Instant::from_nanos(nanos.load(Relaxed))));
    RcIface::open(device, config, allocate(config.iface_storage_bytes()).unwrap(), clock).unwrap()
}

impl<D: DeviceOps> Pair<D> {
    fn new(make: fn(&Switch, &Config) -> D, [of_host, of_board]: &[Config; 2]) -> Self {
        let (switch, nanos) = (Switch::new(0, Faults::NONE), &*Box::leak(Box::default()));
        let host = open(make(&switch, of_host), of_host, nanos);
        let board = open(board(&switch, of_board, 4), of_board, nanos);
        let mut host = rclink_host::worker_on([host], of_host).unwrap();
        let mut board = rclink_host::worker_on([board], of_board).unwrap();
        let (to_board, to_host) = rclink_host::connect_workers(&mut host, &mut board).unwrap();
        Self { host, board, to_board, to_host, switch, nanos }
    }

    /// The host polls several times for each of the board's polls.
    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        for _ in 0..20_000 {
            if let Some(value) = attempt(self) {
                return value;
            }
            self.nanos.fetch_add(50_000, Relaxed);
            (0..3).for_each(|_| _ = self.host.progress());
            self.board.progress();
        }
        panic!("it took more than a second: {:?}", self.switch.dealt());
    }

    fn on_host<T: Returned>(&mut self, request: Request<T>) -> T {
        self.until(|pair| pair.host.take(request).unwrap()).into_result().unwrap()
    }

    fn on_board<T: Returned>(&mut self, request: Request<T>) -> T {
        self.until(|pair| pair.board.take(request).unwrap()).into_result().unwrap()
    }

    /// Sends `len` bytes each way at once.
    fn exchange(&mut self, len: usize, buffer: HostBuffer<D>) {
        let (down, up, zeros) = (pattern(1, len), pattern(2, len), vec![0; len]);
        let (source, sink) = (buffer(self, &down), buffer(self, &zeros));
        let at_board = self.board.start_receive(Tag(1), plain(&zeros)).unwrap();
        let at_host = self.host.start_receive(Tag(1), sink).unwrap();
        let from_host = self.host.start_send(self.to_board, Tag(1), source).unwrap();
        let from_board = self.board.start_send(self.to_host, Tag(1), plain(&up)).unwrap();
        assert!(self.on_board(at_board)[..] == down && self.on_host(at_host)[..] == up);
        drop((self.on_host(from_host), self.on_board(from_board)));
    }

    /// Each side puts `len` bytes and gets them back, while the other does the same.
    fn put_and_get(&mut self, len: usize, buffer: HostBuffer<D>) {
        let (down, up, zeros) = (pattern(3, len), pattern(4, len), vec![0; len]);
        let (source, sink) = (buffer(self, &down), buffer(self, &zeros));
        let [mut on_host, mut on_board] = [(); 2].map(|()| Region::new(plain(&zeros)));
        let host_key = self.host.expose(&mut on_host, Access::all()).unwrap();
        let board_key = self.board.expose(&mut on_board, Access::all()).unwrap();
        let host_put = self.host.start_put(self.to_board, &board_key, 0, source).unwrap();
        let board_put = self.board.start_put(self.to_host, &host_key, 0, plain(&up)).unwrap();
        let host_get = self.host.start_get(self.to_board, &board_key, 0, sink).unwrap();
        let board_get = self.board.start_get(self.to_host, &host_key, 0, plain(&zeros)).unwrap();
        drop((self.on_host(host_put), self.on_board(board_put)));
        assert!(self.on_host(host_get)[..] == down && self.on_board(board_get)[..] == up);
        self.host.revoke(&mut on_host).unwrap();
        self.board.revoke(&mut on_board).unwrap();
    }

    /// More small messages than any credits cover, so that grants are sent among them.
    fn stream(&mut self) {
        for number in 0..600_u32 {
            let bytes = number.to_le_bytes();
            self.until(|pair| {
                let _ = pair.board.discard_next(Tag(2));
                pair.host.try_send(pair.to_board, Tag(2), &bytes).ok()
            });
        }
    }

    fn assert_nothing_was_lost(&self, host: Counters) {
        let board = self.board.ifaces()[0].device().counters();
        assert_eq!(self.switch.dealt().lost, 0);
        for it in [host, board] {
            assert_eq!((it.timeouts, it.retransmitted, it.unprompted_naks), (0, 0, 0), "{it:?}");
        }
    }
}

fn assert_keeps_within<D: DeviceOps>(
    make: fn(&Switch, &Config) -> D,
    counters: fn(&D) -> Counters,
) {
    let defaults = [Config::new(), Config::small()];
    let mut cases = vec![(defaults.clone(), MIB), ([Config::new(), Config::new()], MIB / 8)];
    for scheme in [RendezvousScheme::Get, RendezvousScheme::Put, RendezvousScheme::Messages] {
        let mut configs = defaults.clone();
        configs.iter_mut().for_each(|config| config.worker.rendezvous_scheme = scheme);
        cases.push((configs, MIB / 8));
    }
    for (configs, longest) in cases {
        let mut pair = Pair::new(make, &configs);
        let buffers: [HostBuffer<D>; 2] =
            [|_, bytes| plain(bytes), |pair, bytes| registered(&mut pair.host, bytes)];
        for buffer in buffers {
            for len in [8, 2049, 7000, longest] {
                pair.exchange(len, buffer);
                pair.put_and_get(len, buffer);
            }
        }
        pair.stream();
        pair.assert_nothing_was_lost(counters(pair.host.ifaces()[0].device()));
    }
}

#[test]
fn a_worker_on_a_nic_keeps_within_the_port() {
    assert_keeps_within(Nic::new, |nic| nic.0.counters());
}

#[test]
fn a_worker_on_software_roce_keeps_within_the_port() {
    assert_keeps_within(|switch, config| Nic::new(switch, config).0, Roce::counters);
}

/// A NIC's iface, its endpoint to a board, and the board's iface.
fn ifaces() -> (RcIface<Nic>, Endpoint, RcIface<Board>) {
    let (switch, nanos) = (Switch::new(0, Faults::NONE), &*Box::leak(Box::default()));
    let config = Config::new();
    let mut host = open(Nic::new(&switch, &config), &config, nanos);
    let mut board = open(board(&switch, &config, 4), &config, nanos);
    let (endpoint, _) = rclink_host::connect_ifaces(&mut host, &mut board).unwrap();
    board.progress(&mut ());
    host.progress(&mut ());
    (host, endpoint, board)
}

#[test]
fn an_endpoint_on_a_nic_states_the_window_and_accepts_a_longer_put_alone() {
    let (mut host, endpoint, mut board) = ifaces();
    let can = host.endpoint_capabilities(endpoint).unwrap();
    assert_eq!((can.max_am_bcopy, can.max_put_bcopy, can.max_put_zcopy), (2047, 2048, 2048));
    assert_eq!(can.max_get_zcopy, host.capabilities().max_get_zcopy);

    let (_region, key) = region(&mut board, &[0; 9000], Access::WRITE);
    let buffer = registered(&mut host, &[1; 9000]);
    let _ = host.put_zcopy(endpoint, key, buffer).unwrap();
    assert_eq!(host.put_short(endpoint, key, &[2]), Err(Error::TryAgain(Resource::SendQueue)));
}

#[test]
fn control_traffic_from_a_nic_waits_for_the_next_burst_and_leads_it() {
    /// It would keep every burst full.
    struct Greedy(Endpoint, RemoteKey);

    impl Handler<RcIface<Nic>> for Greedy {
        fn on_completion(&mut self, context: &mut Context<'_, RcIface<Nic>>, _: Completion) {
            while context.put_short(self.0, self.1, &[2]).is_ok() {}
        }
    }

    let (mut host, endpoint, mut board) = ifaces();
    let (_region, key) = region(&mut board, &[0; 8], Access::WRITE);
    for _ in 0..2 {
        host.put_short(endpoint, key, &[1]).unwrap();
    }
    // An empty put is carried out by a flush work request.
    let _ = host.put_zcopy(endpoint, key, plain(&[])).unwrap();
    assert_eq!(host.device().0.counters().sent, 2);
    board.progress(&mut ());
    host.progress(&mut Greedy(endpoint, key));
    assert_eq!(
        (host.device().0.counters().sent, host.snapshot().endpoint(endpoint).unwrap().counters.put),
        (3, 2)
    );
}

#[test]
fn the_replies_that_a_board_asks_for_fit_its_window() {
    let (switch, config) = (Switch::new(0, Faults::NONE), config(|_| {}));
    let mut bench = Bench::on(switch, &config);
    let (_region, key) = region(&mut bench.b, &[0; 32 * MTU], Access::READ);
    let buffer = registered(&mut bench.a, &[0; 32 * MTU]);
    let _ = bench.a.get_short(bench.ab, key, 8).unwrap();
    let _ = bench.a.get_zcopy(bench.ab, key, buffer).unwrap();
    // A request for eight more would make 17 replies, in a window of 16.
    assert_eq!(bench.opcodes(), [READ, READ]);
}
