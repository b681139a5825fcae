//! What one endpoint must learn of another before they connect.

use zerocopy::little_endian::U32;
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
    /// It answers requests for flow-control grants.
    pub(crate) grants: bool,
}

/// The packed form, before the device's own bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Envelope {
    format: Format,
    /// A reader ignores the bits that it does not know.
    features: u8,
    mtu: u8,
    segment_size: U32,
    qp_number: U32,
    first_psn: U32,
    read_depth: u8,
    link_kind: u8,
    device_len: u8,
}

const FORMAT: Format = Format::new(b'A', 1);
const FEATURE_GRANTS: u8 = 1 << 0;

static_assertions::const_assert_eq!(size_of::<Envelope>(), 19);

impl Address {
    /// The most bytes in a packed address.
    pub const MAX_PACKED_LEN: usize = size_of::<Envelope>() + DeviceAddress::MAX_LEN;

    /// The address of the endpoint's device.
    pub const fn device(&self) -> &DeviceAddress {
        &self.device
    }

    /// Packs the address, to be sent to the peer by any means.
    pub fn to_bytes(&self) -> PackedBytes<{ Self::MAX_PACKED_LEN }> {
        let device = self.device.bytes();
        let envelope = Envelope {
            format: FORMAT,
            features: if self.grants { FEATURE_GRANTS } else { 0 },
            mtu: self.mtu.code(),
            segment_size: self.segment_size.into(),
            qp_number: self.qp.number.get().into(),
            first_psn: self.qp.first_psn.get().into(),
            read_depth: self.read_depth,
            link_kind: self.device.kind().get(),
            device_len: device.len() as u8,
        };
        let mut packed = PackedBytes::new();
        packed.append(envelope.as_bytes());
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
        let (envelope, device) = Envelope::read_from_prefix(bytes).ok()?;
        if device.len() != usize::from(envelope.device_len)
            || envelope.features & !FEATURE_GRANTS != 0
        {
            return None;
        }
        let (number, first_psn) = (envelope.qp_number.get(), envelope.first_psn.get());
        let sound = (number | first_psn) >> 24 == 0 && envelope.segment_size.get() >= 64;
        sound.then_some(Self {
            device: DeviceAddress::from_slice(LinkKind::new(envelope.link_kind), device)?,
            qp: QpIdentity::new(QpNumber::new(number), Psn::new(first_psn)),
            segment_size: envelope.segment_size.get(),
            mtu: Mtu::from_code(envelope.mtu)?,
            read_depth: envelope.read_depth,
            grants: envelope.features & FEATURE_GRANTS != 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKED: [u8; 21] =
        [b'A', 1, 1, 3, 0x40, 0x20, 0, 0, 0x12, 0, 0, 0, 3, 2, 1, 0, 16, 2, 2, 0xaa, 0xbb];

    #[test]
    fn the_packed_form_is_fixed() {
        let address = Address {
            device: DeviceAddress::new(LinkKind::RDMA, [0xaa, 0xbb]),
            qp: QpIdentity::new(QpNumber::new(0x12), Psn::new(0x01_0203)),
            segment_size: 8256,
            mtu: Mtu::Bytes1024,
            read_depth: 16,
            grants: true,
        };
        assert_eq!(address.to_bytes()[..], PACKED);
        assert_eq!(Address::from_bytes(&PACKED), Ok(address));
    }

    #[test]
    fn a_truncated_or_later_address_is_refused() {
        let malformed = Err(Invalid::Malformed.into());
        for len in 0..PACKED.len() {
            assert_eq!(Address::from_bytes(&PACKED[..len]), malformed);
        }
        assert_eq!(Address::from_bytes(&[b'A', 2]), Err(Invalid::UnknownVersion(2).into()));
    }
}
