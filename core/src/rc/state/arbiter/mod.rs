//! The pending queues, and the order in which they are served.
//!
//! ```text
//! ready:  group 3 -> group 0 -> group 7        each takes one turn, then goes to the back
//!            |          |          |
//!         request    request    request        first in, first out
//!            |                     |
//!         request               request
//! ```
//!
//! There is a group for each endpoint. A pass is [`begin`](Arbiter::begin), then
//! [`offer`](Arbiter::offer) and [`settle`](Arbiter::settle) in turn. Nothing is borrowed between
//! those two, so whoever runs a request may queue and remove others.

#[cfg(test)]
mod tests;

use super::Share;
use crate::collections::{Pool, Queue, Slot, Token};
use crate::memory::Arena;
use crate::{Config, SetupError};

/// What to do once a request has had its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Remove it.
    Remove,
    /// Keep it, and come back to its group in this pass.
    NextGroup,
    /// Keep it, and leave its group out until that is scheduled again.
    Deschedule,
    /// Keep it, and come back to its group in the next pass.
    Reschedule,
    /// Keep it first of all, and end the pass.
    Stop,
    /// Keep it, and leave its group in line until that is [called](Arbiter::call).
    Await(Line),
}

/// A pool that groups can wait for in line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    SendBuffers,
    Completions,
}

#[derive(Debug, Default)]
struct Node {
    group: Slot,
    user_data: u64,
}

#[derive(Debug, Default)]
struct Group {
    requests: Queue,
    len: u16,
    /// It is in `ready`, `later` or a line. It stays there when emptied, until its turn comes.
    scheduled: bool,
}

#[derive(Debug)]
pub struct Arbiter {
    nodes: Pool<Node>,
    /// Used as a table: the pool only lends its links.
    groups: Pool<Group>,
    ready: Queue,
    later: Queue,
    lines: [Queue; 2],
    /// Nodes for requests other than a group's first.
    shared_nodes: usize,
    len: usize,
    /// The node that is between `offer` and `settle`.
    running: Option<Slot>,
    turns_left: usize,
    /// A pass could get further than the last one did.
    runnable: bool,
}

impl Arbiter {
    const fn nodes(config: &Config) -> usize {
        config.max_pending as usize + config.max_endpoints as usize
    }

    pub const fn storage_bytes(config: &Config) -> usize {
        Pool::<Node>::storage_bytes(Self::nodes(config))
            + Pool::<Group>::storage_bytes(config.max_endpoints as usize)
    }

    pub fn new(arena: &mut Arena, config: &Config) -> Result<Self, SetupError> {
        Ok(Self {
            nodes: Pool::new(arena, Self::nodes(config))?,
            groups: Pool::new(arena, config.max_endpoints.into())?,
            ready: Queue::default(),
            later: Queue::default(),
            lines: Default::default(),
            shared_nodes: config.max_pending.into(),
            len: 0,
            running: None,
            turns_left: 0,
            runnable: false,
        })
    }

    /// Appends a request, if the group's share allows. It does not schedule the group.
    pub fn push(&mut self, group: Slot, user_data: u64) -> Option<Token> {
        let state = &mut self.groups[group];
        if let Some(shared) = state.len.checked_sub(1) {
            Share::default().allows(shared, 1, self.shared_nodes).then_some(())?;
            self.shared_nodes -= 1;
        }
        let token = self.nodes.insert(Node { group, user_data })?;
        state.requests.push_back(&mut self.nodes, token.slot());
        state.len += 1;
        self.len += 1;
        Some(token)
    }

    /// Gives the group a place at the back, if it has requests and no place.
    pub fn schedule(&mut self, group: Slot) {
        let state = &mut self.groups[group];
        if !state.requests.is_empty() {
            self.runnable = true;
            if !core::mem::replace(&mut state.scheduled, true) {
                self.ready.push_back(&mut self.groups, group);
            }
        }
    }

    /// Removes the request of `token`, unless it is running. Returns its group and data.
    pub fn remove(&mut self, token: Token) -> Option<(Slot, u64)> {
        let group = self.nodes.get(token).filter(|_| self.running != Some(token.slot()))?.group;
        Some((group, self.unlink(group, |node| node == token.slot())?))
    }

