//! What the ends of the two layers have in common.

use anyhow::{Result, bail};
use rclink::prelude::*;
use rclink::transport::Endpoint;
use rclink::{Config, Peer};
use rclink_host::connection::{Connecting, Connection, Error};
use rclink_host::{Iface, Worker};

use super::control::{Card, Control};
use super::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// One end of a connection, set up for a plan.
pub trait Link: Sized {
    /// Creates the memory that the peer will use, and the card that names it.
    fn open(joined: Joined, plan: &Plan, side: Side) -> Result<(Self, Card)>;

    /// Settles how the data moves, and returns the name of that layout or protocol.
    fn settle(&mut self, peer: &Card) -> Result<String>;
}

/// The layer on which a plan runs, before it has a peer.
pub enum Layer {
    Transport(Box<Iface>),
    Worker(Box<Worker>),
}

/// The same, connected.
pub enum Joined {
    Transport(Box<Iface>, Endpoint),
    Worker(Box<Worker>, Peer),
}

/// What a handshake gives.
pub struct Made {
    pub joined: Joined,
    /// The other side's private data.
    pub data: Vec<u8>,
    pub control: Control,
}

pub enum Polled {
    Pending(Layer),
    Made(Made),
    Failed(Layer, Error),
}

impl Layer {
    /// `iface` was opened with `config`.
    pub fn new(iface: Iface, config: &Config, plan: &Plan) -> Result<Self> {
        plan.check(iface.capabilities())?;
        if !plan.test.uses_worker() {
            return Ok(Self::Transport(iface.into()));
        }
        let mut config = config.clone();
        if let Some(protocol) = plan.protocol {
            protocol.force(&mut config.worker);
        }
        Ok(Self::Worker(crate::settings::allocator().worker_on([iface], &config)?.into()))
    }

    /// Connects two of this process.
    pub fn join(self, other: Self) -> Result<[Joined; 2]> {
        match (self, other) {
            (Self::Transport(mut a), Self::Transport(mut b)) => {
                let (on_a, on_b) = rclink_host::connect_ifaces(&mut *a, &mut *b)?;
                Ok([Joined::Transport(a, on_a), Joined::Transport(b, on_b)])
            }
            (Self::Worker(mut a), Self::Worker(mut b)) => {
                let (on_a, on_b) = rclink_host::connect_workers(&mut *a, &mut *b)?;
                Ok([Joined::Worker(a, on_a), Joined::Worker(b, on_b)])
            }
            _ => bail!("the two ends run on different layers"),
        }
    }

    pub fn poll(self, connecting: &mut Connecting) -> Result<Polled> {
        match self {
            Self::Transport(mut iface) => match connecting.poll(&mut *iface) {
                Ok(None) => Ok(Polled::Pending(Self::Transport(iface))),
                Ok(Some(made)) => joined(Joined::Transport(iface, made.handle()), made),
                Err(error) => Ok(Polled::Failed(Self::Transport(iface), error)),
            },
            Self::Worker(mut worker) => match connecting.poll(&mut *worker) {
                Ok(None) => Ok(Polled::Pending(Self::Worker(worker))),
                Ok(Some(made)) => joined(Joined::Worker(worker, made.handle()), made),
                Err(error) => Ok(Polled::Failed(Self::Worker(worker), error)),
            },
        }
    }
}

fn joined(joined: Joined, connection: Connection<impl Copy>) -> Result<Polled> {
    let data = connection.data().to_vec();
    Ok(Polled::Made(Made { joined, data, control: Control::new(connection.into_stream()?)? }))
}
