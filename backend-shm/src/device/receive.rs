//! Taking messages, and serving the requests among them.

use std::ptr::NonNull;

use rclink::Fault;
use rclink::device::{Arrival, QpSlot};

use super::Shm;
use super::long::MIN_LONG;
use crate::link::CloseReason;
use crate::memory::request;
use crate::ring::{Record, Tag};

/// The lines that one ring may deliver before the others are looked at.
const TURN: u64 = 128;
/// The requests that one poll serves.
const MAX_REQUESTS: usize = 16;

impl Shm {
    /// Takes the next message.
    ///
    /// A message that follows an empty poll is probably alone, and looking for another would fetch
    /// the cache line that its sender is about to write. So a burst begins only with the second
    /// message in a row, and lasts until a poll finds nothing.
    #[inline(always)]
    pub(super) fn receive(&mut self) -> Option<Arrival> {
        let mut slot = self.poller.current;
        let mut qp = self.qps.get_mut(slot.index())?;
        let bytes = match qp.consumer.take_message() {
            Some(bytes) => bytes,
            None => {
                qp.bulk_reader.release(qp.consumer.ring());
                let bytes = match (qp.consumer.has_turn(), qp.consumer.is_empty()) {
                    (true, false) => self.take_record(slot).or_else(|| self.begin_turn()),
                    (true, true)
                        if self.poller.count() == 1
                            && !self.channels.doorbells().news.has_rung() =>
                    {
                        qp.consumer.await_expected();
                        None
                    }
                    _ => self.begin_turn(),
                };
                let Some(bytes) = bytes else {
                    self.poller.found_message = false;
                    return None;
                };
                slot = self.poller.current;
                qp = &mut self.qps[slot.index()];
                bytes
            }
        };
        let more = std::mem::replace(&mut self.poller.found_message, true);
        if !more && bytes.len() < MIN_LONG {
            qp.producer.expect_answer(bytes.len());
            qp.consumer.expect(bytes.len());
        }
        let mut arrival = Arrival::message(qp.number, None, bytes, more);
        arrival.slot = Some(slot);
        arrival.has_burst = more;
        Some(arrival)
    }

    /// Gives the next ring that has a record its turn, and takes that ring's first message.
    #[inline(never)]
    fn begin_turn(&mut self) -> Option<NonNull<[u8]>> {
        self.ticks_unpolled = 0;
        self.answer_doorbell();
        for _ in 0..MAX_REQUESTS {
            // The ring that has had its turn may be the one whose sender is waiting.
            let (previous, qp) = (self.poller.current, &self.qps[self.poller.current.index()]);
            if qp.is_polled && qp.consumer.should_release() {
                self.release(previous);
            }
            let found = self.poller.advance(&self.qps);
            let (slot, qp) = (self.poller.current, &mut self.qps[self.poller.current.index()]);
            match self.poller.count() {
                0 => {}
                1 => qp.consumer.begin_longest_turn(),
                _ => qp.consumer.begin_turn(TURN),
            }
            found?;
            if let Some(message) = self.take_record(slot) {
                return Some(message);
            }
        }
        None
    }

    /// Takes the next record of a ring that has one, and gives its message unless it is a request.
    #[inline(never)]
    fn take_record(&mut self, slot: QpSlot) -> Option<NonNull<[u8]>> {
        match self.qps[slot.index()].consumer.take() {
            Ok(Some(Record { kind: Tag::MESSAGE, body })) => match body.len() {
                len if len <= self.segment_size => return Some(body),
                _ => self.fail(slot, Fault::LocalOperation, CloseReason::BadOperation),
            },
            Ok(Some(Record { kind: Tag::DESCRIPTOR, body })) => match self.take_long(slot, body) {
                Ok(message) => return Some(message),
                Err(fault) => self.fail(slot, fault, CloseReason::BadProtocol),
            },
            Ok(Some(record)) => self.serve(slot, record),
            Ok(None) | Err(_) => self.fail(slot, Fault::Protocol, CloseReason::BadProtocol),
        }
        None
    }

    #[inline(never)]
    fn serve(&mut self, slot: QpSlot, record: Record) {
        // SAFETY: the record has just been taken.
        match unsafe { request::serve(record, &self.registry) } {
            Ok(()) => self.release(slot),
            Err(Fault::RemoteAccess) => self.fail(slot, Fault::Protocol, CloseReason::BadAccess),
            Err(Fault::RemoteOperation) => {
                self.fail(slot, Fault::Protocol, CloseReason::BadOperation)
            }
            Err(_) => self.fail(slot, Fault::Protocol, CloseReason::BadProtocol),
        }
    }

    #[inline]
    fn release(&mut self, slot: QpSlot) {
        if self.qps[slot.index()].consumer.release() {
            self.ring_peer(slot);
        }
        self.follow_offer(slot);
    }
}
