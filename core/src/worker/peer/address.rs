//! What workers exchange in order to connect, and to reach each other's memory.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Medium, Verdict};
use crate::collections::Slot;
use crate::device::{DeviceKey, MemoryKeys};
use crate::format::Format;
use crate::memory::RemoteKey;
use crate::ops::{Address, PackedBytes};
use crate::worker::budget::{Credits, PeerLimits};
use crate::{Access, AtomicMode, Error, IS_MICROCONTROLLER, Invalid, MAX_DEVICES, Protocols};

/// One way to reach a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(in crate::worker) struct Route {
    /// Which of the worker's ifaces it is on.
    pub iface: u8,
    pub latency_ns: u32,
    pub bandwidth_mb_s: u32,
    pub numa_distance: u8,
    /// Its device is a NIC that reads and writes, so it can be one of several lanes.
    pub is_rail: bool,
    pub address: Address,
}

impl Route {
    pub fn medium(&self) -> Option<Medium> {
        Medium::of(self.address.device().kind())
    }
}

/// What a worker's [`Peer`](crate::Peer) must learn of the other side before they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "ucp_address_t")]
pub struct WorkerAddress {
    pub(in crate::worker) limits: PeerLimits,
    pub(in crate::worker) protocols: Protocols,
    pub(in crate::worker) max_lanes: u8,
    /// For each [`Medium`], why its side does not use that for this peer, as far as it knows.
    pub(in crate::worker) verdicts: [Option<Verdict>; Medium::COUNT],
    pub(in crate::worker) routes: [Option<Route>; MAX_DEVICES],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    /// Its version is also that of the workers' messages.
    format: Format,
    routes: u8,
    atomics: u8,
    messages: U16,
    cells: U32,
    max_lanes: u8,
    protocols: u8,
    verdicts: [u8; Medium::COUNT],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RouteHead {
    iface: u8,
    address_len: u8,
    latency_ns: U32,
    bandwidth_mb_s: U32,
    numa_distance: u8,
    is_rail: u8,
}

const ADDRESS_FORMAT: Format = Format::new(b'W', 6);
const KEY_FORMAT: Format = Format::new(b'R', 1);

static_assertions::const_assert!(
    size_of::<Head>() + MAX_DEVICES * (size_of::<RouteHead>() + Address::MAX_PACKED_LEN)
        <= WorkerAddress::MAX_PACKED_LEN
);
static_assertions::const_assert!(
    size_of::<Format>() + size_of::<u8>() + MAX_DEVICES * RemoteKey::PACKED_LEN
        <= RegionKey::MAX_PACKED_LEN
);

impl WorkerAddress {
    /// The most bytes in a packed address.
    pub const MAX_PACKED_LEN: usize = 512;

    /// What its worker answers. The other side chooses among those.
    pub const fn protocols(&self) -> Protocols {
        self.protocols
    }

    /// Packs the address, to be sent to the other side by any means.
    pub fn to_bytes(&self) -> PackedBytes<{ Self::MAX_PACKED_LEN }> {
        let PeerLimits { window, atomics } = self.limits;
        let (routes, messages) = (self.routes().count() as u8, (window.messages as u16).into());
        let (cells, max_lanes) = (window.cells.into(), self.max_lanes);
        let (protocols, verdicts) = (self.protocols.bits(), self.verdicts.map(Verdict::code));
        let head = Head {
            format: ADDRESS_FORMAT,
            routes,
            atomics,
            messages,
            cells,
            max_lanes,
            protocols,
            verdicts,
        };
        let mut bytes = PackedBytes::new();
        bytes.append(head.as_bytes());
        for route in self.routes() {
            let address = route.address.to_bytes();
            let head = RouteHead {
                iface: route.iface,
                address_len: address.len() as u8,
                latency_ns: route.latency_ns.into(),
                bandwidth_mb_s: route.bandwidth_mb_s.into(),
                numa_distance: route.numa_distance,
                is_rail: route.is_rail.into(),
            };
            bytes.append(head.as_bytes());
            bytes.append(&address);
        }
        bytes
    }

    /// Unpacks what [`to_bytes`](Self::to_bytes) made.
    ///
    /// # Errors
    /// [`Invalid::Malformed`] or [`Invalid::UnknownVersion`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        ADDRESS_FORMAT.check(bytes)?;
        let (head, mut rest) = Head::read_from_prefix(bytes).map_err(|_| Invalid::Malformed)?;
        let mut routes = [None; MAX_DEVICES];
        for route in routes.get_mut(..head.routes.into()).ok_or(Invalid::Malformed)? {
            let (head, tail) = RouteHead::read_from_prefix(rest).map_err(|_| Invalid::Malformed)?;
            let address;
            (address, rest) =
                tail.split_at_checked(head.address_len.into()).ok_or(Invalid::Malformed)?;
            if head.is_rail > 1 {
                return Err(Invalid::Malformed.into());
            }
            *route = Some(Route {
                iface: head.iface,
                latency_ns: head.latency_ns.get(),
                bandwidth_mb_s: head.bandwidth_mb_s.get(),
                numa_distance: head.numa_distance,
                is_rail: head.is_rail != 0,
                address: Address::from_bytes(address)?,
            });
        }
        let window = Credits { messages: head.messages.get().into(), cells: head.cells.get() };
        let Head { atomics, max_lanes, .. } = head;
        if !rest.is_empty()
            || [head.routes, atomics, max_lanes].contains(&0)
            || window.messages == 0
        {
            return Err(Invalid::Malformed.into());
        }
        let mut verdicts = [None; Medium::COUNT];
        for (verdict, code) in
            verdicts.iter_mut().zip(head.verdicts).filter(|_| !IS_MICROCONTROLLER)
        {
            *verdict = Verdict::from_code(code).ok_or(Invalid::Malformed)?;
        }
        let protocols = Protocols::from_bits(head.protocols).ok_or(Invalid::Malformed)?;
        Ok(Self { limits: PeerLimits { window, atomics }, protocols, max_lanes, verdicts, routes })
    }

