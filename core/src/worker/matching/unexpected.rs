//! The messages that no receive has matched yet.
//!
//! An arrival is only appended to a list, and a program that receives in the order of arrival takes
//! it from the front. A search that has to look further hashes each message that it passes, so no
//! later search of the same shape passes it again.

use core::cell::RefCell;

use super::{Body, Cells, MAX_SHAPES, Message, Place, Rts, Shape, hash};
use crate::proto::MAX_LANES;
use crate::worker::label::{Envelope, Filter};
use crate::worker::storage::{Blank, Handle, Id, Index, Layout, List, MessageId, Slab, kind};
use crate::worker::wire::{RemoteBuffers, WireId};
use crate::{Error, IS_MICROCONTROLLER, SetupError};

/// A microcontroller's queue is short, so it is always searched in order.
pub const HASHES: bool = !IS_MICROCONTROLLER;

/// The link for the one queue that a message waits in.
pub const QUEUE: usize = 0;
/// The link for the list of all a peer's messages.
const PEER: usize = 1;

type Messages = Slab<Message, kind::Message, 2>;
type Nodes = Slab<Node, kind::Node, 2>;
type Stripes = Slab<RemoteBuffers, kind::Stripes, 1>;
type NodeId = Id<kind::Node>;

/// A message's entry in the index, under one key.
struct Node {
    message: MessageId,
    /// The shape that it is hashed by, or `None` for its sender's id.
    shape: Option<u8>,
    /// The message's node for another shape.
    sibling: Option<NodeId>,
}

/// What searches have learnt so far.
struct Searches {
    nodes: Nodes,
    index: Index<kind::Node>,
    /// Each shape, and the last message of the queue that has been hashed by it.
    shapes: heapless::Vec<(Shape, Option<MessageId>), MAX_SHAPES>,
}

/// All the messages of one peer, wherever they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct PeerMessages {
    pub list: List<kind::Message, PEER>,
    /// The last that has been hashed by its sender's id.
    hashed_to: Option<MessageId>,
}

pub struct UnexpectedQueue {
    pub messages: Messages,
    pub cells: Cells,
    /// The keys of striped messages, which would make every message's record a third larger.
    pub stripes: Stripes,
    /// The messages at [`Place::Unexpected`], in the order of arrival.
    tagged: List<kind::Message, QUEUE>,
    /// Those at [`Place::Active`].
    pub active: List<kind::Message, QUEUE>,
    /// In a cell, because a probe searches through a shared reference.
    searches: RefCell<Searches>,
    /// The message that was last put back, near which the next is likely to belong.
    put_back: Option<Handle<kind::Message>>,
    tag_mask: Option<u64>,
    /// The number of messages that have had a record.
    pub arrivals: u64,
}

impl UnexpectedQueue {
    /// The most that a message takes without its payload, with the two nodes that it may count on.
    pub const MESSAGE_BYTES: usize =
        Messages::RECORD_BYTES + 2 * (Nodes::RECORD_BYTES + Index::<kind::Node>::ITEM_BYTES);

    pub const fn storage_bytes([messages, nodes, cells, stripes]: [usize; 4]) -> usize {
        Messages::storage_bytes(messages)
            .saturating_add(Nodes::storage_bytes(nodes))
            .saturating_add(Index::<kind::Node>::storage_bytes(nodes))
            .saturating_add(Cells::storage_bytes(cells))
            .saturating_add(Stripes::storage_bytes(stripes))
    }

    /// With fewer `nodes` than its searches could use, it searches the rest in order.
    pub fn new(
        layout: &mut Layout,
        [messages, nodes, cells, stripes]: [usize; 4],
        tag_mask: Option<u64>,
    ) -> Result<Self, SetupError> {
        let index = Index::new(layout, nodes)?;
        let nodes = Slab::new(layout, nodes)?;
        Ok(Self {
            messages: Slab::new(layout, messages)?,
            cells: Cells::new(layout, cells)?,
            stripes: Slab::new(layout, stripes)?,
            tagged: List::EMPTY,
            active: List::EMPTY,
            searches: RefCell::new(Searches { nodes, index, shapes: heapless::Vec::new() }),
            put_back: None,
            tag_mask,
            arrivals: 0,
        })
    }

    /// Records an arrival, which is in no queue yet. Its sender's credits have made sure of room.
    #[inline]
    pub fn insert(
        &mut self,
        from: &mut PeerMessages,
        envelope: Envelope,
        sender: WireId,
        body: Body,
        cells: u32,
    ) -> Option<MessageId> {
        self.arrivals += 1;
        let (handle, _) =
            self.messages.insert(|| Message::new(envelope, sender, body, cells, self.arrivals))?;
        from.list.push_back(&mut self.messages, handle.id);
        Some(handle.id)
    }

    /// Frees a message that is in no queue, with its cells.
    #[inline]
    pub fn remove(&mut self, from: &mut PeerMessages, id: MessageId) {
        let previous = from.list.remove(&mut self.messages, id);
        if from.hashed_to == Some(id) {
            from.hashed_to = previous;
        }
        self.searches.get_mut().remove(self.messages[id].sender_node.take());
        self.set_body(id, Body::Held);
        self.messages.remove(id);
    }

