//! Embassy's drivers as ports.

use core::task::{Context, Waker};

use embassy_net_driver::{Driver, HardwareAddress, RxToken, TxToken};

use super::Port;
#[cfg(feature = "embassy-net")]
use super::net::{Arbiter, Sender};

/// An `embassy_net_driver::Driver` as a [`Port`]. It must be an Ethernet driver.
#[derive(Debug)]
pub struct Embassy<D> {
    driver: D,
    waker: Waker,
    /// Present once embassy-net has a share of the driver.
    #[cfg(feature = "embassy-net")]
    pub(super) arbiter: Option<Arbiter>,
}

impl<D: Driver> Embassy<D> {
    /// Wraps a driver.
    pub fn new(driver: D) -> Self {
        Self {
            driver,
            waker: Waker::noop().clone(),
            #[cfg(feature = "embassy-net")]
            arbiter: None,
        }
    }

    /// Has the driver wake `waker` once it has the frame, or the room, that a later poll lacks.
    pub fn set_waker(&mut self, waker: &Waker) {
        self.waker.clone_from(waker);
    }

    /// The driver. Some look after their PHY only when they are asked for the link's state.
    pub const fn driver(&mut self) -> &mut D {
        &mut self.driver
    }

    /// Sends a frame if the driver has room, and it is not the other sender's turn.
    #[cfg(feature = "embassy-net")]
    pub(super) fn send(
        &mut self,
        sender: Sender,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let may_send = self.arbiter.as_ref().is_none_or(|arbiter| arbiter.may_send(sender));
        let is_sent = may_send && self.send_if_room(len, fill);
        if let Some(arbiter) = &mut self.arbiter {
            arbiter.record(sender, is_sent, &self.waker);
        }
        is_sent
    }

    #[inline]
    fn send_if_room(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let token = self.driver.transmit(&mut Context::from_waker(&self.waker));
        token.map(|token| token.consume(len, fill)).is_some()
    }
}

impl<D: Driver + Send> Port for Embassy<D> {
    fn max_frame(&self) -> usize {
        match self.driver.hardware_address() {
            HardwareAddress::Ethernet(_) => self.driver.capabilities().max_transmission_unit,
            _ => 0,
        }
    }

    #[cfg(feature = "embassy-net")]
    fn update_address(&mut self, interface: &mut super::Interface) {
        if let Some(arbiter) = &mut self.arbiter {
            arbiter.update_address(interface);
        }
    }

    #[cfg(feature = "embassy-net")]
    fn waits_for_stack(&self) -> bool {
        self.arbiter.is_some()
    }

    /// Only a device with a descriptor can be armed. The runner sleeps on the driver's waker
    /// instead, so this is the number that `poll` ignores.
    #[cfg(feature = "embassy-net")]
    fn descriptor(&self) -> Option<rclink::Descriptor> {
        self.arbiter.as_ref().map(|_| rclink::Descriptor::new(-1))
    }

    #[inline]
    fn transmit(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        #[cfg(feature = "embassy-net")]
        return self.send(Sender::Roce, len, fill);
        #[cfg(not(feature = "embassy-net"))]
        self.send_if_room(len, fill)
    }

    #[inline]
    fn receive(&mut self, take: impl FnOnce(&[u8])) -> bool {
        let tokens = self.driver.receive(&mut Context::from_waker(&self.waker));
        tokens.map(|(token, _)| token.consume(|frame| take(frame))).is_some()
    }

    fn offload(&self) -> crate::Offload {
        use embassy_net_driver::Checksum;
        // The capabilities say what is left to software.
        let software = self.driver.capabilities().checksum.ipv4;
        crate::Offload {
            inserts: matches!(software, Checksum::Rx | Checksum::None),
            verifies: matches!(software, Checksum::Tx | Checksum::None),
        }
    }
}

#[cfg(feature = "smoltcp")]
mod sharing {
    use embassy_net_driver::Checksum;
    use smoltcp::phy::{self, DeviceCapabilities};
    use smoltcp::time::Instant;

    use super::{Context, Driver, Embassy, Port, TxToken};
    use crate::Share;
    use crate::ethernet::smoltcp::Waiting;

    /// A driver's room for one frame.
    #[derive(Debug)]
    pub struct Room<T>(T);

    impl<T: TxToken> phy::TxToken for Room<T> {
        fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
            self.0.consume(len, fill)
        }
    }

    impl<D: Driver> Embassy<D> {
        fn room(&mut self) -> Option<Room<D::TxToken<'_>>> {
            self.driver.transmit(&mut Context::from_waker(&self.waker)).map(Room)
        }
    }

    impl<D: Driver + Send> phy::Device for Share<'_, Embassy<D>> {
        type RxToken<'a>
            = Waiting<'a>
        where
            Self: 'a;
        type TxToken<'a>
            = Room<D::TxToken<'a>>
        where
            Self: 'a;

        fn receive(&mut self, _: Instant) -> Option<(Waiting<'_>, Self::TxToken<'_>)> {
            let (port, backlog) = &mut *self.0;
            if backlog.is_empty() {
                return None;
            }
            let reply = port.room()?;
            Some((Waiting(backlog.pop()?), reply))
        }

        fn transmit(&mut self, _: Instant) -> Option<Self::TxToken<'_>> {
            self.0.0.room()
        }

        fn capabilities(&self) -> DeviceCapabilities {
            let (port, mut ours) = (&self.0.0, DeviceCapabilities::default());
            let theirs = port.driver.capabilities();
            ours.medium = phy::Medium::Ethernet;
            ours.max_transmission_unit = port.max_frame();
            ours.max_burst_size = theirs.max_burst_size;
            // A port that inserts a checksum may need the field left empty.
            let same = |checksum| match checksum {
                Checksum::Both => phy::Checksum::Both,
                Checksum::Rx => phy::Checksum::Rx,
                Checksum::Tx => phy::Checksum::Tx,
                Checksum::None => phy::Checksum::None,
            };
            ours.checksum.ipv4 = same(theirs.checksum.ipv4);
            ours.checksum.udp = same(theirs.checksum.udp);
            ours.checksum.tcp = same(theirs.checksum.tcp);
            ours.checksum.icmpv4 = same(theirs.checksum.icmpv4);
            ours
        }
    }
}
