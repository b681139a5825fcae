//! Frames, which carry the byte streams of the layer above the worker.
//!
//! ```text
//! sender                              receiver
//!   | FRAME (any bytes) -----------------> |    goes straight to the multiplexer
//!   | <--------------------- FRAME (empty) |    the answer of a worker that has none
//! ```
//!
//! The worker neither matches nor stores a frame. So a frame takes no credit and no request, no
//! receive or event shows it, and messages that the program leaves unreceived cannot hold it up.
//! The [`Multiplexer`] keeps the frames that wait to be sent, and has its own flow control.

use crate::Error;
use crate::memory::concatenate;
use crate::ops::{AmId, Endpoint, EndpointOps, IfaceOps};
use crate::worker::label::Peer;
use crate::worker::peer::{Status, Traffic};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;

pub const FRAME: AmId = AmId::of::<23>();

/// The most frames that one step posts, which is as many as the fragments of a message.
const FRAMES_PER_STEP: usize = 8;

/// Without an allocator no multiplexer can be attached. Saying so keeps the calls out of the flash.
const CAN_MULTIPLEX: bool = cfg!(feature = "alloc");

/// Posts one frame, which is given as its header and its payload.
pub type PostFrame<'a> = &'a mut dyn FnMut([&[u8]; 2]) -> Result<(), Error>;

/// What makes and takes a worker's frames. `rclink_host` has one, for its streams.
///
/// It is called in the middle of `progress`, so it must not panic, block or use the worker.
pub trait Multiplexer: Send {
    /// Takes a frame, and returns whether any now wait to be sent to `source`.
    ///
    /// # Errors
    /// An error ends the peer.
    fn on_frame(&mut self, source: Peer, frame: &[u8]) -> Result<bool, Error>;

    /// Posts the first frame that waits for `peer`, if any does, and returns whether more wait.
    ///
    /// # Errors
    /// The error of `post`, after which the frame still waits.
    fn send_next(&mut self, peer: Peer, post: PostFrame<'_>) -> Result<bool, Error>;

    /// No more frames will come from `peer`, and none can be sent to it.
    fn on_peer_ended(&mut self, peer: Peer, error: Error);
}

#[cfg(feature = "alloc")]
pub type OwnedMultiplexer = alloc::boxed::Box<dyn Multiplexer>;
#[cfg(not(feature = "alloc"))]
pub type OwnedMultiplexer = &'static mut dyn Multiplexer;

/// Whether frames wait for a peer. They take turns with its send queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameTurn {
    #[default]
    NoneWaiting,
    Next,
    AfterQueues,
}

impl FrameTurn {
    pub fn is_waiting(self) -> bool {
        self != Self::NoneWaiting
    }

    /// Notes that one of the send queues has had its turn.
    #[inline]
    pub fn pass(&mut self) {
        if *self == Self::AfterQueues {
            *self = Self::Next;
        }
    }
}

/// Posts a frame, which is given as its header and its payload.
pub fn post(
    iface: &mut impl EndpointOps,
    endpoint: Endpoint,
    traffic: &mut Traffic,
    parts: [&[u8]; 2],
) -> Result<(), Error> {
    let len = parts[0].len() + parts[1].len();
    iface.am_bcopy(endpoint, FRAME, len, |frame| concatenate(frame, &parts))?;
    traffic.count_sent(len);
    Ok(())
}

impl State {
    pub fn multiplexer(&mut self) -> Option<&mut OwnedMultiplexer> {
        self.multiplexer.as_mut().filter(|_| CAN_MULTIPLEX)
    }

    pub(super) fn on_frame(&mut self, source: Peer, frame: &[u8]) -> Result<(), Error> {
        let has_answer = match self.multiplexer() {
            Some(multiplexer) => {
                let has_answer = multiplexer.on_frame(source, frame)?;
                self.peers[source.0.id].traffic.count_received(1, frame.len());
                has_answer
            }
            // An empty frame is such an answer itself.
            None => !frame.is_empty(),
        };
        if has_answer {
            self.schedule_frames(source);
        }
        Ok(())
    }

    /// Has the frames that wait for a peer sent, unless it takes no more operations.
    pub fn schedule_frames(&mut self, peer: Peer) {
        let Some(state) = self.peers.get_mut(peer.0) else { return };
        if state.status == Status::Open && !state.service.frames.is_waiting() {
            state.service.frames = FrameTurn::Next;
            self.schedule(peer.0.id);
        }
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Posts the next few of the frames that wait.
    #[inline(never)]
    pub fn send_frames(&mut self) -> Result<Step, Error> {
        for _ in 0..FRAMES_PER_STEP {
            let (iface, endpoint) = (&mut self.iface, self.lane.endpoint);
            let State { multiplexer, peers, .. } = &mut *self.state;
            let traffic = &mut peers[self.peer.0.id].traffic;
            let has_more = match multiplexer.as_mut().filter(|_| CAN_MULTIPLEX) {
                Some(multiplexer) => multiplexer
                    .send_next(self.peer, &mut |parts| post(iface, endpoint, traffic, parts))?,
                None => self.send_header(FRAME, &()).map(|()| false)?,
            };
            if !has_more {
                self.peer().service.frames = FrameTurn::NoneWaiting;
                break;
            }
            self.peer().service.frames = FrameTurn::AfterQueues;
        }
        Ok(Step::Advanced)
    }
}
