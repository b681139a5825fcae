//! The driver that embassy-net is given.
//!
//! The real one is inside the worker, whose lock a token cannot keep. So the stack builds each frame
//! in a buffer of its own, where it stays until the real driver takes it. The stack gets no token
//! meanwhile, which is the back-pressure that it expects.

use core::cell::RefCell;
use core::task::Context;

use embassy_net_driver::{Capabilities, Driver, HardwareAddress, LinkState, RxToken, TxToken};
use heapless::vec::VecView;
use rclink::task::{Lock, SharedWorker};

use super::{Iface, Sender, link, with_share};
use crate::{Ethernet, Share};

/// The stack's way to the port inside a worker.
pub struct StackPort<'d, D: Driver + Send, L> {
    pub worker: &'d SharedWorker<Iface<D>, L>,
    /// The frame that waits to be sent, or nothing.
    pub outgoing: &'d RefCell<VecView<u8>>,
}

impl<D: Driver + Send, L> Clone for StackPort<'_, D, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Driver + Send, L> Copy for StackPort<'_, D, L> {}

impl<D: Driver + Send, L: Lock> StackPort<'_, D, L> {
    /// Offers the driver the frame that waits, and returns whether the buffer is free. If it is not,
    /// the driver or the arbiter will wake the runner.
    pub fn flush(self) -> bool {
        let mut frame = self.outgoing.borrow_mut();
        if !frame.is_empty() {
            with_share(self.worker, &mut |share| {
                let fill = |room: &mut [u8]| room.copy_from_slice(&frame);
                if share.port().send(Sender::Stack, frame.len(), fill) {
                    frame.clear();
                }
            });
        }
        frame.is_empty()
    }

    fn has_frame(self) -> bool {
        let mut has_frame = false;
        with_share(self.worker, &mut |share| has_frame = !share.0.1.is_empty());
        has_frame
    }
}

pub struct StackDriver<'d, D: Driver + Send, L> {
    pub port: StackPort<'d, D, L>,
    pub mac: [u8; 6],
    pub capabilities: Capabilities,
}

/// The stack is polled only by the runner, whose waker the real driver has already.
impl<D: Driver + Send, L: Lock> Driver for StackDriver<'_, D, L> {
    type RxToken<'a>
        = StackPort<'a, D, L>
    where
        Self: 'a;
    type TxToken<'a>
        = StackPort<'a, D, L>
    where
        Self: 'a;

    fn receive(
        &mut self,
        runner: &mut Context<'_>,
    ) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        let is_ready = self.port.flush() && self.port.has_frame();
        is_ready.then(|| {
            // RoCE stopped receiving at this frame, and can go on once it has been taken.
            runner.waker().wake_by_ref();
            (self.port, self.port)
        })
    }

    fn transmit(&mut self, _: &mut Context<'_>) -> Option<Self::TxToken<'_>> {
        self.port.flush().then_some(self.port)
    }

    fn link_state(&mut self, runner: &mut Context<'_>) -> LinkState {
        let mut state = LinkState::Down;
        with_share(self.port.worker, &mut |share| state = share.port().driver().link_state(runner));
        state
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet(self.mac)
    }
}

impl<D: Driver + Send, L: Lock> RxToken for StackPort<'_, D, L> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, take: F) -> R {
        self.worker.inspect(|worker| {
            let mut share = link(worker).and_then(Ethernet::share);
            take(share.as_mut().and_then(Share::next_frame).unwrap_or_default())
        })
    }
}

impl<D: Driver + Send, L> TxToken for StackPort<'_, D, L> {
    /// A reply is built while the worker's lock is held, so the frame cannot be sent from here.
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let mut frame = self.outgoing.borrow_mut();
        // The stack keeps within its MTU, which is at most the buffer's capacity.
        _ = frame.resize(len, 0);
        fill(&mut frame)
    }
}
