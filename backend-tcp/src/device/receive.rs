//! Taking messages from the sockets, a QP at a time.

use std::ptr::NonNull;

use rclink::Fault;
use rclink::device::{Arrival, QpSlot};
use rustix::io::Errno;

use super::Tcp;
use crate::input::Frame;
use crate::qp::State;

/// The most messages in one burst, after which the other QPs have their turns.
const BURST: usize = 64;

/// What came of a QP's turn.
enum Turn {
    Arrived(NonNull<[u8]>),
    /// It has nothing more until its socket is readable.
    Idle,
    Ended(Fault),
}

impl Tcp {
    /// Looks for readable sockets at most once, so a peer that keeps sending pings cannot hold it.
    pub(super) fn next_arrival(&mut self) -> Option<Arrival> {
        self.write_batches();
        self.polls += 1;
        self.watch.note_poll();
        self.serve_ready().or_else(|| {
            self.look();
            self.serve_ready()
        })
    }

    pub(super) fn mark_readable(&mut self, slot: QpSlot) {
        let qp = &mut self.qps[slot.index()];
        qp.is_readable = true;
        if !std::mem::replace(&mut qp.listings.ready, true) {
            self.ready.push_back(slot);
        }
    }

    fn serve_ready(&mut self) -> Option<Arrival> {
        while let Some(slot) = self.ready.pop_front() {
            let turn = self.take_turn(slot);
            let qp = &mut self.qps[slot.index()];
            let has_arrived = matches!(turn, Turn::Arrived(_));
            let has_frame = has_arrived && qp.input.has_frame();
            qp.listings.ready = has_frame || (has_arrived && qp.state == State::Stopped);
            if qp.listings.ready {
                self.ready.push_back(slot);
            }
            let mut arrival = match turn {
                Turn::Idle => continue,
                Turn::Arrived(bytes) => {
                    Arrival::message(qp.number, None, bytes, !self.ready.is_empty())
                }
                Turn::Ended(fault) => {
                    let arrival = Arrival::failed(qp.number, None, fault);
                    self.watch.remove(slot, qp);
                    qp.input = Default::default();
                    if !self.stop(slot, fault) {
                        continue;
                    }
                    arrival
                }
            };
            arrival.slot = Some(slot);
            arrival.has_burst = has_frame;
            self.current = slot;
            return Some(arrival);
        }
        None
    }

    fn take_turn(&mut self, slot: QpSlot) -> Turn {
        let (mut is_pinged, mut is_answered) = (false, false);
        let qp = &mut self.qps[slot.index()];
        let turn = loop {
            match (qp.input.next(), &qp.socket) {
                (Some(Frame::Message(bytes)), _) => break Turn::Arrived(bytes.into()),
                (Some(Frame::Piece(bytes)), _) if self.long_header.as_ref() == bytes.first() => {
                    break Turn::Arrived(bytes.into());
                }
                (Some(Frame::Ping), _) => is_pinged = true,
                (Some(Frame::Pong), _) => is_answered = true,
                (Some(Frame::Piece(_) | Frame::Malformed), _) => {
                    break Turn::Ended(Fault::Protocol);
                }
                (None, Some(socket)) if qp.is_readable => {
                    // A socket that has been shut down gets no more, so it can be read to its end.
                    qp.is_readable = qp.state == State::Stopped;
                    match qp.input.fill(|room| socket.receive(room)) {
                        Ok(1..) => {}
                        Err(Errno::AGAIN | Errno::INTR) => break Turn::Idle,
                        Ok(0) | Err(_) => break Turn::Ended(Fault::Unreachable),
                    }
                }
                (None, _) => break Turn::Idle,
            }
        };
        if is_answered {
            qp.complete(&mut self.completions);
        }
        if is_pinged {
            self.pong(slot);
        }
        turn
    }

    /// Shows `take` the whole messages that lie behind the latest arrival.
    #[inline(always)]
    pub(super) fn take_burst(&mut self, mut take: impl FnMut(&[u8]) -> bool) {
        let Some(qp) = self.qps.get_mut(self.current.index()) else { return };
        for _ in 0..BURST {
            let Some(message) = qp.input.peek_message() else { return };
            if !take(message) {
                return;
            }
            qp.input.skip_message(message.len());
        }
    }
}
