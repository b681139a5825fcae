//! Taking messages, and serving the requests among them.

use rclink::Fault;
use rclink::device::{Arrival, QpSlot};

use super::Shm;
use crate::link::Farewell;
use crate::memory::request;
use crate::ring::{Record, Tag};

/// The lines that one ring may deliver before the others are looked at.
const TURN: u64 = 128;
/// The requests that one poll serves.
const MAX_REQUESTS: usize = 16;

impl Shm {
    #[inline(always)]
    pub(super) fn receive(&mut self) -> Option<Arrival> {
        let source = &mut self.inbox.current;
        // Looking for more would fetch the line that the sender is about to write.
        if let Some(bytes) = source.ring.take_message() {
            return Some(Arrival::message(source.number, None, bytes, false));
        }
        std::hint::cold_path();
        if source.ring.is_empty() && self.inbox.is_alone() && !self.doorbell.has_rung() {
            return None;
        }
        let bytes = self.receive_from_any()?;
        Some(Arrival::message(self.inbox.current.number, None, bytes, false))
    }

    /// Begins a new turn. A message that it returns is from the current ring.
    #[inline(never)]
    fn receive_from_any(&mut self) -> Option<std::ptr::NonNull<[u8]>> {
        self.ticks_unpolled = 0;
        self.answer_doorbell();
        for _ in 0..MAX_REQUESTS {
            // The ring that has had its turn may be the one whose sender is waiting.
            if let Some(slot) = self.inbox.current_slot() {
                self.inbox.current.ring.begin_turn(TURN);
                if self.inbox.current.ring.should_release() {
                    self.release(slot);
                }
            }
            let slot = self.inbox.advance()?;
            self.inbox.current.ring.begin_turn(TURN);
            match self.inbox.current.ring.take() {
                Ok(Some(Record { kind: Tag::MESSAGE, body })) => match body.len() {
                    len if len <= self.segment_size => return Some(body),
                    _ => self.fail(slot, Fault::LocalOperation, Farewell::BadOperation),
                },
                Ok(Some(record)) => self.serve(slot, record),
                Ok(None) | Err(_) => self.fail(slot, Fault::Protocol, Farewell::BadProtocol),
            }
        }
        None
    }

    fn serve(&mut self, slot: QpSlot, record: Record) {
        // SAFETY: the record has just been taken.
        match unsafe { request::serve(record, &self.registry) } {
            Ok(()) => self.release(slot),
            Err(Fault::RemoteAccess) => self.fail(slot, Fault::Protocol, Farewell::BadAccess),
            Err(Fault::RemoteOperation) => self.fail(slot, Fault::Protocol, Farewell::BadOperation),
            Err(_) => self.fail(slot, Fault::Protocol, Farewell::BadProtocol),
        }
    }

    fn release(&mut self, slot: QpSlot) {
        if self.inbox.source(slot).ring.release() {
            self.ring_peer(slot);
        }
    }
}
