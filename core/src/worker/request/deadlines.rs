//! The requests that have a deadline, as a binary heap with the earliest first.

use super::Requests;
use crate::worker::storage::{Layout, RequestId, Reserved};
use crate::{Instant, SetupError};

/// Each request in it knows its position, so that it can leave without a search.
pub struct Deadlines(Reserved<(Instant, RequestId)>);

impl Deadlines {
    pub const fn storage_bytes(requests: usize) -> usize {
        Reserved::<(Instant, RequestId)>::storage_bytes(requests)
    }

    pub fn new(layout: &mut Layout, requests: usize) -> Result<Self, SetupError> {
        Reserved::new(layout, requests).map(Self)
    }

    #[inline]
    pub fn earliest(&self) -> Option<(Instant, RequestId)> {
        self.0.first().copied()
    }

    /// Gives a request a deadline, in place of any that it has.
    pub fn set(&mut self, requests: &mut Requests, id: RequestId, deadline: Instant) {
        self.clear(requests, id);
        self.0.push((deadline, id));
        self.sift(requests, self.0.len() - 1);
    }

    /// Takes a request's deadline away, and returns it.
    #[inline]
    pub fn clear(&mut self, requests: &mut Requests, id: RequestId) -> Option<Instant> {
        let position = requests[id].attachments.as_mut()?.deadline.take()? as usize;
        Some(self.remove(requests, position))
    }

    #[inline(never)]
    fn remove(&mut self, requests: &mut Requests, position: usize) -> Instant {
        let (deadline, last) = (self.0[position].0, self.0.len() - 1);
        self.0.swap(position, last);
        self.0.truncate(last);
        if position < last {
            self.sift(requests, position);
        }
        deadline
    }

    /// Moves the entry at `position` up or down to where it belongs.
    fn sift(&mut self, requests: &mut Requests, mut position: usize) {
        let heap = &mut self.0[..];
        let entry = heap[position];
        loop {
            let parent = position.checked_sub(1).map(|before| before / 2);
            let children = (2 * position + 1..heap.len()).take(2);
            let child = children.min_by_key(|&child| heap[child].0);
            let up = parent.filter(|&parent| heap[parent].0 > entry.0);
            let next = up.or(child.filter(|&child| heap[child].0 < entry.0));
            heap[position] = next.map_or(entry, |next| heap[next]);
            requests[heap[position].1].attach().deadline = Some(position as u32);
            let Some(next) = next else { return };
            position = next;
        }
    }

    pub fn trim(&mut self) {
        self.0.trim();
    }
}
