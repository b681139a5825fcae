//! A bare iface that is connected to a worker, and sends it whatever a scenario spells out.

use rclink::WorkerAddress;
use rclink::transport::{Address, AmId, Endpoint};

use crate::prelude::*;

// The wire format is repeated here so that a change to it does not go unnoticed.
pub const EAGER_ONLY: u8 = 2;
pub const EAGER_FIRST: u8 = 3;
pub const EAGER_MIDDLE: u8 = 4;
pub const RTS: u8 = 9;
pub const ATS: u8 = 10;
pub const RTR: u8 = 11;
pub const DATA: u8 = 12;
pub const ATP: u8 = 16;
pub const PUT: u8 = 17;
pub const GET: u8 = 18;
pub const GET_REPLY: u8 = 19;
pub const ATOMIC: u8 = 20;
pub const ATOMIC_REPLY: u8 = 21;
pub const FLUSH_REPLY: u8 = 22;
pub const CREDIT: u8 = 24;
pub const CANCEL: u8 = 25;
pub const STOP: u8 = 27;
pub const FLUSH: u8 = 30;

/// Each id that has a header, and the length of that.
pub const HEADERS: [(u8, usize); 17] = [
    (EAGER_ONLY, 13),
    (EAGER_FIRST, 29),
    (EAGER_MIDDLE, 8),
    (RTS, 43),
    (ATS, 9),
    (RTR, 40),
    (DATA, 18),
    (ATP, 8),
    (PUT, 14),
    (GET, 38),
    (GET_REPLY, 25),
    (ATOMIC, 40),
    (ATOMIC_REPLY, 17),
    (FLUSH_REPLY, 1),
    (CREDIT, 9),
    (CANCEL, 9),
    (STOP, 8),
];

/// The id that the stranger gives its messages.
pub const SENDER: u64 = 77;

/// Where the iface's address starts in that of a worker with one iface.
const ADDRESS_AT: usize = 27;

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The field that gives the worker access to the stranger's memory.
pub fn remote_buffer(key: rclink::transport::RemoteKey) -> Vec<u8> {
    let packed = key.to_bytes();
    [&[1], &packed[6..10], &packed[14..22]].concat()
}

/// The header of an EAGER_ONLY with [`TAG`].
pub fn tag() -> Vec<u8> {
    [words(&[TAG.0]), vec![0; 5]].concat()
}

/// The header of an EAGER_FIRST of `len` bytes, with which an RTS also begins.
pub fn first(len: u64) -> Vec<u8> {
    [tag(), words(&[len, SENDER])].concat()
}

/// The worker's id in its RTS.
pub fn sender_of(rts: &[u8]) -> Vec<u8> {
    rts[21..29].to_vec()
}

/// The ids in the worker's RTR, with which DATA begins.
pub fn receiver_of(rtr: &[u8]) -> Vec<u8> {
    rtr[8..18].to_vec()
}

pub struct Stranger {
    pub worker: Station,
    /// The worker's handle for the stranger.
    pub peer: Peer,
    pub node: Node,
    pub endpoint: Endpoint,
}

fn join(worker: &mut Station, node: &mut Node) -> (Peer, Endpoint) {
    let (peer, endpoint) = (worker.create_peer().unwrap(), node.create_endpoint().unwrap());
    let packed = worker.address(peer).unwrap().to_bytes();
    let (head, address) = packed.split_at(ADDRESS_AT);
    node.connect(endpoint, &Address::from_bytes(address).unwrap()).unwrap();
    let forged = [head, &node.address(endpoint).unwrap().to_bytes()].concat();
    worker.connect(peer, &WorkerAddress::from_bytes(&forged).unwrap()).unwrap();
    (peer, endpoint)
}

impl Stranger {
    pub fn new(rig: &Rig, config: &Config) -> Self {
        rig.restart();
        let (mut worker, mut node) = (rig.station(config), rig.node(config));
        let (peer, endpoint) = join(&mut worker, &mut node);
        Self { worker, peer, node, endpoint }
    }

    /// Sends a message, unless the worker has cut the connection.
    #[track_caller]
    pub fn say(&mut self, id: u8, parts: &[&[u8]]) {
        let (id, bytes) = (AmId::new(id).unwrap(), parts.concat());
        self.retry(|s| {
            match s.node.am_bcopy(s.endpoint, id, bytes.len(), |room| room.copy_from_slice(&bytes))
            {
                Err(Error::ConnectionLost(_)) => Ok(()),
                sent => sent,
            }
        });
    }

    /// Waits for the worker's next message, which must have this id.
    #[track_caller]
    pub fn hear(&mut self, id: u8) -> Vec<u8> {
        self.until("the worker's message", |s| !s.node.seen.messages.is_empty());
        let message = self.node.seen.messages.remove(0);
        assert_eq!(message.id.get(), id);
        message.payload
    }

    /// Waits for the worker to fail the stranger, and returns why it did.
    #[track_caller]
    pub fn failure(&mut self) -> Error {
        let event = self.until_some("the peer to end", |s| s.worker.next_event());
        let error = self.worker.status(self.peer).unwrap_err();
        assert_eq!(event, Event::PeerEnded(self.peer, error));
        error
    }

    /// Drops the connection, checks that it has left nothing behind, and makes a new one.
    #[track_caller]
    pub fn reconnect(&mut self) {
        let _ = self.worker.abort(self.peer);
        self.node.destroy_and_wait(self.endpoint);
        self.until("the clean-up", |s| {
            s.worker.is_idle() && s.worker.ifaces()[0].snapshot().closing_endpoints == 0
        });
        self.node.seen.messages.clear();
        (self.peer, self.endpoint) = join(&mut self.worker, &mut self.node);
    }
}

impl Drive for Stranger {
    fn poll(&mut self) -> usize {
        self.worker.poll() + self.node.poll()
    }

    fn clock(&self) -> &'static TestClock {
        self.worker.clock()
    }

    fn describe(&self) -> String {
        format!("{}stranger: {}", self.worker.snapshot(), self.node.describe())
    }
}
