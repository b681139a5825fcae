//! Embassy's drivers as ports.

use core::task::{Context, Waker};

use embassy_net_driver::{Driver, HardwareAddress, RxToken, TxToken};

use super::Port;

/// An `embassy_net_driver::Driver` as a [`Port`]. It must be an Ethernet driver.
#[derive(Debug)]
pub struct Embassy<D> {
    driver: D,
    waker: Waker,
}

impl<D: Driver> Embassy<D> {
    /// Wraps a driver.
    pub fn new(driver: D) -> Self {
        Self { driver, waker: Waker::noop().clone() }
    }

    /// Has the driver wake `waker` once it has the frame, or the room, that a later poll lacks.
    pub fn set_waker(&mut self, waker: &Waker) {
        self.waker.clone_from(waker);
    }

    /// The driver. Some look after their PHY only when they are asked for the link's state.
    pub const fn driver(&mut self) -> &mut D {
        &mut self.driver
    }
}

impl<D: Driver + Send> Port for Embassy<D> {
    fn max_frame(&self) -> usize {
        match self.driver.hardware_address() {
            HardwareAddress::Ethernet(_) => self.driver.capabilities().max_transmission_unit,
            _ => 0,
        }
    }

    #[inline]
    fn transmit(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let token = self.driver.transmit(&mut Context::from_waker(&self.waker));
        token.map(|token| token.consume(len, fill)).is_some()
    }

    #[inline]
    fn receive(&mut self, take: impl FnOnce(&[u8])) -> bool {
        let tokens = self.driver.receive(&mut Context::from_waker(&self.waker));
        tokens.map(|(token, _)| token.consume(|frame| take(frame))).is_some()
    }
}
