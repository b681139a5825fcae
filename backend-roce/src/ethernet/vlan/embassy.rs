//! A VLAN as one of Embassy's drivers. Each token is a `Vlan` around the driver's own.

use core::task::Context;

use embassy_net_driver::{Capabilities, Driver, HardwareAddress, LinkState, RxToken, TxToken};

use super::{Tag, Vlan, fill_tagged, max_untagged, split_tag};
use crate::wire::ADDRESSES;

impl<D: Driver> Driver for Vlan<D> {
    type RxToken<'a>
        = Vlan<D::RxToken<'a>>
    where
        Self: 'a;
    type TxToken<'a>
        = Vlan<D::TxToken<'a>>
    where
        Self: 'a;

    fn receive(&mut self, cx: &mut Context<'_>) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        let (tag, (frame, room)) = (self.tag, self.driver.receive(cx)?);
        Some((Vlan { driver: frame, tag }, Vlan { driver: room, tag }))
    }

    fn transmit(&mut self, cx: &mut Context<'_>) -> Option<Self::TxToken<'_>> {
        Some(Vlan { tag: self.tag, driver: self.driver.transmit(cx)? })
    }

    fn link_state(&mut self, cx: &mut Context<'_>) -> LinkState {
        self.driver.link_state(cx)
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.driver.capabilities();
        capabilities.max_transmission_unit = max_untagged(capabilities.max_transmission_unit);
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        self.driver.hardware_address()
    }
}

/// Removes the tag of a frame of VLAN `id`. Embassy lends a frame mutably, so that takes no copy.
fn untag(frame: &mut [u8], id: u16) -> Option<&mut [u8]> {
    let (&addresses, _, rest) = split_tag(frame).filter(|&(_, theirs, _)| theirs == id)?;
    let start = frame.len().checked_sub(ADDRESSES + rest.len())?;
    let untagged = frame.get_mut(start..)?;
    *untagged.first_chunk_mut()? = addresses;
    Some(untagged)
}

impl<T: RxToken> RxToken for Vlan<T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, take: F) -> R {
        self.driver.consume(|frame| take(untag(frame, self.tag.id()).unwrap_or_default()))
    }
}

impl<T: TxToken> TxToken for Vlan<T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.driver.consume(len + Tag::LEN, |frame| fill_tagged(frame, self.tag, fill))
    }
}
