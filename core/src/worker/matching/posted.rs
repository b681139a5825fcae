//! The receives that are waiting for a message.
//!
//! A new receive is only appended to a list, and messages that come in the order of their receives
//! take those from the front. An arrival that has to look further hashes each receive that it
//! passes, so no later one passes it again.

use super::{MAX_SHAPES, Shape};
use crate::SetupError;
use crate::worker::label::{Filter, Peer, Tag};
use crate::worker::request::{QUEUE, RequestList, RequestState, Stage};
use crate::worker::state::State;
use crate::worker::storage::{Index, Layout, RequestId, kind};

/// What a posted receive waits for, and its place among the others.
#[derive(Clone, Copy, Debug)]
pub struct Posted {
    pub filter: Filter,
    order: u64,
    /// The index of the shape under which it is hashed, once it is.
    shape: Option<u8>,
}

pub struct PostedQueue {
    /// The receives that have not been hashed, which are all later than those that have.
    recent: RequestList<QUEUE>,
    pub index: Index<kind::Request>,
    /// Each shape, with the number of receives under it. The last has some.
    shapes: heapless::Vec<(Shape, u32), MAX_SHAPES>,
    next_order: u64,
}

impl PostedQueue {
    pub fn new(layout: &mut Layout, requests: usize) -> Result<Self, SetupError> {
        let index = Index::new(layout, requests)?;
        Ok(Self { recent: RequestList::EMPTY, index, shapes: heapless::Vec::new(), next_order: 0 })
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && !self.has_hashed()
    }

    #[inline(always)]
    pub fn has_hashed(&self) -> bool {
        !self.shapes.is_empty()
    }

    /// The shape of all the hashed receives, if they have but one.
    #[inline(always)]
    pub fn lone_shape(&self) -> Option<Shape> {
        if let [(shape, _)] = self.shapes[..] { Some(shape) } else { None }
    }

    /// Gives a new receive its place in the order of matching.
    #[inline]
    pub const fn number(&mut self, filter: Filter) -> Posted {
        self.next_order += 1;
        Posted { filter, order: self.next_order, shape: None }
    }

    /// Notes that a later receive than all the others has taken a message.
    #[inline]
    pub const fn pass_turn(&mut self) {
        self.next_order += 1;
    }

    /// Whether no receive has been started since this one.
    pub const fn is_latest(&self, receive: &Posted) -> bool {
        receive.order == self.next_order
    }

    /// Counts a receive under a shape, and gives the index of that. If too many masks are in use,
    /// it goes under the shape of `Filter::ANY`, whose one queue is searched in order.
    fn count_under(&mut self, wanted: Shape, tag_mask: Option<u64>) -> usize {
        let in_use = self.shapes.iter().filter(|(_, receives)| *receives > 0);
        let others = in_use.map(|&(shape, _)| shape).filter(|&shape| shape != wanted);
        let shape = if wanted.fits(others, tag_mask) { wanted } else { Shape::of(&Filter::ANY) };
        let same = self.shapes.iter().position(|&(other, receives)| other == shape && receives > 0);
        let vacant = || self.shapes.iter().position(|&(_, receives)| receives == 0);
        let position = same.or_else(vacant).unwrap_or(self.shapes.len());
        match self.shapes.get_mut(position) {
            Some(entry) => *entry = (shape, entry.1 + 1),
            // `fits` leaves a place for every shape that it admits.
            None => _ = self.shapes.push((shape, 1)),
        }
        position
    }
}

#[inline(always)]
fn accepts(request: &RequestState, tag: Tag, source: Peer) -> bool {
    request.posted().is_some_and(|posted| posted.filter.accepts(tag, source))
}

impl State {
    /// Appends a new receive, whose stage is posted.
    #[inline(always)]
    pub fn append_posted(&mut self, id: RequestId) {
        self.posted.recent.push_back(&mut self.requests, id);
    }

    /// Removes the oldest receive that has not been hashed, if it accepts a message and `is_wanted`.
    /// The caller knows that no hashed one accepts that, and gives the receive its next stage.
    #[inline(always)]
    pub fn take_oldest_recent(
        &mut self,
        tag: Tag,
        source: Peer,
        is_wanted: impl FnOnce(&RequestState) -> bool,
    ) -> Option<(RequestId, &mut RequestState)> {
        self.posted.recent.pop_front_if(
            &mut self.requests,
            #[inline(always)]
            |request| accepts(request, tag, source) && is_wanted(request),
        )
    }