    pub(in crate::worker) fn routes(&self) -> impl Iterator<Item = &Route> + Clone {
        self.routes.iter().flatten()
    }
}

/// The right to use a region that a worker has exposed, through any of its ifaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "ucp_rkey_h")]
pub struct RegionKey {
    /// For the owner's first iface.
    pub(in crate::worker) first: RemoteKey,
    pub(in crate::worker) others: [Option<OtherKeys>; MAX_DEVICES - 1],
}

/// What a region's key for another iface does not share with the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(in crate::worker) struct OtherKeys {
    rkey: DeviceKey,
    strict_rkey: DeviceKey,
    registration: Slot,
    /// Its address less the first's, which wraps. As bytes, it needs no padding.
    distance: [u8; 8],
}

impl RegionKey {
    /// The most bytes in a packed key.
    pub const MAX_PACKED_LEN: usize = 192;

    /// The key that has these for its owner's ifaces. All are for the same number of bytes.
    pub(in crate::worker) fn new(first: RemoteKey, others: &[RemoteKey]) -> Self {
        let other = |key: &RemoteKey| OtherKeys {
            rkey: key.target(false).key,
            strict_rkey: key.target(true).key,
            registration: key.registration(),
            distance: key
                .target(false)
                .address
                .wrapping_sub(first.target(false).address)
                .to_ne_bytes(),
        };
        Self { first, others: core::array::from_fn(|index| others.get(index).map(other)) }
    }

    /// The size of the region in bytes.
    pub const fn len(&self) -> u64 {
        self.first.len()
    }

    /// Whether that is zero, which it never is for a region that was exposed.
    pub const fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    /// What the key allows.
    pub const fn access(&self) -> Access {
        self.first.access()
    }

    /// Who performs atomic operations on the region.
    pub const fn atomic_mode(&self) -> AtomicMode {
        self.first.atomic_mode()
    }

    /// Packs the key, to be sent to a peer by any means.
    #[doc(alias = "ucp_rkey_pack")]
    pub fn to_bytes(&self) -> PackedBytes<{ Self::MAX_PACKED_LEN }> {
        let keys = (0..MAX_DEVICES as u8).map_while(|iface| self.through(iface).ok());
        let mut bytes = PackedBytes::new();
        bytes.append(KEY_FORMAT.as_bytes());
        bytes.append(&[keys.clone().count() as u8]);
        keys.for_each(|key| bytes.append(&key.to_bytes()));
        bytes
    }

    /// Unpacks what [`to_bytes`](Self::to_bytes) made.
    ///
    /// # Errors
    /// [`Invalid::Malformed`] or [`Invalid::UnknownVersion`].
    #[doc(alias = "ucp_ep_rkey_unpack")]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        KEY_FORMAT.check(bytes)?;
        let [_, _, count, keys @ ..] = bytes else { return Err(Invalid::Malformed.into()) };
        let (keys, rest) = keys.as_chunks::<{ RemoteKey::PACKED_LEN }>();
        let is_whole = keys.len() == usize::from(*count) && rest.is_empty();
        let keys = Some(keys).filter(|keys| is_whole && keys.len() <= MAX_DEVICES);
        let (first, rest) = keys.and_then(<[_]>::split_first).ok_or(Invalid::Malformed)?;
        let first = RemoteKey::from_bytes(first)?;
        let mut others = [first; MAX_DEVICES - 1];
        for (other, bytes) in others.iter_mut().zip(rest) {
            *other = RemoteKey::from_bytes(bytes)?;
            if other.len() != first.len() {
                return Err(Invalid::Malformed.into());
            }
        }
        Ok(Self::new(first, others.get(..rest.len()).unwrap_or_default()))
    }

    /// The key to the place `offset` bytes into the region, if that is within it.
    pub(in crate::worker) fn at(&self, offset: u64) -> Result<Self, Invalid> {
        let key = Self { first: self.first.at(offset), others: self.others };
        (offset <= self.len()).then_some(key).ok_or(Invalid::OutOfBounds)
    }

    /// The key for the owner's iface of this index.
    #[inline]
    pub(in crate::worker) fn through(&self, iface: u8) -> Result<RemoteKey, Invalid> {
        let Some(other) = usize::from(iface).checked_sub(1) else { return Ok(self.first) };
        let other = self.others.get(other).copied().flatten().ok_or(Invalid::AccessDenied)?;
        let mut keys = MemoryKeys::new(other.rkey, other.rkey);
        keys.strict = other.strict_rkey;
        let address =
            self.first.target(false).address.wrapping_add(u64::from_ne_bytes(other.distance));
        Ok(RemoteKey::new(
            address,
            self.len(),
            keys,
            self.access(),
            self.atomic_mode(),
            other.registration,
        ))
    }
}
