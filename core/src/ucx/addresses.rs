//! The device, iface and endpoint addresses of `rc_verbs`.

use crate::device::{DeviceAddress, LinkKind, QpNumber, RdmaAddress};
use crate::ops::Address;
use crate::{Error, Invalid, Mtu};

/// An atomic region's id follows, and in later releases part of a key for remote flushes.
const EXTENDED: u8 = 0x01;
const NO_ATOMIC_OFFSET: u8 = 0x02;
/// Queue pairs 0 and 1 manage the fabric.
const FIRST_RC_QP: u32 = 2;

/// The three addresses by which UCT knows an endpoint, which is either ours or the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Addresses {
    pub(super) device: DeviceAddress,
    pub(super) mtu: Mtu,
    /// No flags, and then the QP's number.
    endpoint: [u8; 4],
    /// Its second key works only at shifted addresses.
    pub(super) has_atomic_offset: bool,
}

impl Addresses {
    /// Those of one of our endpoints, to be sent to UCX.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless its device is an InfiniBand or RoCE port.
    pub fn of(address: &Address) -> Result<Self, Error> {
        let mut port = RdmaAddress::unpack(&address.device).map_err(|_| Error::Unsupported)?;
        let [low, middle, high, _] = address.qp.number.get().to_le_bytes();
        port.mtu = address.mtu;
        port.software = None;
        Self::from_bytes(port.pack().bytes(), &[], &[0, low, middle, high])
    }

    /// Unpacks what `uct_iface_get_device_address`, `uct_iface_get_address` and
    /// `uct_ep_get_address` wrote. Each must have exactly the length that `uct_iface_query` gives.
    ///
    /// # Errors
    /// [`Invalid::Malformed`]. The addresses have no version and no checksum, so a corruption that
    /// leaves them well formed shows only later, as an unreachable or a dead peer.
    pub fn from_bytes(device: &[u8], iface: &[u8], endpoint: &[u8]) -> Result<Self, Error> {
        let device = DeviceAddress::from_slice(LinkKind::UCX, device).ok_or(Invalid::Malformed)?;
        let mtu = RdmaAddress::unpack_as(LinkKind::UCX, &device)?.mtu;
        let (&[flags, low, middle, high], extension) =
            endpoint.split_first_chunk().ok_or(Invalid::Malformed)?;
        let has_atomic_offset = match (flags & !NO_ATOMIC_OFFSET, extension) {
            (0, []) => false,
            (EXTENDED, &[id] | &[id, _, _]) => id != 0 && flags & NO_ATOMIC_OFFSET == 0,
            _ => return Err(Invalid::Malformed.into()),
        };
        let addresses = Self { device, mtu, endpoint: [0, low, middle, high], has_atomic_offset };
        let is_sound = iface.is_empty() && addresses.qp_number().get() >= FIRST_RC_QP;
        is_sound.then_some(addresses).ok_or(Invalid::Malformed.into())
    }

    /// The `uct_device_addr_t`.
    pub fn device(&self) -> &[u8] {
        self.device.bytes()
    }

    /// The `uct_iface_addr_t`, which for `rc_verbs` is empty.
    pub const fn iface(&self) -> &[u8] {
        &[]
    }

    /// The `uct_ep_addr_t`, in its shortest form.
    pub const fn endpoint(&self) -> &[u8] {
        &self.endpoint
    }

    pub(super) const fn qp_number(&self) -> QpNumber {
        QpNumber::new(u32::from_le_bytes(self.endpoint) >> 8)
    }
}
