//! The controller as an interrupt-driven Embassy driver.
//!
//! An interrupt is enabled only when a poll has found nothing. The handler disables them all and
//! wakes the task, whose next poll enables those that it still needs.

use core::task::Context;

use embassy_net_driver::{Capabilities, Driver, HardwareAddress, LinkState, RxToken, TxToken};
use embassy_sync::waitqueue::AtomicWaker;

use super::registers::{PhyRegister, Register};
use super::{COMMANDS_LEN, Frame, Incoming, Lan9118, MAX_FRAME, Outgoing};
use crate::interrupts::Interrupt;

/// The interrupt causes that the data sheet calls RSFL, TDFA and PHY_INT.
const FRAME_WAITS: u32 = 1 << 3;
const ROOM_IS_FREE: u32 = 1 << 9;
const PHY_HAS_NEWS: u32 = 1 << 18;

static WAKER: AtomicWaker = AtomicWaker::new();

impl Lan9118 {
    /// The controller's handler, for [`bind_interrupts`](crate::bind_interrupts).
    pub fn on_interrupt() {
        Register::InterruptEnable.write(0);
        WAKER.wake();
    }

    /// Returns whether `is_ready` holds. If it does not, `cause` will wake the task.
    fn poll(&self, context: &Context<'_>, cause: u32, is_ready: fn(&Self) -> bool) -> bool {
        if is_ready(self) {
            return true;
        }
        Register::InterruptStatus.write(cause);
        wake_on(context, cause);
        // It may have become ready just before its old status was cleared.
        is_ready(self)
    }
}

fn wake_on(context: &Context<'_>, cause: u32) {
    WAKER.register(context.waker());
    cortex_m::interrupt::free(|_| {
        Register::InterruptEnable.write(Register::InterruptEnable.read() | cause);
    });
}

fn set_up_interrupts() {
    const ENABLED_ACTIVE_HIGH_PUSH_PULL: u32 = 1 << 8 | 1 << 4 | 1 << 0;
    const LINK_DOWN_OR_NEGOTIATED: u32 = 1 << 4 | 1 << 6;
    const ROOM_IN_BLOCKS: u32 = (COMMANDS_LEN + size_of::<Frame>()).div_ceil(64) as u32;
    // The level for received frames stays at zero, so that one is enough.
    Register::InterruptLevels.write(ROOM_IN_BLOCKS << 24);
    PhyRegister::InterruptMask.write(LINK_DOWN_OR_NEGOTIATED);
    Register::InterruptConfig.write(ENABLED_ACTIVE_HIGH_PUSH_PULL);
    Interrupt::Ethernet.enable();
}

fn read_link() -> bool {
    const LINK_IS_UP: u32 = 1 << 2;
    // Reading the source clears the PHY's interrupt. The first status may be a failure that is over.
    PhyRegister::InterruptSource.read();
    PhyRegister::Status.read();
    PhyRegister::Status.read() & LINK_IS_UP != 0
}

impl Driver for Lan9118 {
    type RxToken<'a> = Incoming<'a>;
    type TxToken<'a> = Outgoing<'a>;

    fn receive(&mut self, context: &mut Context<'_>) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        let is_ready = self.poll(context, FRAME_WAITS, Self::has_frame)
            && self.poll(context, ROOM_IS_FREE, Self::has_room);
        is_ready.then_some((Incoming(self.incoming), Outgoing(self.outgoing)))
    }

    fn transmit(&mut self, context: &mut Context<'_>) -> Option<Outgoing<'_>> {
        self.poll(context, ROOM_IS_FREE, Self::has_room).then_some(Outgoing(self.outgoing))
    }

    /// The first call sets up all the controller's interrupts, which a polled one does without.
    fn link_state(&mut self, context: &mut Context<'_>) -> LinkState {
        if self.is_link_up.is_none() {
            set_up_interrupts();
        }
        if self.is_link_up.is_none() || Register::InterruptStatus.read() & PHY_HAS_NEWS != 0 {
            self.is_link_up = Some(read_link());
        }
        wake_on(context, PHY_HAS_NEWS);
        if self.is_link_up == Some(true) { LinkState::Up } else { LinkState::Down }
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet(self.mac)
    }
}

impl RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, take: F) -> R {
        take(self.read())
    }
}

impl TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.send(len, fill)
    }
}
