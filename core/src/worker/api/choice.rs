//! Recording why connecting passed each device over, and telling the program.

use crate::ops::IfaceOps;
use crate::worker::peer::routing::{self, Pair};
use crate::worker::peer::{DeviceChoice, Medium, Verdict};
use crate::worker::{Peer, Worker, WorkerAddress};
use crate::{Error, IS_MICROCONTROLLER, Invalid};

/// What connecting has found of the pairs of routes of two addresses.
pub(super) struct Findings<'a> {
    pub own: &'a WorkerAddress,
    pub remote: &'a WorkerAddress,
    /// The bits of the pairs whose devices reach each other, and of those that did not then refuse.
    pub reaching: u64,
    pub usable: u64,
    pub lanes: &'a [Pair<'a>],
}

impl Findings<'_> {
    fn judge(&self, iface: u8, medium: Option<Medium>) -> Verdict {
        let pairs = routing::pairs(self.own, self.remote).filter(|pair| pair.near.iface == iface);
        let is_among = |bits: u64| pairs.clone().any(|pair| pair.bit & bits != 0);
        let is_offered = pairs.clone().any(|pair| pair.far.medium() == medium);
        let is_local = medium == Some(Medium::SharedMemory);
        match medium.and_then(|medium| self.remote.verdicts[medium as usize]) {
            _ if self.lanes.iter().any(|lane| lane.near.iface == iface) => Verdict::Used,
            _ if self.own.routes().all(|route| route.iface != iface) => Verdict::NoEndpoint,
            _ if is_among(self.usable) => Verdict::Slower,
            _ if is_among(self.reaching) && is_local => Verdict::OtherUser,
            _ if is_among(self.reaching) => Verdict::NoAnswer,
            _ if medium == Some(Medium::Tcp) && forbids_tcp(self.own, self.remote) => {
                Verdict::Forbidden
            }
            _ if is_offered && is_local => Verdict::OtherHost,
            _ if is_offered => Verdict::OtherFabric,
            // The peer has connected first, and left the route out of its address.
            Some(verdict) => verdict,
            None => Verdict::NotOnPeer,
        }
    }
}

pub(super) fn forbids_tcp(own: &WorkerAddress, remote: &WorkerAddress) -> bool {
    [own, remote].iter().any(|side| side.verdicts[Medium::Tcp as usize] == Some(Verdict::Forbidden))
}

/// # Devices
impl<I: IfaceOps> Worker<I> {
    /// The devices that a peer uses, and why each of the others was passed over.
    ///
    /// # Errors
    /// [`Invalid::NotConnected`] before the peer is connected, and [`Error::Unsupported`] on a
    /// microcontroller, which keeps no reasons.
    pub fn devices(&self, peer: Peer) -> Result<DeviceChoice, Error> {
        if IS_MICROCONTROLLER {
            return Err(Error::Unsupported);
        }
        let connection = self.state.peer(peer)?.connection.as_ref().ok_or(Invalid::NotConnected)?;
        let devices = core::array::from_fn(|index| {
            Some((self.ifaces.get(index)?.capabilities().backend, connection.verdicts[index]?))
        });
        Ok(DeviceChoice { devices, is_fallback: connection.is_fallback })
    }

    fn medium_of(&self, iface: usize) -> Option<Medium> {
        Medium::of(self.ifaces.get(iface)?.device_address().kind())
    }

    /// Records the verdicts on a peer that has just been connected.
    pub(super) fn record_choice(&mut self, peer: Peer, findings: &Findings<'_>) {
        let count = self.ifaces.len();
        let verdicts = core::array::from_fn(|index| {
            (index < count).then(|| findings.judge(index as u8, self.medium_of(index)))
        });
        let Findings { remote, lanes, .. } = findings;
        let has_rdma = (0..count).any(|index| self.medium_of(index) == Some(Medium::Rdma))
            || remote.routes().any(|route| route.medium() == Some(Medium::Rdma))
            || remote.verdicts[Medium::Rdma as usize].is_some();
        let is_tcp = lanes.iter().any(Pair::is_tcp);
        if let Some(connection) = &mut self.state.peers[peer.0.id].connection {
            connection.verdicts = verdicts;
            connection.is_fallback = is_tcp && has_rdma;
        }
    }

    /// What a peer's address says of each [`Medium`] that this side does not use for it.
    pub(super) fn verdicts_by_medium(&self, peer: Peer) -> [Option<Verdict>; Medium::COUNT] {
        let mut verdicts = [None; Medium::COUNT];
        let connection = self.state.peers[peer.0.id].connection.as_ref();
        for (index, verdict) in connection.iter().flat_map(|it| it.verdicts).enumerate() {
            if let Some(medium) = self.medium_of(index).filter(|_| verdict != Some(Verdict::Used)) {
                verdicts[medium as usize] = verdict;
            }
        }
        let has_other = (0..self.ifaces.len()).any(|it| self.medium_of(it) != Some(Medium::Tcp));
        if has_other && !self.state.config.tcp_fallback {
            verdicts[Medium::Tcp as usize] = Some(Verdict::Forbidden);
        }
        verdicts
    }
}
