//! The protocols: their names, their stages, and where their offers come from.

mod model;

use self::model::Model;
pub use self::model::rma_fragment;
use super::envelope::Envelope;
use super::{Offer, Operation, Restrictions, Selector};
use crate::ops::Capabilities;
use crate::{RendezvousScheme, Threshold, WorkerConfig};

const MAX_PROTOCOLS: usize = 64;
const MAX_STAGES: usize = 8;

/// A step of a request. The worker runs a request's stages in turn, and one that is told to try
/// again resumes through the endpoint's pending queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    // These run at the head of the peer's queue, in the order in which requests were made.
    /// Registers the data, if it is not.
    Register,
    /// Exposes the data for the receiver to get.
    Expose,
    EagerCopy,
    EagerZeroCopy,
    /// Announces the message, and says whether the receiver may ask for a put.
    Announce {
        offers_put: bool,
    },
    PutCopy,
    PutZeroCopy,
    GetCopy,
    GetZeroCopy,
    DeviceAtomic,
    /// An atomic made of compare-swaps.
    EmulatedAtomic,
    /// An atomic that the target's CPU performs.
    SoftwareAtomic,
    Flush,
    /// Waits until no other request of the peer is running.
    Quiesce,
    /// Tells the peer that this side has closed.
    Farewell,

    // These are control messages, which pass everything else.
    /// Asks the sender of an announced message for its data.
    Invite,
    /// Tells the sender that its message has been received.
    Acknowledge,
    /// Asks the receiver to forget a message that it has not matched.
    Withdraw,

    // These move matched messages, so no lack of credit holds them up.
    Fetch,
    Deliver,
    /// Tells the receiver that the puts are in place.
    Delivered,
    Stream,

    // These wait, in no queue.
    /// For the request's own zero-copy works and gets.
    AwaitLocal,
    /// For the peer's answer, if one is due.
    AwaitAnswer,
    /// For the rest of a message.
    AwaitData,
    /// For the sender to have put its share of a split message.
    AwaitShare,
}

flags! {
    pub(super) struct Traits: u8 {
        /// A send of these sizes can skip the request, and go straight to the iface.
        const SHORT = 1 << 0;
        /// The payload goes unasked, so the peer must have room for it.
        const EAGER = 1 << 1;
        /// The data must be registered or exposed.
        const REGISTERS = 1 << 2;
    }
}

/// Which setting applies to a protocol.
#[derive(Clone, Copy, Debug)]
enum Family {
    Short,
    Copy,
    ZeroCopy,
    Rendezvous(RendezvousScheme),
}

