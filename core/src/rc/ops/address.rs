//! What one endpoint must learn of another before they connect.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::PackedBytes;
use crate::device::{DeviceAddress, LinkKind, Psn, QpIdentity, QpNumber};
use crate::format::Format;
use crate::{Error, Invalid, Mtu};

/// An endpoint's address, with the limits that its peer must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "uct_ep_addr_t")]
pub struct Address {
    pub(crate) device: DeviceAddress,
    pub(crate) qp: QpIdentity,
    pub(crate) segment_size: u32,
    pub(crate) mtu: Mtu,
    pub(crate) read_depth: u8,
    /// The reads and atomics that it is sure to serve at once. Only for UCX can that be fewer.
    pub(crate) served_reads: u8,
    /// It answers requests for flow-control grants.
    pub(crate) grants: bool,
    /// The receive buffers of its QP, if it has its own.
    pub(crate) receive_depth: Option<u16>,
}

/// The packed form, before the device's own bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    format: Format,
    features: u8,
    mtu: u8,
    segment_size: U32,
    qp_number: U32,
    first_psn: U32,
    read_depth: u8,
    /// Zero if the buffers are shared.
    receive_depth: U16,
    link_kind: u8,
    device_len: u8,
}

const FORMAT: Format = Format::new(b'A', 3);
const FEATURE_GRANTS: u8 = 1 << 0;

static_assertions::const_assert_eq!(size_of::<Header>(), 21);

impl Address {
    /// The most bytes in a packed address.
    pub const MAX_PACKED_LEN: usize = size_of::<Header>() + DeviceAddress::MAX_LEN;

    /// The address of the endpoint's device.
    pub const fn device(&self) -> &DeviceAddress {
        &self.device
    }

    /// Packs the address, to be sent to the peer by any means.
    pub fn to_bytes(&self) -> PackedBytes<{ Self::MAX_PACKED_LEN }> {
        let device = self.device.bytes();
        let header = Header {
            format: FORMAT,
            features: if self.grants { FEATURE_GRANTS } else { 0 },
            mtu: self.mtu.code(),
            segment_size: self.segment_size.into(),
            qp_number: self.qp.number.get().into(),
            first_psn: self.qp.first_psn.get().into(),
            read_depth: self.read_depth,
            receive_depth: self.receive_depth.unwrap_or(0).into(),
            link_kind: self.device.kind().get(),
            device_len: device.len() as u8,
        };
        let mut packed = PackedBytes::new();
        packed.append(header.as_bytes());
        packed.append(device);
        packed
    }

    /// Unpacks what [`to_bytes`](Self::to_bytes) made.
    ///
    /// # Errors
    /// [`Invalid::Malformed`] or [`Invalid::UnknownVersion`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        FORMAT.check(bytes)?;
        Ok(Self::parse(bytes).ok_or(Invalid::Malformed)?)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, device) = Header::read_from_prefix(bytes).ok()?;
        if device.len() != usize::from(header.device_len) || header.features & !FEATURE_GRANTS != 0
        {
            return None;
        }
        let (number, first_psn) = (header.qp_number.get(), header.first_psn.get());
        let sound = (number | first_psn) >> 24 == 0 && header.segment_size.get() >= 64;
        sound.then_some(Self {
            device: DeviceAddress::from_slice(LinkKind::new(header.link_kind), device)?,
            qp: QpIdentity::new(QpNumber::new(number), Psn::new(first_psn)),
            segment_size: header.segment_size.get(),
            mtu: Mtu::from_code(header.mtu)?,
            read_depth: header.read_depth,
            served_reads: header.read_depth,
            grants: header.features & FEATURE_GRANTS != 0,
            receive_depth: Some(header.receive_depth.get()).filter(|&depth| depth > 0),
        })
    }
}
