//! The active messages behind one-sided operations.
//!
//! ```text
//! initiator                          target
//!   | KEY_REQUEST (key) -------------> |    the first time that it uses a key
//!   | <------- KEY_REPLY (region's key) |
//!   | the worker's put or get ========> |
//!   | NOTICE -------------------------> |    for remote CQ data, or if the target counts
//!
//!   | ATOMIC (operands) --------------> |    its CPU performs it
//!   | <------ ATOMIC_REPLY (old values) |
//! ```

use std::collections::VecDeque;

use rclink::{Claimed, Envelope, Label, Peer, Request, Tag};
use rclink_host::Worker;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Endpoint;
use super::atomic::MAX_ATOMIC_BYTES;
use crate::abi::FI_EAGAIN;
use crate::domain::Shared;
use crate::errno::{Result, ensure};

pub const KEY_REQUEST: Tag = Tag(1);
pub const KEY_REPLY: Tag = Tag(2);
pub const NOTICE: Tag = Tag(3);
pub const ATOMIC: Tag = Tag(4);
pub const ATOMIC_REPLY: Tag = Tag(5);

/// An ATOMIC with its operands and the values to compare.
const MAX_LEN: usize = 2 * MAX_ATOMIC_BYTES + 64;
/// The operations that may wait for a reply. The worker's budget does not bound those.
const MAX_UNANSWERED: usize = 4096;

#[derive(Debug)]
enum Arrival {
    /// The worker has had no request for it yet.
    Claimed(Claimed),
    Receiving(Request<Vec<u8>>),
}

#[derive(Debug, Default)]
pub struct Control {
    /// They are handled in this order, which keeps a peer's atomics in theirs.
    arrivals: VecDeque<Arrival>,
    /// The messages for which the worker has had no request yet.
    unsent: VecDeque<(Peer, Label, Vec<u8>)>,
    pub unanswered: usize,
}

impl Control {
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.arrivals.is_empty() || !self.unsent.is_empty()
    }

    #[cold]
    pub fn take(&mut self, worker: &mut Worker, message: Claimed) {
        if message.envelope.len <= MAX_LEN {
            self.arrivals.push_back(Arrival::Claimed(message));
        } else {
            refuse(worker, message.envelope);
        }
    }

    /// Sends a header and what follows it. If the peer has ended, its event sees to those who wait.
    pub fn send(
        &mut self,
        worker: &mut Worker,
        to: Peer,
        label: Label,
        header: &(impl IntoBytes + Immutable),
        rest: &[u8],
    ) {
        self.unsent.push_back((to, label, [header.as_bytes(), rest].concat()));
        self.send_waiting(worker);
    }

    fn send_waiting(&mut self, worker: &mut Worker) {
        while let Some((to, label, bytes)) = self.unsent.pop_front() {
            match worker.start_send(to, label, bytes) {
                Ok(request) => _ = worker.abandon(request),
                Err(refused) if refused.error.is_try_again() => {
                    return self.unsent.push_front((to, label, refused.returned));
                }
                Err(_) => {}
            }
        }
    }

    /// The next message, once it has come whole.
    fn next(&mut self, worker: &mut Worker) -> Option<(Envelope, Vec<u8>)> {
        loop {
            match *self.arrivals.front()? {
                Arrival::Claimed(message) => {
                    match worker.start_receive(message, vec![0; message.envelope.len]) {
                        Ok(request) => self.arrivals[0] = Arrival::Receiving(request),
                        Err(refused) if refused.error.is_try_again() => return None,
                        Err(_) => _ = self.arrivals.pop_front(),
                    }
                }
                Arrival::Receiving(request) => {
                    let finished = worker.take(request).ok()??;
                    self.arrivals.pop_front();
                    if let (Ok(()), Some(envelope)) = (finished.status, finished.envelope) {
                        return Some((envelope, finished.data));
                    }
                }
            }
        }
    }
}

/// Ends a peer that has sent what no provider of this release does.
fn refuse(worker: &mut Worker, envelope: Envelope) {
    log::warn!("a peer has sent a malformed message of kind {}, and is cut off", envelope.tag.0);
    worker.fail_peer(envelope.source);
}

pub fn split<H: FromBytes>(message: &[u8]) -> Option<(H, &[u8])> {
    H::read_from_prefix(message).ok()
}

impl Endpoint {
    #[inline(never)]
    pub(super) fn serve_control(&mut self, shared: &mut Shared) {
        self.control.send_waiting(&mut self.worker);
        while let Some((envelope, message)) = self.control.next(&mut self.worker) {
            let source = envelope.source;
            let handled = match envelope.tag {
                KEY_REQUEST => self.on_key_request(shared, source, &message),
                KEY_REPLY => self.on_key_reply(shared, source, &message),
                NOTICE => self.on_notice(shared, envelope, &message),
                ATOMIC => self.on_atomic(shared, envelope, &message),
                ATOMIC_REPLY => self.on_atomic_reply(shared, source, &message),
                _ => None,
            };
            if handled.is_none() {
                refuse(&mut self.worker, envelope);
            }
        }
    }

    /// Counts one more operation that waits for a reply, unless there are too many.
    pub(super) fn await_reply(&mut self, shared: &mut Shared) -> Result {
        if self.control.unanswered >= MAX_UNANSWERED {
            self.progress(shared);
            return ensure(false, FI_EAGAIN);
        }
        self.control.unanswered += 1;
        Ok(())
    }
}
