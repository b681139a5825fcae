//! The protocols that `--protocol` can force, and the settings that force each.

use std::fmt::{self, Display, Formatter};

use clap::ValueEnum;
use rclink::Threshold::{From, Never};
use rclink::{RendezvousScheme, WorkerConfig};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    EagerShort,
    EagerBcopy,
    EagerZcopy,
    RndvGet,
    RndvPut,
    RndvSplit,
    RndvAm,
    PutShort,
    PutBcopy,
    PutZcopy,
    GetShort,
    GetBcopy,
    GetZcopy,
}

impl Protocol {
    /// Has this protocol serve every size that it can.
    pub fn force(self, config: &mut WorkerConfig) {
        config.bcopy_threshold = Never;
        config.zcopy_threshold = Never;
        config.rendezvous_threshold = Never;
        let mut rendezvous = |scheme| {
            config.rendezvous_threshold = From(0);
            config.rendezvous_scheme = scheme;
        };
        match self {
            Self::EagerShort | Self::PutShort | Self::GetShort => {}
            Self::EagerBcopy | Self::PutBcopy | Self::GetBcopy => config.bcopy_threshold = From(0),
            Self::EagerZcopy | Self::PutZcopy | Self::GetZcopy => config.zcopy_threshold = From(0),
            Self::RndvGet => rendezvous(RendezvousScheme::Get),
            Self::RndvPut => rendezvous(RendezvousScheme::Put),
            Self::RndvSplit => rendezvous(RendezvousScheme::Split),
            Self::RndvAm => rendezvous(RendezvousScheme::Messages),
        }
    }
}

impl Display for Protocol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
