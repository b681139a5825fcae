//! smoltcp's drivers as ports, and a shared port as one of its drivers.

use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;

use super::{Offload, Port, Share};

/// A `smoltcp::phy::Device` as a [`Port`]. Its medium must be Ethernet.
///
/// To run smoltcp on the same driver, give the link a [backlog](crate::Interface::backlog), and
/// after each `progress` pass [`Ethernet::share`](crate::Ethernet::share) to `Interface::poll`.
#[derive(Debug)]
pub struct Smoltcp<D> {
    driver: D,
    /// The time that smoltcp last gave, which is what the driver is told.
    now: Instant,
}

impl<D: Device> Smoltcp<D> {
    /// Wraps a driver.
    pub const fn new(driver: D) -> Self {
        Self { driver, now: Instant::ZERO }
    }

    /// The driver.
    pub const fn driver(&mut self) -> &mut D {
        &mut self.driver
    }
}

impl<D: Device + Send> Port for Smoltcp<D> {
    fn max_frame(&self) -> usize {
        let capabilities = self.driver.capabilities();
        if capabilities.medium == Medium::Ethernet { capabilities.max_transmission_unit } else { 0 }
    }

    #[inline]
    fn transmit(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.driver.transmit(self.now).map(|token| token.consume(len, fill)).is_some()
    }

    #[inline]
    fn receive(&mut self, take: impl FnOnce(&[u8])) -> bool {
        self.driver.receive(self.now).map(|(token, _)| token.consume(take)).is_some()
    }

    fn offload(&self) -> Offload {
        // The capabilities say what is left to software.
        let software = self.driver.capabilities().checksum.ipv4;
        Offload { inserts: !software.tx(), verifies: !software.rx() }
    }
}

/// A frame of the backlog.
#[derive(Debug)]
pub struct Waiting<'a>(pub(super) &'a [u8]);

impl RxToken for Waiting<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl<D: Device> Device for Share<'_, Smoltcp<D>> {
    type RxToken<'a>
        = Waiting<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = D::TxToken<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Waiting<'_>, D::TxToken<'_>)> {
        let (port, backlog) = &mut *self.0;
        port.now = now;
        if backlog.is_empty() {
            return None;
        }
        let reply = port.driver.transmit(now)?;
        Some((Waiting(backlog.pop()?), reply))
    }

    fn transmit(&mut self, now: Instant) -> Option<D::TxToken<'_>> {
        self.0.0.driver.transmit(now)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.0.0.driver.capabilities()
    }
}
