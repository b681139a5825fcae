//! Two Ethernet controllers on one cable, as drivers for Embassy and for smoltcp.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Waker};

use embassy_net_driver::{Capabilities, Driver, HardwareAddress, LinkState, RxToken, TxToken};
use smoltcp::phy;
use smoltcp::time::Instant;

/// Like a real driver, it keeps one waker for each event, and only from a poll that found nothing.
#[derive(Default)]
pub struct Controller {
    incoming: VecDeque<Vec<u8>>,
    outgoing: VecDeque<Vec<u8>>,
    /// The frames that it can hold for sending.
    capacity: usize,
    /// All that it has put on the cable.
    pub sent: Vec<Vec<u8>>,
    on_frame: Option<Waker>,
    on_room: Option<Waker>,
}

#[derive(Clone)]
pub struct Plug {
    pub mac: [u8; 6],
    controller: Arc<Mutex<Controller>>,
}

impl Plug {
    pub fn new(host: u8) -> Self {
        let controller = Controller { capacity: 64, ..Controller::default() };
        Self { mac: [2, 0, 0, 0, 0, host], controller: Arc::new(Mutex::new(controller)) }
    }

    pub fn controller(&self) -> MutexGuard<'_, Controller> {
        self.controller.lock().unwrap()
    }

    pub fn set_capacity(&self, frames: usize) {
        let mut controller = self.controller();
        controller.capacity = frames;
        controller.on_room.take().into_iter().for_each(Waker::wake);
    }

    /// Carries all that it holds to `other`, and returns whether there was anything.
    pub fn carry_to(&self, other: &Self) -> bool {
        let (mut from, mut to) = (self.controller(), other.controller());
        let frames = Vec::from(std::mem::take(&mut from.outgoing));
        if frames.is_empty() {
            return false;
        }
        from.sent.extend_from_slice(&frames);
        to.incoming.extend(frames);
        from.on_room.take().into_iter().chain(to.on_frame.take()).for_each(Waker::wake);
        true
    }

    fn room(&self, waker: &Waker) -> Option<Self> {
        let mut controller = self.controller();
        let has_room = controller.outgoing.len() < controller.capacity;
        if !has_room {
            controller.on_room = Some(waker.clone());
        }
        has_room.then(|| self.clone())
    }

    /// Unlike most drivers it needs no room for a reply, so frames arrive while it cannot send.
    fn frame(&self, waker: &Waker) -> Option<(Frame, Self)> {
        let mut controller = self.controller();
        let frame = controller.incoming.pop_front();
        if frame.is_none() {
            controller.on_frame = Some(waker.clone());
        }
        Some((Frame(frame?), self.clone()))
    }
}

pub struct Frame(Vec<u8>);

impl Driver for Plug {
    type RxToken<'a> = Frame;
    type TxToken<'a> = Self;

    fn receive(&mut self, context: &mut Context<'_>) -> Option<(Frame, Self)> {
        self.frame(context.waker())
    }

    fn transmit(&mut self, context: &mut Context<'_>) -> Option<Self> {
        self.room(context.waker())
    }

    fn link_state(&mut self, _: &mut Context<'_>) -> LinkState {
        LinkState::Up
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet(self.mac)
    }
}

impl RxToken for Frame {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, take: F) -> R {
        take(&mut self.0)
    }
}

impl TxToken for Plug {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let mut frame = vec![0; len];
        let result = fill(&mut frame);
        self.controller().outgoing.push_back(frame);
        result
    }
}

impl phy::Device for Plug {
    type RxToken<'a> = Frame;
    type TxToken<'a> = Self;

    fn receive(&mut self, _: Instant) -> Option<(Frame, Self)> {
        self.frame(Waker::noop())
    }

    fn transmit(&mut self, _: Instant) -> Option<Self> {
        self.room(Waker::noop())
    }

    fn capabilities(&self) -> phy::DeviceCapabilities {
        let mut capabilities = phy::DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(&self.0)
    }
}

impl phy::TxToken for Plug {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        TxToken::consume(self, len, fill)
    }
}