#[derive(Debug)]
pub(super) struct Protocol {
    pub name: &'static str,
    summary: &'static str,
    operations: &'static [Operation],
    traits: Traits,
    family: Family,
    /// Declines, or says what it can do.
    init: fn(&Model<'_>) -> Option<Offer>,
    stages: &'static [Stage],
}

const SENDS: &[Operation] = &[Operation::Send, Operation::SynchronousSend];

pub(super) static PROTOCOLS: [Protocol; 13] = {
    use Stage::*;
    [
        Protocol {
            name: "eager_short",
            summary: "inline in one message",
            operations: SENDS,
            traits: Traits::SHORT.union(Traits::EAGER),
            family: Family::Short,
            init: |model| model.eager_short(),
            stages: &[EagerCopy, AwaitAnswer],
        },
        Protocol {
            name: "eager_bcopy",
            summary: "copied into messages",
            operations: SENDS,
            traits: Traits::EAGER,
            family: Family::Copy,
            init: |model| model.eager_copy(),
            stages: &[EagerCopy, AwaitAnswer],
        },
        Protocol {
            name: "eager_zcopy",
            summary: "in messages, with no copy at the sender",
            operations: SENDS,
            traits: Traits::EAGER.union(Traits::REGISTERS),
            family: Family::ZeroCopy,
            init: |model| model.eager_zero_copy(),
            stages: &[Register, EagerZeroCopy, AwaitLocal, AwaitAnswer],
        },
        Protocol {
            name: "rndv_get",
            summary: "announced, then read by the receiver",
            operations: SENDS,
            traits: Traits::REGISTERS,
            family: Family::Rendezvous(RendezvousScheme::Get),
            init: |model| model.rendezvous_get(),
            stages: &[Expose, Announce { offers_put: false }, AwaitAnswer],
        },
        Protocol {
            name: "rndv_put",
            summary: "announced, then written by the sender",
            operations: SENDS,
            traits: Traits::REGISTERS,
            family: Family::Rendezvous(RendezvousScheme::Put),
            init: |model| model.rendezvous_put(),
            stages: &[Announce { offers_put: true }, AwaitAnswer],
        },
        Protocol {
            name: "rndv_split",
            summary: "announced, then half written and half read, at once",
            operations: SENDS,
            traits: Traits::REGISTERS,
            family: Family::Rendezvous(RendezvousScheme::Split),
            init: |model| model.rendezvous_split(),
            stages: &[Register, Expose, Announce { offers_put: true }, AwaitAnswer],
        },
        Protocol {
            name: "rndv_am",
            summary: "announced, then copied into messages",
            operations: SENDS,
            traits: Traits::empty(),
            family: Family::Rendezvous(RendezvousScheme::Messages),
            init: |model| model.rendezvous_messages(),
            stages: &[Announce { offers_put: false }, AwaitAnswer],
        },
        Protocol {
            name: "put_short",
            summary: "inline in one write",
            operations: &[Operation::Put],
            traits: Traits::SHORT,
            family: Family::Short,
            init: |model| model.put_short(),
            stages: &[PutCopy],
        },
        Protocol {
            name: "put_bcopy",
            summary: "copied into writes",
            operations: &[Operation::Put],
            traits: Traits::empty(),
            family: Family::Copy,
            init: |model| model.put_copy(),
            stages: &[PutCopy],
        },
        Protocol {
            name: "put_zcopy",
            summary: "written with no copy",
            operations: &[Operation::Put],
            traits: Traits::REGISTERS,
            family: Family::ZeroCopy,
            init: |model| model.put_zero_copy(),
            stages: &[Register, PutZeroCopy, AwaitLocal],
        },
        Protocol {
            name: "get_short",
            summary: "read into a completion",
            operations: &[Operation::Get],
            traits: Traits::empty(),
            family: Family::Short,
            init: |model| model.get_short(),
            stages: &[GetCopy, AwaitLocal],
        },
        Protocol {
            name: "get_bcopy",
            summary: "read into transport buffers, and copied",
            operations: &[Operation::Get],
            traits: Traits::empty(),
            family: Family::Copy,
            init: |model| model.get_copy(),
            stages: &[GetCopy, AwaitLocal],
        },
        Protocol {
            name: "get_zcopy",
            summary: "read with no copy",
            operations: &[Operation::Get],
            traits: Traits::REGISTERS,
            family: Family::ZeroCopy,
            init: |model| model.get_zero_copy(),
            stages: &[Register, GetZeroCopy, AwaitLocal],
        },
    ]
};

const _: () = {
    assert!(PROTOCOLS.len() <= MAX_PROTOCOLS);
    let mut index = 0;
    while index < PROTOCOLS.len() {
        assert!(PROTOCOLS[index].stages.len() <= MAX_STAGES);
        index += 1;
    }
};

/// What the choice depends on, of a peer and of this side's settings.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    /// Those of the peer's endpoint.
    pub capabilities: Capabilities,
    /// The longest message that may go unasked.
    pub eager_limit: u32,
    pub config: &'a WorkerConfig,
}

impl Site<'_> {
    /// The offer of each protocol that makes one, with its place in the registry. Each is made
    /// only when it is asked for.
    pub(super) fn offers(self, selector: Selector) -> impl Iterator<Item = (u8, Offer)> {
        let mut banned = Traits::empty();
        banned.set(Traits::EAGER, selector.restrictions.contains(Restrictions::NO_EAGER));
        banned.set(Traits::REGISTERS, selector.restrictions.contains(Restrictions::NO_REGISTERING));
        (0..).zip(&PROTOCOLS).filter_map(move |(index, protocol)| {
            if !protocol.operations.contains(&selector.operation)
                || protocol.traits.intersects(banned)
            {
                return None;
            }
            let offer = (protocol.init)(&Model::new(&self, selector))?;
            let (threshold, priority) = self.setting(protocol.family);
            let Protocol { name, summary, .. } = *protocol;
            let offer = Offer { name, summary, threshold, priority, ..offer };
            (!offer.ranges.is_empty()).then_some((index, offer))
        })
    }

    pub(super) fn envelope(self, selector: Selector) -> Envelope {
        let mut envelope = Envelope::new();
        for (protocol, offer) in self.offers(selector) {
            let fitted = envelope.add(protocol, &offer, selector.pipelined);
            debug_assert!(fitted, "seven offers of two ranges fit in a table");
        }
        envelope
    }

    fn setting(&self, family: Family) -> (Threshold, u8) {
        let config = self.config;
        match family {
            Family::Short => (Threshold::Auto, 0),
            Family::Copy => (config.bcopy_threshold, 20),
            Family::ZeroCopy => (config.zcopy_threshold, 30),
            Family::Rendezvous(scheme) => {
                let is_wanted =
                    [RendezvousScheme::Auto, scheme].contains(&config.rendezvous_scheme);
                (if is_wanted { config.rendezvous_threshold } else { Threshold::Never }, 60)
            }
        }
    }
}

/// A protocol, ready to run.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub stages: &'static [Stage],
    /// The most bytes to move in one work.
    pub fragment: u32,
    pub is_short: bool,
}

impl Choice {
    #[inline]
    pub(super) fn new(protocol: u8, fragment: u32) -> Option<Self> {
        let Protocol { stages, traits, .. } = *PROTOCOLS.get(usize::from(protocol))?;
        Some(Self { stages, fragment, is_short: traits.contains(Traits::SHORT) })
    }
}
