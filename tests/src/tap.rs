//! A scenario's own end of a worker's TCP connection.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use rclink::{Config, Finished, Peer, Request, Returned};

use crate::backend::tcp::{SocketBuffers, Streams};
use crate::{Drive, Duo, Rig, Station, TestClock};

/// A rig on TCP, whose connections a scenario can take over.
#[derive(Debug)]
pub struct TapRig {
    /// It opens workers as on any backend.
    pub rig: Rig,
    streams: Streams,
}

impl TapRig {
    /// A rig whose sockets have these buffers.
    pub fn new(buffers: SocketBuffers) -> Self {
        let streams = Streams::new(buffers);
        Self { rig: Rig::new(streams.clone()), streams }
    }

    fn intercept(&self) -> TcpStream {
        let socket = self.streams.intercept();
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        socket
    }

    /// A worker whose peer is a bare socket, which it takes for a worker with the same settings.
    pub fn tap(&self, config: &Config) -> Tap {
        let (mut worker, mut model) = (self.rig.station(config), self.rig.station(config));
        let (peer, back) = (worker.create_peer().unwrap(), model.create_peer().unwrap());
        worker.connect(peer, &model.address(back).unwrap()).unwrap();
        Tap { worker, peer, socket: self.intercept() }
    }

    /// Two workers whose bytes pass through the scenario's hands.
    pub fn relay(&self, config: &Config) -> Relay {
        let (mut a, mut b) = (self.rig.station(config), self.rig.station(config));
        let (ab, ba) = (a.create_peer().unwrap(), b.create_peer().unwrap());
        a.connect(ab, &b.address(ba).unwrap()).unwrap();
        let to_a = self.intercept();
        b.connect(ba, &a.address(ab).unwrap()).unwrap();
        let sockets = [to_a, self.intercept()];
        let duo = Duo { a, b, ab, ba };
        Relay { duo, sockets, allowances: [usize::MAX; 2], cuts: vec![usize::MAX], turns: 0 }
    }
}

/// The bytes that a call on a non-blocking socket has moved.
#[track_caller]
fn moved(result: std::io::Result<usize>) -> usize {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        result => result.unwrap(),
    }
}

/// A worker, and the far end of the socket of one of its peers.
#[derive(Debug)]
pub struct Tap {
    /// The worker.
    pub worker: Station,
    /// Its handle for whoever holds the socket.
    pub peer: Peer,
    /// It does not block.
    pub socket: TcpStream,
}

impl Tap {
    /// Writes all of `bytes` to the worker.
    #[track_caller]
    pub fn write(&mut self, mut bytes: &[u8]) {
        self.until("room in the socket", |tap| {
            bytes = &bytes[moved(tap.socket.write(bytes))..];
            bytes.is_empty()
        });
    }

    /// Waits for the next `len` bytes that the worker writes.
    #[track_caller]
    pub fn read(&mut self, len: usize) -> Vec<u8> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        self.until("the worker's bytes", |tap| {
            filled += moved(tap.socket.read(&mut bytes[filled..]));
            filled == len
        });
        bytes
    }
}

impl Drive for Tap {
    fn poll(&mut self) -> usize {
        self.worker.poll()
    }

    fn clock(&self) -> &'static TestClock {
        self.worker.clock()
    }

    fn describe(&self) -> String {
        self.worker.describe()
    }
}

/// Two workers, between which each round of progress passes one run of bytes each way.
#[derive(Debug)]
pub struct Relay {
    /// The workers. Driving only these passes nothing on.
    pub duo: Duo,
    /// The far ends of `a`'s socket and of `b`'s.
    sockets: [TcpStream; 2],
    /// How many more of `a`'s bytes, and of `b`'s, may pass.
    pub allowances: [usize; 2],
    /// The most bytes in each run, in turn.
    pub cuts: Vec<usize>,
    turns: usize,
}

impl Relay {
    /// Passes one run each way, and gives the number of its bytes.
    fn pass_on(&mut self) -> usize {
        let mut room = [0; 1 << 15];
        let cut = self.cuts[self.turns % self.cuts.len()].min(room.len());
        let mut passed = 0;
        for (side, allowance) in self.allowances.iter_mut().enumerate() {
            let (mut from, mut to) = (&self.sockets[side], &self.sockets[1 - side]);
            let waiting = moved(from.peek(&mut room[..cut.min(*allowance)]));
            let len = moved(to.write(&room[..waiting]));
            from.read_exact(&mut room[..len]).unwrap();
            *allowance -= len;
            passed += len;
        }
        self.turns += usize::from(passed > 0);
        passed
    }

    /// Lets all bytes pass again.
    pub fn open(&mut self) {
        self.allowances = [usize::MAX; 2];
    }

    /// Waits for one of `a`'s requests, and takes it.
    #[track_caller]
    pub fn on_a<T: Returned>(&mut self, request: Request<T>) -> Finished<T> {
        self.until_some("a's request", |relay| relay.duo.a.take(request).unwrap())
    }

    /// Waits for one of `b`'s requests, and takes it.
    #[track_caller]
    pub fn on_b<T: Returned>(&mut self, request: Request<T>) -> Finished<T> {
        self.until_some("b's request", |relay| relay.duo.b.take(request).unwrap())
    }

    /// Passes on just `len` more bytes of one side, 0 for `a` or 1 for `b`, and has them handled.
    #[track_caller]
    pub fn pass_only(&mut self, side: usize, len: usize) {
        self.allowances[side] = len;
        self.until("the bytes to pass", |relay| relay.allowances[side] == 0);
        self.settle();
    }
}

impl Drive for Relay {
    fn poll(&mut self) -> usize {
        self.pass_on() + self.duo.poll()
    }

    fn clock(&self) -> &'static TestClock {
        self.duo.clock()
    }

    fn describe(&self) -> String {
        format!("allowances: {:?}\n{}", self.allowances, self.duo.describe())
    }
}