    /// Gives a message another body, and frees what the old one held.
    #[inline]
    pub fn set_body(&mut self, id: MessageId, body: Body) {
        match core::mem::replace(&mut self.messages[id].body, body) {
            Body::Fragments { mut chain, .. } => self.cells.release(&mut chain),
            Body::Remote(Rts { stripes: Some(stripes), .. }) if MAX_LANES > 1 => {
                self.stripes.remove(stripes)
            }
            _ => {}
        }
    }

    /// Passes what is stored of a message to `sink` with its offsets, until that fails.
    pub fn read(
        &self,
        id: MessageId,
        mut sink: impl FnMut(usize, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let message = &self.messages[id];
        match &message.body {
            Body::Inline(bytes) => sink(0, bytes.get(..message.envelope.len).unwrap_or(bytes)),
            Body::Fragments { chain, .. } => self.cells.read(*chain, sink),
            Body::Lost(error) => Err(*error),
            Body::Remote(_) | Body::Held => Ok(()),
        }
    }

    /// Whether a new receive could match nothing.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.tagged.is_empty()
    }

    /// Whether `first` arrived before `second`.
    pub fn is_earlier(&self, first: MessageId, second: MessageId) -> bool {
        self.messages[first].order < self.messages[second].order
    }

    /// Puts a message in the unexpected queue, at its place in the order of arrival.
    #[inline]
    pub fn enqueue(&mut self, id: MessageId) {
        self.messages[id].place = Place::Unexpected;
        if self.tagged.back().is_none_or(|last| self.is_earlier(last, id)) {
            self.tagged.push_back(&mut self.messages, id);
        } else {
            self.enqueue_within(id);
        }
    }

    #[cold]
    fn enqueue_within(&mut self, id: MessageId) {
        let messages = &self.messages;
        let is_earlier = |&other: &MessageId| messages[other].order < messages[id].order;
        let hint = self.put_back.replace(messages.handle(id));
        let hint = hint
            .filter(|&hint| messages.get(hint).is_some_and(|hint| hint.place == Place::Unexpected));
        let mut previous = hint.map(|hint| hint.id).filter(is_earlier);
        while let next @ Some(_) = self.tagged.after(messages, previous).filter(is_earlier) {
            previous = next;
        }
        if HASHES {
            self.hash_if_passed(id);
        }
        self.tagged.insert_after(&mut self.messages, previous, id);
    }

    /// Hashes a message that is put back among those that have been. With no node for it, they all
    /// start anew.
    fn hash_if_passed(&mut self, id: MessageId) {
        let messages = &self.messages;
        let is_earlier = |&other: &MessageId| messages[other].order < messages[id].order;
        let searches = self.searches.get_mut();
        let Envelope { tag, source, .. } = messages[id].envelope;
        for (position, (shape, hashed_to)) in searches.shapes.clone().into_iter().enumerate() {
            if hashed_to.is_none_or(|last| is_earlier(&last)) {
                continue;
            } else if let Some(node) = searches.add_node(&messages[id], id, Some(position as u8)) {
                let is_later = |node: &Node| {
                    (node.shape == Some(position as u8)).then(|| !is_earlier(&node.message))
                };
                searches.index.insert(
                    &mut searches.nodes,
                    shape.hash(tag, Some(source)),
                    node,
                    is_later,
                );
            } else {
                searches.shapes.clear();
                self.tagged
                    .iter(messages)
                    .chain([id])
                    .for_each(|other| searches.remove(messages[other].shape_nodes.take()));
                break;
            }
        }
    }

    /// Moves a message to `place`, out of the unexpected queue or that of active messages.
    #[inline]
    pub fn dequeue(&mut self, id: MessageId, place: Place) {
        match core::mem::replace(&mut self.messages[id].place, place) {
            Place::Active => _ = self.active.remove(&mut self.messages, id),
            Place::Unexpected if !HASHES => _ = self.tagged.remove(&mut self.messages, id),
            Place::Unexpected => {
                let previous = self.tagged.remove(&mut self.messages, id);
                let searches = self.searches.get_mut();
                searches.remove(self.messages[id].shape_nodes.take());
                for (_, hashed_to) in &mut searches.shapes {
                    *hashed_to = if *hashed_to == Some(id) { previous } else { *hashed_to };
                }
                if self.tagged.is_empty() {
                    searches.shapes.clear();
                }
            }
            _ => {}
        }
    }

    /// The earliest message of the unexpected queue that `filter` accepts.
    #[inline]
    pub fn find(&self, filter: &Filter) -> Option<MessageId> {
        let first = self.tagged.front()?;
        let Envelope { tag, source, .. } = self.messages[first].envelope;
        if filter.accepts(tag, source) { Some(first) } else { self.search(filter) }
    }

