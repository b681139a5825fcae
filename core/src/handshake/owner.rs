//! What a handshake connects: a worker's peer, or an iface's endpoint.

use core::any::Any;

use super::ConnectError;
use super::frame::MAX_ADDRESS;
use crate::device::{DeviceOps, Resolution};
use crate::ops::{Address, Endpoint, EndpointOps, IfaceOps};
use crate::rc::RcIface;
use crate::{
    DeviceChoice, Error, Invalid, Peer, SetupError, SetupErrorKind, Worker, WorkerAddress,
};

const RESOLVING: SetupError = SetupError::new(
    SetupErrorKind::TryAgain,
    "finding the peer's link-layer address",
    "it has not answered yet",
);

/// The layer at which two sides connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Kind {
    /// [`Worker`]s.
    Worker = 1,
    /// [`RcIface`]s.
    Transport,
}

/// A [`Worker`] or an [`RcIface`]: the owner of the end that a handshake creates and connects.
pub trait Connectable: Ends<Self::Handle> {
    /// [`Peer`] or [`Endpoint`].
    type Handle: Copy + core::fmt::Debug;

    /// Offers an end a socket, or the promise of one, for a device that
    /// [runs over sockets](crate::device::SocketOps::offer). Returns whether one wants it.
    fn offer_socket(&mut self, end: Self::Handle, socket: &mut dyn Any) -> bool;

    /// The devices of a connected end, if there was a choice.
    fn choice(&self, _end: Self::Handle) -> Option<DeviceChoice> {
        None
    }
}

impl<I: IfaceOps> Connectable for Worker<I> {
    type Handle = Peer;

    fn offer_socket(&mut self, peer: Peer, socket: &mut dyn Any) -> bool {
        self.offer_to_devices(peer, socket)
    }

    fn choice(&self, peer: Peer) -> Option<DeviceChoice> {
        self.devices(peer).ok()
    }
}

impl<D: DeviceOps> Connectable for RcIface<D> {
    type Handle = Endpoint;

    fn offer_socket(&mut self, endpoint: Endpoint, socket: &mut dyn Any) -> bool {
        self.attach_socket(endpoint, socket)
    }
}

/// The handle of either kind of owner.
#[derive(Clone, Copy, Debug)]
pub enum End {
    Peer(Peer),
    /// One that was there before the handshake, and stays if that fails.
    LazyPeer(Peer),
    Endpoint(Endpoint),
}

type Packed = heapless::Vec<u8, MAX_ADDRESS>;

/// No other crate can name this, which seals [`Connectable`].
pub trait Ends<H> {
    const KIND: Kind;

    fn create_end(&mut self) -> Result<End, SetupError>;

    /// Makes an end that the handshake did not create ready to be connected.
    fn open_end(&mut self, _end: H) -> Result<(), SetupError> {
        Ok(())
    }

    /// Fails for an end of the other kind of owner.
    fn handle_of(end: End) -> Result<H, ConnectError>;

    fn pack_end(&self, end: H) -> Result<Packed, ConnectError>;

    fn connect_end(&mut self, end: H, remote: &[u8]) -> Result<(), ConnectError>;

    fn end_status(&self, end: H) -> Result<(), Error>;

    /// The program is about to get it.
    fn hand_over_end(&mut self, _end: H) {}

    /// Does nothing if the program has removed it already.
    fn remove_end(&mut self, end: H);
}

impl<I: IfaceOps> Ends<Peer> for Worker<I> {
    const KIND: Kind = Kind::Worker;

    fn create_end(&mut self) -> Result<End, SetupError> {
        self.create_withheld_peer().map(End::Peer)
    }

    fn open_end(&mut self, peer: Peer) -> Result<(), SetupError> {
        self.open_lazy_peer(peer)
    }

    fn handle_of(end: End) -> Result<Peer, ConnectError> {
        if let End::Peer(peer) | End::LazyPeer(peer) = end {
            Ok(peer)
        } else {
            Err(ConnectError::WrongKind)
        }
    }

    fn pack_end(&self, peer: Peer) -> Result<Packed, ConnectError> {
        Ok(self.address(peer).map_err(lost)?.to_bytes().iter().copied().collect())
    }

    fn connect_end(&mut self, peer: Peer, remote: &[u8]) -> Result<(), ConnectError> {
        let remote = WorkerAddress::from_bytes(remote).map_err(unreadable)?;
        if self.is_resolving(peer, &remote) {
            return Err(RESOLVING.into());
        }
        Ok(self.connect(peer, &remote)?)
    }

    fn end_status(&self, peer: Peer) -> Result<(), Error> {
        if self.awaits_connection_to_close(peer) { Ok(()) } else { self.status(peer) }
    }

    fn hand_over_end(&mut self, peer: Peer) {
        self.hand_over(peer);
    }

    fn remove_end(&mut self, peer: Peer) {
        let _ = self.abort(peer);
    }
}

impl<D: DeviceOps> Ends<Endpoint> for RcIface<D> {
    const KIND: Kind = Kind::Transport;

    fn create_end(&mut self) -> Result<End, SetupError> {
        self.create_endpoint().map(End::Endpoint)
    }

    fn handle_of(end: End) -> Result<Endpoint, ConnectError> {
        if let End::Endpoint(endpoint) = end { Ok(endpoint) } else { Err(ConnectError::WrongKind) }
    }

    fn pack_end(&self, endpoint: Endpoint) -> Result<Packed, ConnectError> {
        Ok(self.address(endpoint).map_err(lost)?.to_bytes().iter().copied().collect())
    }

    fn connect_end(&mut self, endpoint: Endpoint, remote: &[u8]) -> Result<(), ConnectError> {
        let remote = Address::from_bytes(remote).map_err(unreadable)?;
        if self.resolve(remote.device()) == Resolution::Pending {
            return Err(RESOLVING.into());
        }
        Ok(self.connect(endpoint, &remote)?)
    }

    fn end_status(&self, endpoint: Endpoint) -> Result<(), Error> {
        self.status(endpoint)
    }

    fn remove_end(&mut self, endpoint: Endpoint) {
        let _ = self.pending_purge(endpoint, drop).and_then(|()| self.destroy_endpoint(endpoint));
    }
}

impl From<SetupError> for ConnectError {
    fn from(error: SetupError) -> Self {
        match error.kind() {
            SetupErrorKind::Unreachable => Self::Unreachable,
            _ => Self::Setup(error),
        }
    }
}

/// This side's end has failed, or the program has removed it.
pub const fn lost(_: Error) -> ConnectError {
    ConnectError::Disconnected
}

fn unreadable(error: Error) -> ConnectError {
    match error {
        Error::Invalid(Invalid::UnknownVersion(version)) => ConnectError::UnknownVersion(version),
        _ => ConnectError::Malformed,
    }
}
