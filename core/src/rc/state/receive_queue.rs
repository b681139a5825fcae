//! The buffers of the shared receive queue.
//!
//! A buffer is posted, idle or kept. The pool has `max_kept` more than the queue holds, so
//! keeping one never leaves the queue short.

use core::ptr::NonNull;

use crate::collections::{Pool, Token};
use crate::device::{ReceivePool, ReceiveSlot};
use crate::memory::{Arena, Table};
use crate::{Config, Error, Invalid, Resource, SetupError};

#[derive(Debug, Default)]
struct KeptMessage {
    buffer: ReceiveSlot,
    len: u32,
}

#[derive(Debug)]
pub struct ReceiveQueue {
    pub pool: ReceivePool,
    /// A stack, so that the buffers posted next are the ones still in cache.
    idle: Table<ReceiveSlot>,
    idle_len: usize,
    /// The `idle_len` at which a whole batch can be posted.
    refill_at: usize,
    batch: usize,
    kept: Pool<KeptMessage>,
    /// Messages lie in the device's memory, and buffers only hold kept copies.
    in_place: bool,
}

impl ReceiveQueue {
    const fn buffers(config: &Config) -> usize {
        config.rx_queue_len as usize + config.max_kept as usize
    }

    pub const fn storage_bytes(config: &Config) -> usize {
        Arena::table_bytes::<ReceiveSlot>(Self::buffers(config))
            + Pool::<KeptMessage>::storage_bytes(config.max_kept as usize)
    }

    pub fn new(arena: &mut Arena, config: &Config, in_place: bool) -> Result<Self, SetupError> {
        let batch = config.rx_max_batch.min(config.rx_queue_len / 4).max(1).into();
        let spare = usize::from(config.max_kept);
        Ok(Self {
            pool: ReceivePool::default(),
            idle: arena.table(Self::buffers(config), |index| ReceiveSlot::new(index as u16))?,
            idle_len: if in_place { spare } else { Self::buffers(config) },
            refill_at: spare + batch,
            batch,
            kept: Pool::new(arena, spare)?,
            in_place,
        })
    }

    /// Takes back a buffer. It is not posted again before the running handler has returned.
    #[inline]
    pub fn recycle(&mut self, buffer: ReceiveSlot) {
        if let Some(top) = self.idle.get_mut(self.idle_len) {
            *top = buffer;
            self.idle_len += 1;
        }
    }

    pub const fn needs_refill(&self) -> bool {
        self.idle_len >= self.refill_at
    }

    /// Offers `post` a buffer for each empty place in the queue. It returns how many it took.
    #[inline]
    pub fn refill(&mut self, post: impl FnOnce(&[ReceiveSlot]) -> usize) {
        let Some(offered) = self.idle.get_mut(self.kept.available()..self.idle_len) else { return };
        let taken = post(offered).min(offered.len());
        if taken < offered.len() {
            offered.copy_within(taken.., 0);
        }
        self.idle_len -= taken;
    }

    pub fn posted(&self) -> usize {
        if self.in_place { 0 } else { self.idle.len() - self.idle_len - self.kept() }
    }

    pub fn kept(&self) -> usize {
        self.kept.in_use()
    }

    /// Keeps the payload of the message that is being handled.
    pub fn keep(&mut self, payload: &[u8]) -> Result<Token, Error> {
        const FULL: Error = Error::TryAgain(Resource::KeptMessages);
        if self.kept.available() == 0 {
            return Err(FULL);
        }
        if payload.len() >= self.pool.buffer_len {
            return Err(Error::too_long(self.pool.buffer_len - 1));
        }
        let idle = self.idle.get(..self.idle_len).unwrap_or_default();
        let holds_it =
            |&buffer: &ReceiveSlot| self.payload(buffer).cast_const() == payload.as_ptr();
        let position = idle.iter().rposition(|buffer| self.in_place || holds_it(buffer));
        let position = position.ok_or(Invalid::StaleHandle)?;

        let buffer = *self.idle.at(position);
        self.idle_len -= 1;
        *self.idle.at_mut(position) = *self.idle.at(self.idle_len);
        if self.in_place {
            // SAFETY: the payload fits, and on such a device nothing refers to an idle buffer.
            unsafe {
                self.payload(buffer).copy_from_nonoverlapping(payload.as_ptr(), payload.len())
            };
        }
        let token = self.kept.insert(KeptMessage { buffer, len: payload.len() as u32 });
        self.refill_at = self.kept.available() + self.batch;
        token.ok_or(FULL)
    }

    pub fn kept_payload(&self, token: Token) -> Result<&[u8], Invalid> {
        let message = self.kept.get(token).ok_or(Invalid::StaleHandle)?;
        let start = NonNull::new(self.payload(message.buffer)).ok_or(Invalid::StaleHandle)?;
        // SAFETY: a kept buffer is not posted, and releasing it takes `&mut self`.
        Ok(unsafe { NonNull::slice_from_raw_parts(start, message.len as usize).as_ref() })
    }

    pub fn release(&mut self, token: Token) -> Result<(), Invalid> {
        self.kept.get(token).ok_or(Invalid::StaleHandle)?;
        let message = self.kept.remove(token.slot());
        self.recycle(message.buffer);
        self.refill_at = self.kept.available() + self.batch;
        Ok(())
    }

    /// Past the message's first byte.
    fn payload(&self, buffer: ReceiveSlot) -> *mut u8 {
        self.pool.buffer(buffer).wrapping_add(1)
    }
}
