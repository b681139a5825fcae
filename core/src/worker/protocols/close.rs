//! Closing a connection gracefully.
//!
//! ```text
//! closer                                  peer
//!   |      its other requests finish        |
//!   | the transport's flush ==============> |    so all the data has arrived
//!   | DISCONNECT =========================> |    the peer ends, as closed
//! ```
//!
//! A closer refuses the rendezvous that it has not matched, or two closers would wait for each other.
//!
//! The peer can destroy its endpoint as soon as it has heard, and a NIC would then leave a flush
//! unanswered. So DISCONNECT has a completion of its own, if the device can give it one. That only
//! gives it the time to arrive, and may fail. A close that is stopped sends ABORT instead.

use super::Op;
use crate::ops::{AmId, EndpointOps, IfaceOps};
use crate::worker::label::Peer;
use crate::worker::matching::{Body, Place};
use crate::worker::peer::{SendQueue, Status, Teardown};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::{MessageId, RequestId};
use crate::{Buffer, Error};

pub const DISCONNECT: AmId = AmId::of::<26>();
pub const ABORT: AmId = AmId::of::<28>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Close {
    /// It waits until no other request of the peer is running.
    Quiescing,
    Flushing,
    SendingDisconnect,
    /// It has done its job, and waits up to `cancel_timeout` for DISCONNECT to arrive.
    Lingering,
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(super) fn step_close(&mut self, id: RequestId, close: Close) -> Result<Step, Error> {
        if close == Close::SendingDisconnect {
            let sent = self.iface.am_zcopy(self.lane.endpoint, DISCONNECT, &[], Buffer::default());
            match sent.map_err(Error::from) {
                Err(Error::Unsupported) => self.send_header(DISCONNECT, &())?,
                sent => self.await_completion(id, sent?)?,
            }
            self.peer().set_status(Status::Disconnecting);
            let active = self.state.active(id);
            active.op = Op::Close(Close::Lingering);
            active.stop_reason = Some(Error::Closed);
            self.state.now = self.iface.now();
            self.state.start_grace(id);
            if self.state.active(id).device.completions > 0 {
                self.state.park(id, Op::Close(Close::Lingering));
            }
            return Ok(Step::Advanced);
        }
        let is_busy = self.peer().running > 1 || self.peer().service.frames.is_waiting();
        if (close == Close::Quiescing && is_busy) || self.post_flush(id)? == Step::Held {
            return Ok(Step::Held);
        }
        let close = close.max(Close::Flushing);
        self.state.park(id, Op::Close(close));
        if self.state.active(id).device.completions == 0 {
            self.state.on_close_completion(id, close, true);
        }
        Ok(Step::Advanced)
    }
}

impl State {
    /// Starts to close an open peer, with the request `id`.
    pub fn begin_close(&mut self, id: RequestId, peer: Peer) {
        self.peers[peer.0.id].set_status(Status::Closing);
        let messages = self.peers[peer.0.id].messages.list;
        let mut next = messages.front();
        while let Some(message) = next {
            next = messages.after(&self.unexpected.messages, next);
            if let Place::Unexpected | Place::Active = self.unexpected.messages[message].place {
                self.refuse_if_closing(message);
            }
        }
        self.submit(id, peer, Op::Close(Close::Quiescing));
    }

    /// Refuses an unmatched message whose payload is with a peer that is being closed, and returns
    /// whether it was one.
    pub(super) fn refuse_if_closing(&mut self, id: MessageId) -> bool {
        let message = &self.unexpected.messages[id];
        let is_refused = matches!(message.body, Body::Remote(_))
            && self.peers[message.envelope.source.0.id].is_closing();
        if is_refused {
            self.refuse(id);
        }
        is_refused
    }

    /// One of the flushes has ended. If it has failed, the close ends with its peer.
    pub(super) fn on_close_completion(&mut self, id: RequestId, close: Close, has_succeeded: bool) {
        let peer = self.active(id).peer;
        match close {
            Close::Lingering => self.end_peer(peer, Error::Closed, Teardown::Remove),
            _ if has_succeeded => {
                self.enqueue(id, SendQueue::Ordered, Op::Close(Close::SendingDisconnect))
            }
            _ => {}
        }
    }

    pub(super) fn stop_close(&mut self, id: RequestId, reason: Error) {
        let peer = self.active(id).peer;
        self.end_peer(peer, reason, Teardown::Abort);
    }

    /// Ends a close whose peer has ended with `error`, and has that removed.
    pub fn finish_close(&mut self, id: RequestId, close: Close, error: Error) {
        let active = self.active(id);
        active.device.completions = 0;
        let peer = active.peer;
        let has_closed = close == Close::Lingering || error == Error::Closed;
        self.end(id, if has_closed { Ok(()) } else { Err(error) });
        self.end_peer(peer, error, Teardown::Remove);
    }
}