    /// Whether some hashed receive has the hash of a message, and so is likely to accept it.
    #[inline(always)]
    pub fn may_have_hashed(&self, tag: Tag, source: Peer) -> bool {
        self.posted.shapes.iter().any(|&(shape, _)| self.has_hash(shape, tag, source))
    }

    /// The same, among the receives of one shape.
    #[inline(always)]
    pub fn has_hash(&self, shape: Shape, tag: Tag, source: Peer) -> bool {
        self.posted.index.first(&self.requests, shape.hash(tag, Some(source))).is_some()
    }

    /// The earliest receive that accepts a message.
    #[inline(always)]
    pub fn find_posted(&mut self, tag: Tag, source: Peer) -> Option<RequestId> {
        if self.posted.is_empty() { None } else { self.search_posted(tag, source) }
    }

    #[inline(never)]
    fn search_posted(&mut self, tag: Tag, source: Peer) -> Option<RequestId> {
        self.find_hashed(tag, source).or_else(|| {
            while !accepts(&self.requests[self.posted.recent.front()?], tag, source) {
                self.hash_oldest_recent();
            }
            self.posted.recent.front()
        })
    }

    fn find_hashed(&self, tag: Tag, source: Peer) -> Option<RequestId> {
        let order = |id: RequestId| self.requests[id].posted().map(|posted| posted.order);
        let mut earliest = None;
        for (shape, _) in &self.posted.shapes {
            let hash = shape.hash(tag, Some(source));
            if let Some(id) = self
                .posted
                .index
                .find(&self.requests, hash, |request| accepts(request, tag, source))
                && earliest.is_none_or(|other| order(id) < order(other))
            {
                earliest = Some(id);
            }
        }
        earliest
    }

    fn hash_oldest_recent(&mut self) {
        if let Some(id) = self.posted.recent.pop_front(&mut self.requests) {
            let hash = self.admit_to_index(id);
            self.posted.index.push(&mut self.requests, hash, id);
        }
    }

    /// Hashes every receive, so that each one that names a peer is in that peer's list.
    pub fn hash_all_posted(&mut self) {
        while !self.posted.recent.is_empty() {
            self.hash_oldest_recent();
        }
    }

    /// Puts a receive that has lost its message back in its old place. Its stage is posted.
    pub fn reinsert_posted(&mut self, id: RequestId) {
        self.hash_all_posted();
        let order = |request: &RequestState| request.posted().map(|posted| posted.order);
        let (hash, own) = (self.admit_to_index(id), order(&self.requests[id]));
        self.posted.index.insert(&mut self.requests, hash, id, |other| Some(order(other) > own));
    }

    /// Accounts for a receive that is about to join the index, and gives its hash.
    fn admit_to_index(&mut self, id: RequestId) -> u32 {
        let Stage::Posted(Posted { filter, shape, .. }, _) = &mut self.requests[id].stage else {
            return 0;
        };
        let position = self.posted.count_under(Shape::of(filter), self.config.tag_mask);
        *shape = Some(position as u8);
        let Filter { tag, source, .. } = *filter;
        if let Some(source) = source {
            self.peers[source.0.id].requests.push_back(&mut self.requests, id);
        }
        self.posted.shapes.get(position).map_or(0, |(shape, _)| shape.hash(tag, source))
    }

    /// Takes a receive out of the queue. The caller gives it its next stage.
    pub fn remove_posted(&mut self, id: RequestId) {
        let Some(&Posted { filter, shape: Some(shape), .. }) = self.requests[id].posted() else {
            self.posted.recent.remove(&mut self.requests, id);
            return;
        };
        if let Some(source) = filter.source {
            self.peers[source.0.id].requests.remove(&mut self.requests, id);
        }
        let PostedQueue { shapes, index, .. } = &mut self.posted;
        index.remove(&mut self.requests, id);
        shapes.get_mut(usize::from(shape)).into_iter().for_each(|(_, receives)| *receives -= 1);
        while let Some((_, 0)) = shapes.last() {
            shapes.pop();
        }
    }
}