    #[inline(never)]
    fn search(&self, filter: &Filter) -> Option<MessageId> {
        let accepts =
            |message: &Message| filter.accepts(message.envelope.tag, message.envelope.source);
        let in_order = || self.tagged.iter(&self.messages).find(|&id| accepts(&self.messages[id]));
        if !HASHES {
            return in_order();
        }
        let searches = &mut *self.searches.borrow_mut();
        let shape = Shape::of(filter);
        let Some(position) = searches.position_of(shape, self.tag_mask) else { return in_order() };
        let key = Key {
            shape: Some(position as u8),
            hash: shape.hash(filter.tag, filter.source),
            hash_of: &|message| shape.hash(message.envelope.tag, Some(message.envelope.source)),
            accepts: &accepts,
        };
        let mut hashed_to = searches.shapes[position].1;
        let found = searches.search(&self.messages, self.tagged, &mut hashed_to, key);
        searches.shapes[position].1 = hashed_to;
        found
    }

    /// The message that a peer's request has sent, wherever that is.
    pub fn find_sent_by(&mut self, from: &mut PeerMessages, sender: WireId) -> Option<MessageId> {
        if !HASHES {
            return from.list.iter(&self.messages).find(|&id| self.messages[id].sender == sender);
        }
        let source = self.messages[from.list.front()?].envelope.source;
        let hash_of = |sender: WireId| hash(sender.to_bits(), source.0.to_bits());
        let key = Key {
            shape: None,
            hash: hash_of(sender),
            hash_of: &|message| hash_of(message.sender),
            accepts: &|message| message.sender == sender && message.envelope.source == source,
        };
        self.searches.get_mut().search(&self.messages, from.list, &mut from.hashed_to, key)
    }

    /// The bytes that a trim might release.
    #[inline]
    pub const fn spare_bytes(&self) -> usize {
        self.messages.spare_bytes() + self.cells.0.spare_bytes()
    }

    /// Releases the storage that a burst has left unused.
    pub fn trim(&mut self) {
        let Searches { nodes, index, .. } = self.searches.get_mut();
        index.trim(nodes);
        nodes.trim();
        self.messages.trim();
        self.cells.0.trim();
    }
}

/// What one search looks for.
struct Key<'a> {
    shape: Option<u8>,
    hash: u32,
    hash_of: &'a dyn Fn(&Message) -> u32,
    accepts: &'a dyn Fn(&Message) -> bool,
}

impl Searches {
    fn position_of(&mut self, shape: Shape, tag_mask: Option<u64>) -> Option<usize> {
        let others = self.shapes.iter().map(|&(other, _)| other);
        if let Some(position) = others.clone().position(|other| other == shape) {
            return Some(position);
        }
        shape.fits(others, tag_mask).then(|| self.shapes.push((shape, None)).ok())??;
        Some(self.shapes.len() - 1)
    }

    /// The first message of `list` that has `key`: among those that have been hashed, which end at
    /// `hashed_to`, and then among the rest, which are hashed on the way.
    fn search<const LINK: usize>(
        &mut self,
        messages: &Messages,
        list: List<kind::Message, LINK>,
        hashed_to: &mut Option<MessageId>,
        key: Key<'_>,
    ) -> Option<MessageId> {
        let has_key =
            |node: &Node| node.shape == key.shape && (key.accepts)(&messages[node.message]);
        if let Some(node) = self.index.find(&self.nodes, key.hash, has_key) {
            return Some(self.nodes[node].message);
        }
        let mut previous = *hashed_to;
        loop {
            let id = list.after(messages, previous)?;
            let message = &messages[id];
            if (key.accepts)(message) {
                return Some(id);
            }
            if previous == *hashed_to
                && let Some(node) = self.add_node(message, id, key.shape)
            {
                self.index.push(&mut self.nodes, (key.hash_of)(message), node);
                *hashed_to = Some(id);
            }
            previous = Some(id);
        }
    }

    /// Gives a message a node, which the caller adds to the index.
    fn add_node(&mut self, message: &Message, id: MessageId, shape: Option<u8>) -> Option<NodeId> {
        let first = if shape.is_some() { &message.shape_nodes } else { &message.sender_node };
        let node = self.nodes.insert(|| Node { message: id, shape, sibling: first.get() })?.0.id;
        first.set(Some(node));
        Some(node)
    }

    /// Frees a node and its siblings.
    #[inline]
    fn remove(&mut self, mut next: Option<NodeId>) {
        while HASHES && let Some(node) = next {
            next = self.remove_node(node);
        }
    }

    /// Frees a node, and gives its sibling.
    #[inline(never)]
    fn remove_node(&mut self, node: NodeId) -> Option<NodeId> {
        let sibling = self.nodes[node].sibling;
        self.index.remove(&mut self.nodes, node);
        self.nodes.remove(node);
        sibling
    }
}

impl Blank for Node {
    fn blank() -> Self {
        Self { message: Handle::from_bits(0).id, shape: None, sibling: None }
    }
}

impl Blank for RemoteBuffers {
    fn blank() -> Self {
        Self::default()
    }
}
