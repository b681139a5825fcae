//! A QP: its socket, and the work requests that await their acknowledgement.
//!
//! As on a NIC, a signalled work request completes when the peer's kernel has acknowledged its bytes,
//! which needs nothing of the peer's program. TCP delays an acknowledgement and tells no sleeper of
//! it, so a ping follows the work request, and a peer that is polling answers at once.

use std::collections::VecDeque;
use std::time::Duration;

use rclink::device::{QpNumber, SendCompletion, WrId};
use rclink::{Fault, Instant};
use rustix::event::epoll::EventFlags;

use crate::frame::Header;
use crate::input::Input;
use crate::output::{Flow, Output};
use crate::socket::Socket;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Vacant,
    Created,
    /// A handshake has promised it a socket, so it can be connected.
    Promised,
    /// It is connected, and is full until it has its socket.
    Connected,
    /// The error state.
    Stopped,
}

/// Which of the device's lists a QP is in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listings {
    pub ready: bool,
    pub batched: bool,
    pub awaiting: bool,
}

#[derive(Debug, Default)]
pub struct Qp {
    pub state: State,
    pub number: QpNumber,
    pub socket: Option<Socket>,
    pub input: Input,
    pub output: Output,
    /// The signalled work requests, each with the position in the stream that must be acknowledged.
    signaled: VecDeque<(u64, WrId)>,
    pub listings: Listings,
    /// What its socket is watched for, while it is in the epoll set.
    pub interest: Option<EventFlags>,
    /// Its socket is worth one read.
    pub is_readable: bool,
    /// The peer has closed or reset the connection, though its last messages may be unread.
    pub has_hung_up: bool,
    /// A post has been refused since it last had room.
    pub was_full: bool,
    /// When the device first saw the present wait for the peer's kernel.
    waits_since: Option<Instant>,
    /// The device's count of polls at its latest write, and its writes at that count.
    pub writes: (u64, u32),
}

impl Qp {
    /// Gives it its socket and its buffers.
    pub fn attach(&mut self, socket: Socket, segment: usize, send_depth: usize) {
        self.socket = Some(socket);
        self.input = Input::new(segment);
        self.output = Output::new(segment);
        self.signaled.reserve(send_depth);
    }

    pub fn has_room(&self) -> bool {
        self.state == State::Connected && self.socket.is_some() && self.output.flow() == Flow::Open
    }

    /// Has the work request that was just added complete once it is acknowledged.
    pub fn signal(&mut self, id: WrId) {
        self.output.push(Header::Ping);
        self.signaled.push_back((self.output.taken(), id));
    }

    /// Whether it waits for an acknowledgement or for room.
    pub fn is_waiting(&self) -> bool {
        self.state == State::Connected
            && (!self.signaled.is_empty() || self.output.flow() != Flow::Open)
    }

    /// Completes the work requests that have been acknowledged.
    pub fn complete(&mut self, completions: &mut VecDeque<SendCompletion>) {
        let written = self.output.written();
        let is_written = self.signaled.front().is_some_and(|&(end, _)| end <= written);
        let Some(socket) = self.socket.as_ref().filter(|_| is_written) else { return };
        let acknowledged = written.saturating_sub(socket.unacknowledged());
        while let Some((_, id)) = self.signaled.pop_front_if(|(end, _)| *end <= acknowledged) {
            completions.push_back(SendCompletion::new(id, Ok(())));
            self.waits_since = None;
        }
    }

    /// Whether it has waited for `limit`, and the peer's kernel has answered nothing for as long.
    pub fn is_unanswered(&mut self, now: Instant, limit: Duration) -> bool {
        now.since(*self.waits_since.get_or_insert(now)) >= limit
            && self
                .socket
                .as_ref()
                .and_then(Socket::silence)
                .is_some_and(|silence| silence >= limit)
    }

    pub const fn end_wait(&mut self) {
        self.waits_since = None;
    }

    /// Enters the error state. What has arrived can still be read.
    pub fn stop(&mut self, fault: Fault, completions: &mut VecDeque<SendCompletion>) {
        self.state = State::Stopped;
        self.complete(completions);
        if let Some(socket) = &self.socket {
            // Its last message may be the one that tells the peer why.
            if !self.output.is_empty() {
                self.output.write(socket);
            }
            socket.shut_down();
        }
        let faults = [fault].into_iter().chain(std::iter::repeat(Fault::Flushed));
        let failed = self.signaled.drain(..).zip(faults);
        completions.extend(failed.map(|((_, id), fault)| SendCompletion::new(id, Err(fault))));
    }
}
