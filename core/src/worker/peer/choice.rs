//! Which devices a peer uses, and why it does not use the others.

use core::fmt;

use crate::MAX_DEVICES;
use crate::device::LinkKind;

errors! {
    /// What connecting made of one of a worker's devices.
    pub enum Verdict {
        /// It carries the peer's messages, or is one of its further lanes.
        Used => "is used",
        Slower => "is not needed, since another is at least as fast",
        /// The other side's own `open_auto_worker` or `rclink info` says why.
        NotOnPeer => "is passed over: the peer has no such device",
        OtherHost => "is passed over: the peer is on another host, or in another network namespace",
        OtherUser => "is passed over: the peer is another user's process",
        OtherFabric => "is passed over: the peer's ports are on another fabric, subnet or partition",
        NoAnswer => "is passed over: the peer's port does not answer",
        NoEndpoint => "is passed over: it has failed, or had no memory for an endpoint",
        Forbidden => "is passed over: tcp_fallback is off on one side",
    }
}

impl Verdict {
    /// The code of each in an address is its position, from 1.
    const ALL: [Self; 9] = [
        Self::Used,
        Self::Slower,
        Self::NotOnPeer,
        Self::OtherHost,
        Self::OtherUser,
        Self::OtherFabric,
        Self::NoAnswer,
        Self::NoEndpoint,
        Self::Forbidden,
    ];

    pub(super) fn code(verdict: Option<Self>) -> u8 {
        verdict.map_or(0, |verdict| verdict as u8 + 1)
    }

    /// The outer `None` is for a code that means nothing.
    pub(super) fn from_code(code: u8) -> Option<Option<Self>> {
        usize::from(code)
            .checked_sub(1)
            .map_or(Some(None), |index| Self::ALL.get(index).copied().map(Some))
    }
}

/// The kinds of device that a worker chooses among by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    SharedMemory,
    Rdma,
    Tcp,
}

impl Medium {
    pub const COUNT: usize = 3;

    pub fn of(kind: LinkKind) -> Option<Self> {
        match kind {
            LinkKind::SHARED_MEMORY => Some(Self::SharedMemory),
            LinkKind::TCP => Some(Self::Tcp),
            _ => kind.is_rdma().then_some(Self::Rdma),
        }
    }
}

/// What connecting made of each of a worker's devices, for one peer. It prints as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceChoice {
    pub(in crate::worker) devices: [Option<(&'static str, Verdict)>; MAX_DEVICES],
    pub(in crate::worker) is_fallback: bool,
}

impl DeviceChoice {
    /// The backend and the verdict of each of the worker's [`ifaces`](crate::Worker::ifaces), in order.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, Verdict)> {
        self.devices.into_iter().flatten()
    }

    /// The backend that carries the peer's messages.
    pub fn backend(&self) -> &'static str {
        self.iter()
            .find(|&(_, verdict)| verdict == Verdict::Used)
            .map_or("", |(backend, _)| backend)
    }

    /// Whether the peer is on TCP, though one side or both have an RDMA device.
    pub const fn is_fallback(&self) -> bool {
        self.is_fallback
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().enumerate().try_for_each(|(index, (backend, verdict))| {
            write!(f, "{}{backend} {verdict}", if index == 0 { "" } else { "; " })
        })
    }
}
