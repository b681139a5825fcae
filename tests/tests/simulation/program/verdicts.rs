//! Whether an operation was right to end as it did.

use rclink::Fault::{Flushed, RemoteAccess, Unreachable};
use rclink::{Error, Invalid};

use super::Stage;
use super::requests::{Form, Operation, Outcome, Purpose};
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
                let receive = self.span_of(operation, pattern);
                let end = self.on_match(operation.node, receive, envelope);
                assert!(operation.end.is_none_or(|named| named == end), "{operation}: wrong peer");
                Some(end)
            }
            (Purpose::Receive { .. }, None) => {
                assert!(status.is_err(), "{operation} succeeded with no message");
                self.note_put_back(operation);
                operation.end
            }
            _ => operation.end,
        };
        let was_stopped = match status {
            Err(Error::Canceled) => operation.is_cancelled,
            Err(Error::TimedOut | Error::LimitReached(_)) => operation.has_deadline,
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
                let message = &mut this.mail.messages[message];
                assert!(outcome.bytes == message.bytes, "{operation} gave back other bytes");
                message.sent = Some((moment, status));
            }
            (Purpose::Receive { room, .. } | Purpose::ReceiveClaimed { room, .. }, _)
                if outcome.envelope.is_some() =>
            {
                status = self.on_received(operation, end, room, &outcome);
            }
            // It was stopped, and the message is the program's again.
            (Purpose::ReceiveClaimed { claimed, .. }, _) if !this.was_aborted => {
                self.nodes[operation.node].claims.push((end, claimed));
            }
            (Purpose::Put { at, .. }, Ok(())) => this.memory.set_effect(at, Effect::Certain),
            (Purpose::Get { at, offset, .. }, Ok(())) => {
                this.memory.saw_get(at, offset, outcome.bytes.clone())
            }
            (Purpose::Atomic(at), Ok(())) => {
                this.memory.set_effect(at, Effect::Certain);
                this.memory.saw_old_value(at, outcome.bytes.clone());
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
            // A close does not wait for receives, and succeeds even if its DISCONNECT is unanswered.
            (
                Purpose::Receive { .. } | Purpose::ReceiveClaimed { .. },
                Error::Canceled
                | Error::Closed
                | Error::ConnectionLost(Flushed | RemoteAccess | Unreachable),
            ) if self.ends[end].has_closed => {}
            (_, Error::Withdrawn) => {
                self.tally.note(Count::Withdrawn);
                let is_ending = self.may_fail(end) || self.ends[end].has_closed;
                let message = self.message(end, outcome.envelope.unwrap());
                assert!(
                    message.is_interrupted || is_ending,
                    "nobody stopped the message of {operation}"
                );
            }
            // A blocking send ran out of time after its last DATA, and the receive that had asked for
            // that was stopped with no room to keep it.
            (_, Error::Canceled)
                if outcome
                    .envelope
                    .is_some_and(|envelope| self.message(end, envelope).may_be_given_up()) =>
            {
                self.message(end, outcome.envelope.unwrap()).received = Some(Ok(()));
            }
            // A future that waited for a request finds out only then that its peer is going.
            (_, Error::Closed | Error::Invalid(Invalid::StaleHandle))
                if matches!(operation.form, Form::Future(_))
                    && matches!(self.ends[end].stage, Stage::Closing | Stage::Gone) => {}
            _ => self.excuse_request(end, error),
        }
    }

    /// As [`excuse`](Self::excuse). Work can also fail on a QP that the peer has just closed,
    /// before its DISCONNECT has been read.
    #[track_caller]
    pub(super) fn excuse_request(&mut self, end: usize, error: Error) {
        let is_late = matches!(error, Error::ConnectionLost(Flushed | RemoteAccess | Unreachable));
        if !(is_late && self.ends[end ^ 1].has_closed) {
            self.excuse(end, error);
        }
    }
}
