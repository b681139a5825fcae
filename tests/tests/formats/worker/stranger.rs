//! A bare iface that is a worker's peer, and trades layouts with it.

use rclink::transport::{AmId, Endpoint};
use rclink::{
    Buffer, Event, Finished, Label, Peer, RendezvousScheme, Request, Returned, Tag, Threshold,
    WorkerAddress,
};
use rclink_loopback::Feature;

use crate::prelude::*;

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
pub const DISCONNECT: u8 = 26;
pub const STOP: u8 = 27;
pub const ABORT: u8 = 28;
pub const HELLO: u8 = 29;
pub const FLUSH: u8 = 30;
pub const FRAME: u8 = 23;

pub const TAG: Tag = Tag(0x0102_0304_0506_0708);
/// The tag header of a plain message with that tag: the tag, no data and no flags.
pub const T: &str = "0807060504030201 00000000 00";
/// The id of a request or a message of the stranger's.
pub const OURS: &str = "a1a2a3a4a5a6a7a8";
/// An id of the worker's, which the stranger only hands back.
pub const THEIRS: &str = "????????????????";

/// 2 atomics, 32 messages and 128 cells.
pub const CREDITS: &str = "02 2000 80000000";

/// One of the things that a tag header can say.
pub struct Kind {
    pub label: Label,
    pub header: &'static str,
    data: Option<u32>,
    is_active: bool,
}

/// The flags are 1 for a message with data, and 2 for an active message.
pub fn kinds() -> [Kind; 4] {
    const DATA: u32 = 0x1112_1314;
    let active = Label::active(TAG);
    [
        (TAG.into(), T, None, false),
        (TAG.with_data(DATA), "0807060504030201 14131211 01", Some(DATA), false),
        (active, "0807060504030201 00000000 02", None, true),
        (active.with_data(DATA), "0807060504030201 14131211 03", Some(DATA), true),
    ]
    .map(|(label, header, data, is_active)| Kind { label, header, data, is_active })
}

pub struct Stranger {
    pub worker: Station,
    pub peer: Peer,
    pub node: Node,
    pub endpoint: Endpoint,
}

impl Stranger {
    /// The peer of a worker that sends every message eagerly, if it may.
    pub fn eager() -> Self {
        Self::granting(CREDITS)
    }

    /// The same, with these credits: atomics, messages and cells.
    pub fn granting(credits: &str) -> Self {
        Self::on(&loopback_rig(), credits, |config| {
            config.worker.bcopy_threshold = Threshold::From(0)
        })
    }

    /// The peer of a worker whose device only sends.
    pub fn without_rma() -> Self {
        Self::on(&loopback_rig().without_rma(), CREDITS, |_| {})
    }

    /// The peer of a worker that sends inline whatever it can.
    pub fn short() -> Self {
        Self::on(&loopback_rig(), CREDITS, |config| {
            config.worker.bcopy_threshold = Threshold::Never
        })
    }

    /// The peer of a worker that sends every message by rendezvous.
    pub fn rendezvous(scheme: RendezvousScheme) -> Self {
        Self::on(&loopback_rig(), CREDITS, |config| {
            config.worker.rendezvous_threshold = Threshold::From(0);
            config.worker.rendezvous_scheme = scheme;
        })
    }

    pub fn on(rig: &Rig, credits: &str, adjust: impl FnOnce(&mut Config)) -> Self {
        let config = worker_config(adjust);
        // So that atomics for the CPU go as messages.
        let mut worker = rig.station_on(&config, |device| device.without(Feature::Atomics));
        let mut node = rig.node(&config);
        let (peer, endpoint) = (worker.create_peer().unwrap(), node.create_endpoint().unwrap());
        let theirs = worker.address(peer).unwrap().to_bytes();
        node.connect(endpoint, &Address::from_bytes(&theirs[27..]).unwrap()).unwrap();
        // Its segments have 64 bytes, so a message has at most 63.
        let ours = node.address(endpoint).unwrap().to_bytes();
        let len = ours.len();
        let ours = format!("{} 40000000 {}", hex(&ours[..4]), hex(&ours[8..]));
        let route = format!("00 {len:02x} 00000000 d4300000 00 00 {ours}");
        let ours = bytes(&format!("'W' 06 01 {credits} 04 07 000000 {route}"));
        worker.connect(peer, &WorkerAddress::from_bytes(&ours).unwrap()).unwrap();
        Self { worker, peer, node, endpoint }
    }

    /// Sends a message, with `free` in the free bytes of its layout.
    #[track_caller]
    pub fn say(&mut self, id: u8, layout: &str, free: &[u8]) {
        let (id, bytes) = (AmId::new(id).unwrap(), fill(layout, free));
        self.retry(|s| {
            s.node.am_bcopy(s.endpoint, id, bytes.len(), |to| to.copy_from_slice(&bytes))
        });
    }

    /// Checks the worker's next message, and returns its free bytes.
    #[track_caller]
    pub fn hear(&mut self, id: u8, layout: &str) -> Vec<u8> {
        self.until("the worker's message", |s| !s.node.seen.messages.is_empty());
        let message = self.node.seen.messages.remove(0);
        assert_eq!(message.id.get(), id, "{}", hex(&message.payload));
        fit(&message.payload, layout)
    }

    #[track_caller]
    pub fn hear_nothing(&mut self) {
        self.settle();
        assert_eq!(self.node.seen.messages, []);
    }

    #[track_caller]
    pub fn finish<R: Returned>(&mut self, request: Request<R>) -> Finished<R> {
        self.until_some("the worker's request", |s| s.worker.take(request).unwrap())
    }

    /// Checks that a message of this kind has arrived, and starts to receive it.
    #[track_caller]
    pub fn receive(&mut self, kind: &Kind, len: usize) -> Request<Buffer> {
        let claimed = match self.worker.next_event() {
            Some(Event::ActiveMessage(claimed)) if kind.is_active => claimed,
            None if !kind.is_active => self.worker.claim(TAG).unwrap(),
            event => panic!("{event:?}"),
        };
        assert_eq!(claimed.envelope.data, kind.data);
        self.worker.ask(claimed, len)
    }

    /// Checks that a receive ends with all of `message`, under [`TAG`].
    #[track_caller]
    pub fn received(&mut self, receive: Request<Buffer>, message: &[u8]) {
        let received = self.finish(receive);
        let envelope = received.envelope.unwrap();
        assert_eq!((received.status, envelope.tag, envelope.len), (Ok(()), TAG, message.len()));
        assert_eq!(received.data[..], *message);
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
