//! A client and a server, with a stream between them that is cut up, edited and broken.

use std::time::Duration;

use rclink::handshake::{ConnectError, Handshake, MAX_DATA, Stage, Watch};
use rclink::transport::{IfaceOps, RcIface};
use rclink_loopback::{Fabric, Loopback};

use super::Input;
use super::bench::{self, Station, now, until};

const PATIENCE: Duration = Duration::from_millis(50);

enum Owner {
    Worker(Box<Station>),
    Iface(Box<RcIface<Loopback>>),
}

struct Side {
    owner: Owner,
    handshake: Handshake,
    /// What is on its way to this side.
    stream: Vec<u8>,
    /// The private data that it was given with its connection, or its error.
    ending: Option<Result<Vec<u8>, ConnectError>>,
}

impl Side {
    fn new(fabric: &Fabric, is_worker: bool) -> Self {
        let config = &bench::config();
        let port = bench::port(fabric, config);
        let owner = match is_worker {
            true => Owner::Worker(bench::worker(port, config).unwrap().into()),
            false => Owner::Iface(bench::iface(port, config).unwrap().into()),
        };
        Self { owner, handshake: Handshake::server(now()), stream: Vec::new(), ending: None }
    }

    fn begin(&mut self, handshake: Handshake) {
        (self.handshake, self.stream, self.ending) = (handshake, Vec::new(), None);
    }

    fn iface(&self) -> &RcIface<Loopback> {
        match &self.owner {
            Owner::Worker(worker) => &worker.ifaces()[0],
            Owner::Iface(iface) => iface,
        }
    }

    fn progress(&mut self) {
        match &mut self.owner {
            Owner::Worker(worker) => worker.progress(),
            Owner::Iface(iface) => iface.progress(&mut ()),
        };
    }

    fn feed(&mut self, most: usize) {
        let offered = &self.stream[..most.min(self.stream.len())];
        let wanted = self.handshake.wanted();
        let taken = self.handshake.feed(offered);
        assert!(taken <= offered.len() && (taken > 0) == (wanted.min(offered.len()) > 0));
        assert!(self.handshake.data().len().max(self.handshake.reason().len()) <= MAX_DATA);
        self.stream.drain(..taken);
    }

    fn drain(&mut self, to: &mut Self, most: usize) {
        self.handshake.drain(|bytes| {
            to.stream.extend(bytes.iter().take(most));
            bytes.len().min(most)
        });
    }

    fn poll(&mut self) {
        self.progress();
        let is_connected = match &mut self.owner {
            Owner::Worker(worker) => connected(self.handshake.poll(&mut **worker, now())),
            Owner::Iface(iface) => connected(self.handshake.poll(&mut **iface, now())),
        };
        match (is_connected, &self.ending) {
            (_, Some(Err(first))) => assert_eq!(is_connected, Err(*first), "an error did not last"),
            (Ok(true), None) => self.ending = Some(Ok(self.handshake.data().to_vec())),
            (Ok(_), _) => {}
            (Err(error), _) => {
                assert_eq!(self.iface().snapshot().endpoints().count(), 0, "{error} left an end");
                self.ending = Some(Err(error));
            }
        }
    }

    fn disconnect(&mut self) {
        match &mut self.owner {
            Owner::Worker(worker) => self.handshake.disconnect(&mut **worker),
            Owner::Iface(iface) => self.handshake.disconnect(&mut **iface),
        }
    }
}

fn connected<H>(stage: Result<Stage<H>, ConnectError>) -> Result<bool, ConnectError> {
    stage.map(|stage| matches!(stage, Stage::Connected(_)))
}

pub fn run(input: &mut Input<'_>) {
    let fabric = bench::fabric();
    let is_worker = input.one_in(2);
    let is_alike = !input.one_in(16);
    let sides = &mut [Side::new(&fabric, is_worker), Side::new(&fabric, is_worker == is_alike)];
    let when_new = sides.each_ref().map(|side| bench::pools(side.iface()));

    // The last handshake has no script, and shows that the others have done the owners no harm.
    let mut is_last = false;
    while !is_last {
        is_last = !input.has_more();
        let data = [(); 2].map(|()| vec![input.byte(); input.pick(&[0, 1, 40, MAX_DATA])]);
        sides[0].begin(Handshake::client(&data[0], now() + PATIENCE).unwrap());
        sides[1].begin(Handshake::server(now() + PATIENCE));
        let (mut is_tampered, meddles) = (false, input.pick(&[0, 4, 16, 64]));
        while input.has_more() && sides.iter().any(|side| side.handshake.watch() == Watch::Quiet) {
            is_tampered |= step(input, sides, &data[1], meddles);
        }
        until("both sides to end", || {
            round(sides, &data[1]);
            sides.iter().all(|side| side.ending.is_some())
        });
        let endings = sides.each_mut().map(|side| side.ending.take().unwrap());
        input.reach(match (&endings, is_tampered) {
            ([Ok(_), Ok(_)], false) => "connected",
            ([Ok(_), Ok(_)], true) => "connected though tampered with",
            _ => "failed",
        });
        if is_alike && !is_tampered {
            assert_eq!(endings, [Ok(data[1].clone()), Ok(data[0].clone())]);
        }
        sides.iter_mut().for_each(Side::disconnect);
        until("the pools to be whole", || {
            sides.iter_mut().for_each(Side::progress);
            sides.each_ref().map(|side| bench::pools(side.iface())) == when_new
        });
    }
}

fn round([client, server]: &mut [Side; 2], answer: &[u8]) {
    let _ = server.handshake.accept(answer, now() + PATIENCE);
    for side in [&mut *client, server] {
        side.feed(usize::MAX);
        side.poll();
    }
    client.drain(server, usize::MAX);
    server.drain(client, usize::MAX);
}

/// Returns whether it did something that may fail the handshake.
fn step(input: &mut Input<'_>, sides: &mut [Side; 2], answer: &[u8], meddles: u8) -> bool {
    let [side, other] = sides.get_disjoint_mut(input.pick(&[[0, 1], [1, 0]])).unwrap();
    if input.byte() >= meddles {
        match input.below(6) {
            0 => side.feed(input.below(64)),
            1 => side.drain(other, input.below(64)),
            2 => side.drain(other, usize::MAX),
            3 => side.poll(),
            4 => drop(side.handshake.accept(answer, now() + PATIENCE)),
            _ => round(sides, answer),
        }
        return false;
    }
    match input.below(12) {
        0 => side.handshake.hang_up(),
        1 => side.handshake.reject(&"é".repeat(input.below(200))),
        2 => side.handshake.evict(),
        3 => side.handshake.release(),
        4 => side.disconnect(),
        5 => bench::pass(Duration::from_millis(input.byte().into())),
        6 | 7 => side.stream.extend(frame(input)),
        8 => side.stream.extend(other.stream.clone().iter().take(1024)),
        _ => input.damage(&mut side.stream),
    }
    true
}

fn frame(input: &mut Input<'_>) -> Vec<u8> {
    let (step, detail) = (input.below(8) as u8, input.below(8) as u8);
    // The limits of the private data and of the address, and just beyond.
    let lens =
        input.pick(&[[0u16, 0], [0, 0], [5, 0], [256, 0], [256, 512], [257, 512], [256, 513]]);
    let body = vec![input.byte(); (lens[0] + lens[1]).into()];
    [b"RCLK\x01", &[step, detail][..], lens.map(u16::to_le_bytes).as_flattened(), &body].concat()
}
