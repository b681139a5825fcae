//! Whether an operation was right to end as it did.

use rclink::Error;
use rclink::Fault::{Flushed, RemoteAccess, Unreachable};

use super::requests::{Operation, Outcome, Purpose};
use crate::model::memory::Effect;
use crate::network::Network;
use crate::tally::Count;
use crate::world::{World, now};

impl<N: Network> World<N> {
    pub(super) fn judge(&mut self, operation: &Operation, outcome: Outcome) {
        trace!(self, "ends {operation}: {:?}", outcome.status);
        self.tally.digest((operation.moment, now(), outcome.status.is_ok(), outcome.bytes.len()));
        let (moment, mut status) = (self.next_moment(), outcome.status);
        let end = match (operation.purpose, outcome.envelope) {
            (Purpose::Receive { pattern, .. }, Some(envelope)) => {
                let end = self.on_match(operation.node, operation.moment, pattern, envelope);
                assert!(operation.end.is_none_or(|named| named == end), "{operation}: wrong peer");
                Some(end)
            }
            (Purpose::Receive { .. }, None) => {
                assert!(status.is_err() && !operation.must_match, "{operation} was passed over");
                operation.end
            }
            _ => operation.end,
        };
        let was_stopped = match status {
            Err(Error::Canceled) => operation.is_cancelled,
            Err(Error::TimedOut) => operation.has_deadline,
            _ => false,
        };
        if was_stopped {
            self.tally.note(if status == Err(Error::Canceled) {
                Count::Cancel
            } else {
                Count::Deadline
            });
        }
        let Some(end) = end else { return assert!(was_stopped, "{operation} gave {status:?}") };

        let is_sound = !self.may_fail(end) && !self.ends[end ^ 1].has_closed;
        let this = &mut self.ends[end];
        match (operation.purpose, status) {
            (Purpose::Send { message, .. }, _) => {
                let message = &mut this.mail.0[message];
                assert!(outcome.bytes == message.bytes, "{operation} gave back other bytes");
                message.sent = Some((moment, status));
            }
            (Purpose::Receive { room, .. } | Purpose::ReceiveClaimed { room }, _)
                if outcome.envelope.is_some() =>
            {
                status = self.on_received(end, room, &outcome);
            }
            (Purpose::Put { at, .. }, Ok(())) => this.memory.set_effect(at, Effect::Certain),
            (Purpose::Put { at, .. }, _) if was_stopped && is_sound => {
                this.memory.set_effect(at, Effect::None);
            }
            (Purpose::Get { at, offset, .. }, Ok(())) => {
                this.memory.saw_get(at, offset, outcome.bytes)
            }
            (Purpose::Atomic(at), Ok(())) => {
                this.memory.set_effect(at, Effect::Certain);
                this.memory.saw_old_value(at, outcome.bytes);
            }
            (Purpose::Flush(at), Ok(())) => self.inspect_region(end, at),
            (Purpose::Close(at), _) => {
                if status.is_ok() && is_sound {
                    self.inspect_region(end, at);
                }
                self.forget(end);
            }
            _ => {}
        }
        let (Err(error), false) = (status, was_stopped) else { return };
        self.tally.note(Count::Failed);
        match (operation.purpose, error) {
            (Purpose::Close(_), _) => self.excuse(end, error),
            // A close does not wait for receives, and succeeds even if its farewell is unanswered.
            (
                Purpose::Receive { .. } | Purpose::ReceiveClaimed { .. },
                Error::Canceled
                | Error::Closed
                | Error::ConnectionLost(Flushed | RemoteAccess | Unreachable),
            ) if self.ends[end].has_closed => {}
            _ => self.excuse_request(end, error),
        }
    }

    /// As [`excuse`](Self::excuse). Work can also fail on a QP that the peer has just closed,
    /// before its farewell has been read.
    #[track_caller]
    pub(super) fn excuse_request(&mut self, end: usize, error: Error) {
        let is_late = matches!(error, Error::ConnectionLost(Flushed | RemoteAccess | Unreachable));
        if !(is_late && self.ends[end ^ 1].has_closed) {
            self.excuse(end, error);
        }
    }
}
