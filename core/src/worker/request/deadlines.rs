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
        self.sift(requests, self.0.len() - 1, (deadline, id));
    }

    /// Takes a request's deadline away, and returns it.
    #[inline]
    pub fn clear(&mut self, requests: &mut Requests, id: RequestId) -> Option<Instant> {
        let position = requests[id].attachments.as_mut()?.deadline.take()? as usize;
        self.remove(requests, position)
    }

    #[inline(never)]
    fn remove(&mut self, requests: &mut Requests, position: usize) -> Option<Instant> {
        let (deadline, _) = *self.0.get(position)?;
        let last = self.0.pop()?;
        if position < self.0.len() {
            self.sift(requests, position, last);
        }
        Some(deadline)
    }

    /// Puts `entry` where it belongs, by moving the hole at `position` up or down.
    fn sift(&mut self, requests: &mut Requests, mut position: usize, entry: (Instant, RequestId)) {
        loop {
            let at = |position: usize| self.0.get(position).map(|&other| (position, other));
            let parent = position.checked_sub(1).and_then(|before| at(before / 2));
            let children = at(2 * position + 1).into_iter().chain(at(2 * position + 2));
            let child = children.min_by_key(|(_, (deadline, _))| *deadline);
            let up = parent.filter(|(_, (deadline, _))| *deadline > entry.0);
            let next = up.or(child.filter(|(_, (deadline, _))| *deadline < entry.0));
            let Some(hole) = self.0.get_mut(position) else { return };
            *hole = next.map_or(entry, |(_, moved)| moved);
            requests[hole.1].attach().deadline = Some(position as u32);
            let Some((next, _)) = next else { return };
            position = next;
        }
    }

    pub fn trim(&mut self) {
        self.0.trim();
    }
}
