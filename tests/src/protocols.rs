//! The prelude of the scenarios that run on workers.

pub use std::time::Duration;

pub use rclink::prelude::*;
use rclink::proto::{Operation, Selector};
pub use rclink::{
    Buffer, Config, Error, Event, Fault, Filter, Finished, Invalid, Label, Peer, Request, Resource,
    Tag, Threshold,
};
use rclink::{RendezvousScheme, WorkerConfig};
pub use rclink_loopback::{Feature, Odds};

pub use crate::*;

/// The tag of a message whose tag does not matter.
pub const TAG: Tag = Tag(0xfeed_0000_0000_0007);
/// A size that takes several segments, and may go unasked.
pub const SEVERAL: usize = 2500;
/// A size that is too long to go unasked.
pub const LARGE: usize = 20_000;

/// [`worker_config`], unadjusted.
pub fn defaults() -> Config {
    worker_config(|_| {})
}

/// A way to send a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Protocol {
    Short,
    Copy,
    ZeroCopy,
    Get,
    Put,
    Split,
    Messages,
}

impl Protocol {
    /// Every one.
    pub const ALL: [Self; 7] = [
        Self::Short,
        Self::Copy,
        Self::ZeroCopy,
        Self::Get,
        Self::Put,
        Self::Split,
        Self::Messages,
    ];
    /// Those that announce a message first.
    pub const RENDEZVOUS: [Self; 4] = [Self::Get, Self::Put, Self::Split, Self::Messages];

    /// What [`protocol_for`] calls it.
    pub fn name(self) -> &'static str {
        [
            "eager_short",
            "eager_bcopy",
            "eager_zcopy",
            "rndv_get",
            "rndv_put",
            "rndv_split",
            "rndv_am",
        ][self as usize]
    }

    /// Whether it sends unasked.
    pub fn is_eager(self) -> bool {
        !Self::RENDEZVOUS.contains(&self)
    }

    /// Has it serve every size that it can. The first three also choose how to put and get.
    pub fn force(self, config: &mut WorkerConfig) {
        let when = |is_wanted| if is_wanted { Threshold::From(0) } else { Threshold::Never };
        config.bcopy_threshold = when(self == Self::Copy);
        config.zcopy_threshold = when(self == Self::ZeroCopy);
        config.rendezvous_threshold = when(!self.is_eager());
        config.rendezvous_scheme = match self {
            Self::Get => RendezvousScheme::Get,
            Self::Put => RendezvousScheme::Put,
            Self::Split => RendezvousScheme::Split,
            _ => RendezvousScheme::Messages,
        };
    }

    /// The settings that force it.
    pub fn config(self) -> Config {
        worker_config(|config| self.force(&mut config.worker))
    }

    /// A size that it serves, in several pieces if it can.
    pub fn typical_len(self) -> usize {
        if self == Self::Short { 24 } else { SEVERAL }
    }

    /// Two workers on which it is forced.
    pub fn duo(self, rig: &Rig) -> Duo {
        println!("{self:?}");
        let p = rig.duo(&self.config());
        assert_eq!(protocol_for(&p, Operation::Send, self.typical_len()), self.name());
        p
    }
}

/// The protocol by which `a` would perform `operation` on a slice of `len` bytes.
pub fn protocol_for(p: &Duo, operation: Operation, len: usize) -> &'static str {
    let explanation = p.a.explain(p.ab, Selector::new(operation)).unwrap();
    let mut ranges = explanation.ranges();
    let range =
        ranges.find(|range| (range.min..=range.max.unwrap_or(u64::MAX)).contains(&(len as u64)));
    range.expect("no protocol serves the size").protocol
}

/// The largest size of each of the ranges in which one protocol serves `operation`.
pub fn crossings(p: &Duo, operation: Operation) -> Vec<usize> {
    let explanation = p.a.explain(p.ab, Selector::new(operation)).unwrap();
    explanation.ranges().filter_map(|range| Some(range.max? as usize)).collect()
}

/// Checks that a receive got all of `bytes`, and nothing else.
#[track_caller]
pub fn assert_received(received: Finished<Buffer>, bytes: &[u8]) {
    assert_eq!(received.status, Ok(()), "receiving {} bytes", bytes.len());
    assert_eq!(received.envelope.unwrap().len, bytes.len());
    let (message, rest) = received.data.split_at(bytes.len());
    assert!(message == bytes, "{} bytes arrived changed", bytes.len());
    assert!(rest.iter().all(|&byte| byte == 0), "more than {} bytes were written", bytes.len());
}

/// Sends `len` bytes from `a` to a receive that is posted before they arrive, or after.
#[track_caller]
pub fn transfer(p: &mut Duo, label: impl Into<Label>, len: usize, is_expected: bool) {
    let bytes = pattern(len as u64, len);
    let early = is_expected.then(|| p.b.ask(TAG, len));
    let send = p.a.offer(p.ab, label, &bytes);
    let receive = early.unwrap_or_else(|| {
        p.until("the message", |p| p.b.probe(TAG).is_some());
        p.b.ask(TAG, len)
    });
    assert_received(p.on_b(receive), &bytes);
    assert_eq!(p.on_a(send).status, Ok(()));
}

/// Checks that messages still get through, and that nothing is left over.
#[track_caller]
pub fn assert_works(p: &mut Duo) {
    transfer(p, TAG, 8, true);
    transfer(p, Label::synchronous(TAG), SEVERAL, false);
    p.until_idle();
}

/// Waits until `b` hears of an active message, and returns it.
#[track_caller]
pub fn next_active(p: &mut Duo) -> rclink::Claimed {
    match p.until_some("an event", |p| p.b.next_event()) {
        Event::ActiveMessage(message) => message,
        other => panic!("{other:?} is no active message"),
    }
}

/// Numbers that depend only on a seed.
#[derive(Debug)]
pub struct Dice(u64);

impl Dice {
    /// The start of the sequence for `seed`.
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// A number less than `limit`.
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.0 >> 33) % limit
    }

    /// One of `choices`.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }
}
