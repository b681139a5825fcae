//! The messages that arrived before a receive wanted them, and the replies that wait to be sent.

use super::cells::{Cells, Chain};
use super::hash;
use super::index::Index;
use crate::collections::{Pool, Queue, Slot, Token};
use crate::memory::Arena;
use crate::worker::credits::{Allowance, INLINE_BYTES, Room};
use crate::worker::wire::{RequestId, Window};
use crate::worker::{Envelope, Filter, Peer, Tag};
use crate::{Error, SetupError};

/// What is known of a message's data.
#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// The first `len` bytes of a tiny payload.
    Inline { bytes: [u8; INLINE_BYTES], len: u8 },
    /// As much as has arrived.
    Chained(Chain),
    /// It is still with the sender.
    Announced { offers_put: bool, window: Window },
    /// It is in the buffer of this request, or on its way there. The message keeps its place
    /// meanwhile, in case the future that awaits the request is dropped.
    Held { request: Token, is_awaited: bool },
    /// The peer ended before the data had come.
    Lost(Error),
    /// The entry is no message, but the answer to one that nobody will receive.
    Answer { is_refusal: bool },
    /// The entry is no message, but the reply to an atomic. `None` refuses it.
    AtomicReply(Option<u64>),
}

impl Body {
    /// For `len` bytes that are being sent unasked.
    pub fn empty(len: usize) -> Self {
        if len <= INLINE_BYTES {
            Self::Inline { bytes: [0; _], len: 0 }
        } else {
            Self::Chained(Chain::default())
        }
    }

    /// The bytes that have been stored.
    pub const fn stored(&self) -> usize {
        match self {
            Self::Inline { len, .. } => *len as usize,
            Self::Chained(chain) => chain.len(),
            _ => 0,
        }
    }
}

/// Where an entry can be found from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The indexes, by any filter that accepts it.
    Indexed,
    /// The queue of active messages that the program has not heard of.
    Unannounced,
    /// The program's `Claimed`.
    Claimed,
    /// Its peer's queue of replies.
    Replying,
}

#[derive(Debug)]
pub struct Entry {
    pub envelope: Envelope,
    pub body: Body,
    pub place: Place,
    /// The sender's request.
    pub sender: RequestId,
    /// The sender waits to hear that it has been received.
    pub wants_answer: bool,
    /// A future has matched it, and other futures pass it over.
    pub is_reserved: bool,
    /// The cells that its sender paid for.
    pub cells: u32,
}

impl Entry {
    /// What it takes of its sender's share.
    pub const fn room(&self) -> Room {
        Room { messages: 1, cells: self.cells }
    }

    pub const fn is_held(&self) -> bool {
        matches!(self.body, Body::Held { .. })
    }
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            envelope: Envelope { source: Peer(Token::default()), tag: Tag(0), len: 0 },
            body: Body::AtomicReply(None),
            place: Place::Replying,
            sender: RequestId::default(),
            wants_answer: false,
            is_reserved: false,
            cells: 0,
        }
    }
}

// With its links in the three indexes, a tiny message takes under 100 bytes.
static_assertions::const_assert!(Pool::<Entry>::storage_bytes(1000) / 1000 + 22 <= 98);

#[derive(Debug)]
pub struct Store {
    pub entries: Pool<Entry>,
    cells: Cells,
    by_tag: Index,
    by_source: Index,
    /// One queue of them all, for filters with a mask.
    in_order: Index,
    indexed: usize,
    /// The first of `in_order` that has not been offered to the futures that wait.
    unoffered: Option<Slot>,
    unannounced: Queue,
}

impl Store {
    const fn sizes(peers: usize, each: Allowance) -> (usize, usize) {
        let entries = peers * (each.room.messages as usize + each.atomics as usize);
        (entries, peers.saturating_mul(each.room.cells as usize))
    }

    pub const fn storage_bytes(peers: usize, each: Allowance) -> usize {
        let (entries, cells) = Self::sizes(peers, each);
        let tables = Pool::<Entry>::storage_bytes(entries)
            + 2 * Index::storage_bytes(entries, entries)
            + Index::storage_bytes(entries, 1);
        tables.saturating_add(Cells::storage_bytes(cells))
    }

    pub fn new(arena: &mut Arena, peers: usize, each: Allowance) -> Result<Self, SetupError> {
        let (entries, cells) = Self::sizes(peers, each);
        Ok(Self {
            entries: Pool::new(arena, entries)?,
            by_tag: Index::new(arena, entries, entries)?,
            by_source: Index::new(arena, entries, entries)?,
            in_order: Index::new(arena, entries, 1)?,
            cells: Cells::new(arena, cells)?,
            indexed: 0,
            unoffered: None,
            unannounced: Queue::default(),
        })
    }

    pub const fn cells_in_use(&self) -> usize {
        self.cells.in_use()
    }