    /// Removes the group's requests, other than one that is running.
    pub fn purge(&mut self, group: Slot, purged: impl FnMut(u64)) {
        let running = self.running;
        core::iter::from_fn(|| self.unlink(group, |node| Some(node) != running)).for_each(purged);
    }

    fn unlink(&mut self, group: Slot, wanted: impl FnMut(Slot) -> bool) -> Option<u64> {
        let state = &mut self.groups[group];
        let node = state.requests.remove_first(&mut self.nodes, wanted)?;
        state.len -= 1;
        self.len -= 1;
        self.shared_nodes += usize::from(state.len > 0);
        Some(self.nodes.remove(node).user_data)
    }

    /// The group's requests, a running one included.
    pub fn queued(&self, group: Slot) -> u16 {
        self.groups[group].len
    }

    /// The requests of all groups.
    pub const fn total_queued(&self) -> usize {
        self.len
    }

    /// Whether one of the group's requests is running.
    pub fn is_running(&self, group: Slot) -> bool {
        self.running.is_some_and(|node| self.nodes[node].group == group)
    }

    /// Whether any group has a place.
    #[inline]
    pub const fn is_scheduled(&self) -> bool {
        !(self.ready.is_empty() && self.later.is_empty() && self.has_no_line())
    }

    const fn has_no_line(&self) -> bool {
        self.lines[0].is_empty() && self.lines[1].is_empty()
    }

    /// Gives up to `count` groups of a line a turn in the next pass. Returns whether there were any.
    pub fn call(&mut self, line: Line, count: usize) -> bool {
        let mut called = 0;
        while called < count
            && let Some(group) = self.lines[line as usize].pop_front(&mut self.groups)
        {
            self.later.push_back(&mut self.groups, group);
            called += 1;
        }
        called > 0
    }

    /// Notes that something which a scheduled group may be waiting for has come back.
    pub const fn mark_runnable(&mut self) {
        self.runnable = true;
    }

    /// Whether another pass now could do more than the last did.
    pub const fn is_runnable(&self) -> bool {
        self.runnable && self.is_scheduled()
    }

    /// Starts a pass in which at most `turns` requests get anywhere.
    pub fn begin(&mut self, turns: usize) {
        self.ready.prepend(&mut self.groups, &mut self.later);
        self.running = None;
        self.turns_left = turns;
        self.runnable = false;
    }

    /// The next group and its first request, until the pass is over.
    pub fn offer(&mut self) -> Option<(Slot, u64)> {
        while self.turns_left > 0 {
            let group = self.ready.front()?;
            self.running = self.groups[group].requests.front();
            match self.running {
                Some(node) => return Some((group, self.nodes[node].user_data)),
                None => self.leave_front(),
            }
        }
        None
    }

    /// Ends the turn of the request that was offered.
    pub fn settle(&mut self, verdict: Verdict) {
        let (Some(node), Some(group)) = (self.running.take(), self.ready.front()) else { return };
        match verdict {
            Verdict::Remove | Verdict::NextGroup => {
                if verdict == Verdict::Remove {
                    self.unlink(group, |slot| slot == node);
                }
                self.leave_front();
                if !self.groups[group].requests.is_empty() {
                    self.groups[group].scheduled = true;
                    self.ready.push_back(&mut self.groups, group);
                }
                self.turns_left -= 1;
                self.runnable |= self.turns_left == 0;
            }
            Verdict::Deschedule => self.leave_front(),
            Verdict::Reschedule => {
                self.ready.pop_front(&mut self.groups);
                self.later.push_back(&mut self.groups, group);
            }
            Verdict::Await(line) => {
                self.ready.pop_front(&mut self.groups);
                self.lines[line as usize].push_back(&mut self.groups, group);
            }
            Verdict::Stop => self.turns_left = 0,
        }
    }

    fn leave_front(&mut self) {
        if let Some(group) = self.ready.pop_front(&mut self.groups) {
            self.groups[group].scheduled = false;
        }
    }
}
