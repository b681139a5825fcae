//! The operations that end later, from their posting until their outcome is taken.

use core::ops::{Deref, DerefMut};
use core::task::Waker;

use super::Seq;
use crate::collections::{Pool, Slot};
use crate::memory::{Arena, MAX_GATHER};
use crate::{Buffer, Error, SetupError};

/// What an operation fetches, and where that lands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reply {
    #[default]
    None,
    /// Bytes in the operation's scratch.
    Scratch { len: u32 },
    /// A word in the operation's scratch, in the device's byte order.
    Atomic { width: u32 },
    /// Bytes in a send buffer, which the operation holds.
    SendBuffer { slot: Slot, len: u32 },
    /// The device never let go, so the operation's scratch, and with it its entry, is lost.
    Leaked,
}

#[derive(Debug, Default)]
pub struct Operation {
    /// The work with which it ends.
    pub seq: Seq,
    /// How it ended, once it has.
    pub status: Option<Result<(), Error>>,
    pub abandoned: bool,
    pub read_credits: u32,
    pub reply: Reply,
    pub user_data: u64,
    pub waker: Option<Waker>,
    buffer: Option<Buffer>,
    /// An entry that only holds the next buffer of a gather list.
    rest: Option<Slot>,
}

#[derive(Debug)]
pub struct Operations(Pool<Operation>);

impl Operations {
    pub const fn storage_bytes(capacity: usize) -> usize {
        Pool::<Operation>::storage_bytes(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Result<Self, SetupError> {
        Pool::new(arena, capacity).map(Self)
    }

    /// Gives an operation its buffers. The caller has checked that there is an entry for each.
    #[inline]
    pub fn hold(&mut self, mut slot: Slot, mut buffers: impl Iterator<Item = Buffer>) {
        self.0[slot].buffer = buffers.next();
        for buffer in buffers {
            let Some((token, entry)) = self.0.claim() else {
                // Dropping it could free memory that the device is using.
                return core::mem::forget(buffer);
            };
            entry.buffer = Some(buffer);
            self.0[slot].rest = Some(token.slot());
            slot = token.slot();
        }
    }

    /// How many entries the operation takes.
    #[inline]
    pub fn entries(&self, slot: Slot) -> u16 {
        self.chain(slot).count() as u16
    }

    pub fn buffers(&self, slot: Slot) -> impl Iterator<Item = &Buffer> {
        self.chain(slot).filter_map(|slot| self.0[slot].buffer.as_ref())
    }

    #[inline]
    fn chain(&self, first: Slot) -> impl Iterator<Item = Slot> {
        core::iter::successors(Some(first), |&slot| self.0[slot].rest)
    }

    /// Takes the operation's buffers, and frees all its entries but the first.
    #[inline]
    pub fn take_buffers(&mut self, slot: Slot) -> heapless::Vec<Buffer, MAX_GATHER> {
        let mut buffers = heapless::Vec::new();
        let first = &mut self.0[slot];
        let (mut buffer, mut rest) = (first.buffer.take(), first.rest.take());
        while let Some(next) = buffer {
            // No more than fit were accepted.
            let _ = buffers.push(next);
            let entry = rest.map(|slot| self.0.remove(slot)).unwrap_or_default();
            (buffer, rest) = (entry.buffer, entry.rest);
        }
        buffers
    }
}

impl Deref for Operations {
    type Target = Pool<Operation>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Operations {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