    /// Adds an entry at its place. Its sender's credits have made sure that there is room.
    pub fn insert(&mut self, entry: Entry) -> Option<Slot> {
        let (Envelope { source, tag, .. }, place) = (entry.envelope, entry.place);
        let slot = self.entries.insert(entry)?.slot();
        let entries = &self.entries;
        match place {
            Place::Indexed => {
                self.by_tag.push(hash(tag, None), slot, has_key(entries, tag, None));
                self.by_source.push(
                    hash(tag, Some(source)),
                    slot,
                    has_key(entries, tag, Some(source)),
                );
                self.in_order.push(0, slot, |_| true);
                self.indexed += 1;
                self.unoffered.get_or_insert(slot);
            }
            Place::Unannounced => self.unannounced.push_back(&mut self.entries, slot),
            Place::Claimed | Place::Replying => {}
        }
        Some(slot)
    }

    /// Whether no filter could find anything.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.indexed == 0
    }

    /// The earliest message that `filter` accepts, and that no request holds.
    #[inline(always)]
    pub fn find(&self, filter: &Filter) -> Option<Slot> {
        if self.is_empty() { None } else { self.search(*filter) }
    }

    #[inline(never)]
    fn search(&self, filter: Filter) -> Option<Slot> {
        self.accepted(filter).find(|&slot| !self.entries[slot].is_held())
    }

    /// The messages that `filter` accepts, earliest first.
    #[inline]
    pub fn accepted(&self, filter: Filter) -> impl Iterator<Item = Slot> {
        let Filter { tag, source, .. } = filter;
        let queue = if filter.is_exact() {
            let index = if source.is_some() { &self.by_source } else { &self.by_tag };
            index.queue(index.first(hash(tag, source), has_key(&self.entries, tag, source)))
        } else {
            self.in_order.queue(self.oldest())
        };
        queue.filter(move |&slot| {
            let envelope = self.entries[slot].envelope;
            filter.accepts(envelope.tag, envelope.source)
        })
    }

    fn oldest(&self) -> Option<Slot> {
        self.in_order.first(0, |_| true)
    }

    /// Gives each tagged message once, in the order of arrival.
    pub fn next_unoffered(&mut self) -> Option<Slot> {
        let slot = self.unoffered?;
        self.unoffered = self.in_order.after(slot, self.oldest());
        Some(slot)
    }

    /// The message of a sender's request, if the program has not matched, claimed or heard of it.
    pub fn find_request(&self, source: Peer, tag: Tag, sender: RequestId) -> Option<Slot> {
        let tagged = self.accepted(Filter::from_peer(source, tag));
        tagged.chain(self.unannounced.iter(&self.entries)).find(|&slot| {
            let entry = &self.entries[slot];
            let is_open = entry.wants_answer && !entry.is_reserved;
            is_open && entry.sender == sender && entry.envelope.source == source
        })
    }

    /// The earliest active message that the program has not heard of.
    pub fn next_unannounced(&self) -> Option<Slot> {
        self.unannounced.front()
    }

    /// Takes a message out of the indexes or the queue that it is in, and returns its token.
    pub fn claim(&mut self, slot: Slot) -> Token {
        let entry = &mut self.entries[slot];
        let Envelope { source, tag, .. } = entry.envelope;
        entry.is_reserved = false;
        match core::mem::replace(&mut entry.place, Place::Claimed) {
            Place::Indexed => {
                if self.unoffered == Some(slot) {
                    self.next_unoffered();
                }
                self.by_tag.remove(hash(tag, None), slot);
                self.by_source.remove(hash(tag, Some(source)), slot);
                self.in_order.remove(0, slot);
                self.indexed -= 1;
            }
            Place::Unannounced => {
                _ = self.unannounced.remove_first(&mut self.entries, |found, _| found == slot)
            }
            Place::Claimed | Place::Replying => {}
        }
        self.entries.token(slot).unwrap_or_default()
    }

    /// Stores more of a message's payload, up to the length that it was inserted for.
    pub fn append(&mut self, slot: Slot, more: &[u8]) {
        match &mut self.entries[slot].body {
            Body::Inline { bytes, len } => {
                if let Some(room) = bytes.get_mut(usize::from(*len)..usize::from(*len) + more.len())
                {
                    room.copy_from_slice(more);
                    *len += more.len() as u8;
                }
            }
            Body::Chained(chain) => self.cells.append(chain, more),
            _ => {}
        }
    }

    /// Passes the stored bytes of a body to `sink` with their offsets.
    pub fn read(&mut self, body: Body, mut sink: impl FnMut(usize, &[u8])) {
        match body {
            Body::Inline { bytes, len } => sink(0, bytes.get(..len.into()).unwrap_or_default()),
            Body::Chained(chain) => self.cells.read(chain, sink),
            _ => {}
        }
    }

    /// Frees the cells of a body.
    pub fn release(&mut self, body: Body) {
        if let Body::Chained(chain) = body {
            self.cells.release(chain);
        }
    }

    /// Gives an entry another body, and frees the cells of the old one.
    pub fn replace_body(&mut self, slot: Slot, body: Body) {
        let old = core::mem::replace(&mut self.entries[slot].body, body);
        self.release(old);
    }
}

fn has_key(entries: &Pool<Entry>, tag: Tag, source: Option<Peer>) -> impl Fn(Slot) -> bool {
    move |slot| {
        let envelope = &entries[slot].envelope;
        envelope.tag == tag && source.is_none_or(|source| envelope.source == source)
    }
}
