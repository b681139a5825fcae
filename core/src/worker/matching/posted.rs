//! The receives that are waiting for a message.

use super::{MAX_SHAPES, Shape};
use crate::SetupError;
use crate::worker::label::{Filter, Peer, Tag};
use crate::worker::storage::{Index, Layout, RequestId, Slab, kind};

/// What a posted receive waits for, and its place among the others.
#[derive(Clone, Copy, Debug)]
pub struct Posted {
    pub filter: Filter,
    order: u64,
    /// The index of the shape under which it is hashed.
    shape: u8,
}

/// A request, as the posted queue sees it.
pub trait Receive {
    fn posted(&self) -> Option<&Posted>;
}

pub struct PostedQueue {
    pub index: Index<kind::Request>,
    /// Each shape, with the number of receives under it. Those from `shapes_used` on have none.
    shapes: [(Shape, u32); MAX_SHAPES],
    shapes_used: usize,
    tag_mask: Option<u64>,
    next_order: u64,
}

impl PostedQueue {
    pub fn new(
        layout: &mut Layout,
        requests: usize,
        tag_mask: Option<u64>,
    ) -> Result<Self, SetupError> {
        let index = Index::new(layout, requests)?;
        Ok(Self { index, shapes: Default::default(), shapes_used: 0, tag_mask, next_order: 0 })
    }

    /// Gives a new receive its place in the order of matching.
    #[inline]
    pub const fn number(&mut self, filter: Filter) -> Posted {
        self.next_order += 1;
        Posted { filter, order: self.next_order, shape: 0 }
    }

    /// Counts a receive under its shape, and gives its hash. The caller stores the state in the
    /// request, and adds that to the index.
    #[inline]
    pub fn admit(&mut self, Posted { filter, order, .. }: Posted) -> (Posted, u32) {
        let wanted = Shape::of(&filter);
        let position = self.shapes.iter().position(|&(shape, _)| shape == wanted);
        let position = position.unwrap_or_else(|| self.add_shape(wanted));
        let (shape, receives) = &mut self.shapes[position];
        *receives += 1;
        self.shapes_used = self.shapes_used.max(position + 1);
        (Posted { filter, order, shape: position as u8 }, shape.hash(filter.tag, filter.source))
    }

    /// Finds a place for a shape that has none. If too many masks are in use, the receive goes
    /// under the shape of `Filter::ANY`, whose one queue is searched in order.
    #[cold]
    fn add_shape(&mut self, wanted: Shape) -> usize {
        let in_use = self.shapes.iter().filter(|(_, receives)| *receives > 0);
        let fits = wanted.fits(in_use.map(|&(shape, _)| shape), self.tag_mask);
        let shape = if fits { wanted } else { Shape::of(&Filter::ANY) };
        let same = self.shapes.iter().position(|&(other, count)| other == shape && count > 0);
        let vacant = || self.shapes.iter().position(|&(_, receives)| receives == 0);
        let position = same.or_else(vacant).unwrap_or_default();
        self.shapes[position].0 = shape;
        position
    }

    /// Puts a receive that has lost its message back in its old place among those with its hash.
    pub fn reinsert<T: Receive, const N: usize>(
        &mut self,
        requests: &mut Slab<T, kind::Request, N>,
        hash: u32,
        id: RequestId,
    ) {
        let order = |request: &T| request.posted().map(|posted| posted.order);
        let own = order(&requests[id]);
        self.index.insert(requests, hash, id, |other| order(other) > own);
    }

    /// The earliest receive that accepts a message.
    #[inline]
    pub fn find<T: Receive, const N: usize>(
        &self,
        requests: &Slab<T, kind::Request, N>,
        tag: Tag,
        source: Peer,
    ) -> Option<RequestId> {
        let mut earliest = None;
        let mut earliest_order = u64::MAX;
        for (shape, _) in self.shapes.iter().take(self.shapes_used) {
            let accepts = |request: &T| {
                request.posted().is_some_and(|posted| posted.filter.accepts(tag, source))
            };
            if let Some(id) = self.index.find(requests, shape.hash(tag, Some(source)), accepts)
                && let Some(posted) = requests[id].posted()
                && posted.order < earliest_order
            {
                earliest = Some(id);
                earliest_order = posted.order;
            }
        }
        earliest
    }

    /// Removes a receive that is posted as `posted`.
    #[inline]
    pub fn remove<T, const N: usize>(
        &mut self,
        requests: &mut Slab<T, kind::Request, N>,
        id: RequestId,
        posted: &Posted,
    ) {
        self.index.remove(requests, id);
        let (_, receives) = &mut self.shapes[usize::from(posted.shape)];
        *receives -= 1;
        if *receives == 0 {
            let used = self.shapes.iter().take(self.shapes_used).rposition(|&(_, count)| count > 0);
            self.shapes_used = used.map_or(0, |last| last + 1);
        }
    }
}
