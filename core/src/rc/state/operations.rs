//! The operations that end later, from their posting until their outcome is taken.

use core::task::Waker;

use super::Seq;
use crate::collections::{Pool, Slot};
use crate::memory::MAX_GATHER;
use crate::{Buffer, Error};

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
    /// The work request with which it ends.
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

pub type Operations = Pool<Operation>;

impl Operations {
    /// Gives an operation its buffers. The caller has checked that there is an entry for each.
    pub fn hold(&mut self, mut slot: Slot, mut buffers: impl Iterator<Item = Buffer>) {
        self[slot].buffer = buffers.next();
        for buffer in buffers {
            let Some((token, entry)) = self.claim() else {
                // Dropping it could free memory that the device is using.
                return core::mem::forget(buffer);
            };
            entry.buffer = Some(buffer);
            self[slot].rest = Some(token.slot());
            slot = token.slot();
        }
    }

    /// How many entries the operation takes.
    pub fn entries_of(&self, slot: Slot) -> u16 {
        self.chain(slot).count() as u16
    }

    pub fn buffers(&self, slot: Slot) -> impl Iterator<Item = &Buffer> {
        self.chain(slot).filter_map(|slot| self[slot].buffer.as_ref())
    }

    fn chain(&self, first: Slot) -> impl Iterator<Item = Slot> {
        core::iter::successors(Some(first), |&slot| self[slot].rest)
    }

    /// Takes the operation's buffers, and frees all its entries but the first.
    pub fn take_buffers(&mut self, slot: Slot) -> heapless::Vec<Buffer, MAX_GATHER> {
        let mut buffers = heapless::Vec::new();
        let first = &mut self[slot];
        let (mut buffer, mut rest) = (first.buffer.take(), first.rest.take());
        while let Some(next) = buffer {
            // No more than fit were accepted.
            let _ = buffers.push(next);
            let entry = rest.map(|slot| self.remove(slot)).unwrap_or_default();
            buffer = entry.buffer;
            rest = entry.rest;
        }
        buffers
    }
}
