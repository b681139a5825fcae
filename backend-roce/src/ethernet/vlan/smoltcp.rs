//! A VLAN as one of smoltcp's drivers. Each token is a `Vlan` around the driver's own.

use smoltcp::phy::{Device, DeviceCapabilities, PacketMeta, RxToken, TxToken};
use smoltcp::time::Instant;

use super::{Tag, Vlan, fill_tagged, max_untagged, take_untagged};

impl<D: Device> Device for Vlan<D> {
    type RxToken<'a>
        = Vlan<D::RxToken<'a>>
    where
        Self: 'a;
    type TxToken<'a>
        = Vlan<D::TxToken<'a>>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        let (tag, (frame, room)) = (self.tag, self.driver.receive(now)?);
        Some((Vlan { driver: frame, tag }, Vlan { driver: room, tag }))
    }

    fn transmit(&mut self, now: Instant) -> Option<Self::TxToken<'_>> {
        Some(Vlan { tag: self.tag, driver: self.driver.transmit(now)? })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = self.driver.capabilities();
        capabilities.max_transmission_unit = max_untagged(capabilities.max_transmission_unit);
        capabilities
    }
}

impl<T: RxToken> RxToken for Vlan<T> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        self.driver.consume(|frame| take_untagged(frame, self.tag, take))
    }

    fn meta(&self) -> PacketMeta {
        self.driver.meta()
    }
}

impl<T: TxToken> TxToken for Vlan<T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.driver.consume(len + Tag::LEN, |frame| fill_tagged(frame, self.tag, fill))
    }

    fn set_meta(&mut self, meta: PacketMeta) {
        self.driver.set_meta(meta);
    }
}
