//! What the ends of the two layers have in common.

use anyhow::Result;
use rclink_host::Iface;

use super::control::Card;
use super::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// One end of a connection, set up for a plan.
pub trait Link: Sized {
    /// An end that has yet to learn of its peer.
    type Unconnected;

    /// Creates the end and the memory that the peer will use, and the card that names them.
    fn open(iface: Iface, plan: &Plan, side: Side) -> Result<(Self::Unconnected, Card)>;

    fn connect(end: Self::Unconnected, peer: &Card) -> Result<Self>;

    /// Settles how the data moves, and returns the name of that layout or protocol.
    fn settle(&mut self) -> Result<String>;
}
