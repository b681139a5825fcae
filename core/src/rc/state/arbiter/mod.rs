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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Request {
    /// Retry the endpoint's control traffic.
    #[default]
    Control,
    /// The program's, with its user data.
    User(u64),
}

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
}

#[derive(Debug, Default)]
struct Node {
    group: Slot,
    request: Request,
}

#[derive(Debug, Default)]
struct Group {
    requests: Queue,
    users: u16,
    has_control: bool,
    /// It is in `ready` or `later`. It stays there when emptied, until its turn comes.
    scheduled: bool,
}

#[derive(Debug)]
pub struct Arbiter {
    nodes: Pool<Node>,
    /// Used as a table: the pool only lends its links.
    groups: Pool<Group>,
    ready: Queue,
    later: Queue,
    /// Nodes for requests other than a group's control request and its first user one.
    shared_nodes: usize,
    users: usize,
    /// The node that is between `offer` and `settle`.
    running: Option<Slot>,
    turns_left: usize,
    /// A pass could get further than the last one did.
    runnable: bool,
}

impl Arbiter {
    const fn nodes(config: &Config) -> usize {
        config.max_pending as usize + 2 * config.max_endpoints as usize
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
            shared_nodes: config.max_pending.into(),
            users: 0,
            running: None,
            turns_left: 0,
            runnable: false,
        })
    }

    /// Appends a user request, if the group's share allows. It does not schedule the group.
    pub fn push_user(&mut self, group: Slot, user_data: u64) -> Option<Token> {
        let state = &mut self.groups[group];
        if let Some(shared) = state.users.checked_sub(1) {
            Share::default().allows(shared, 1, self.shared_nodes).then_some(())?;
            self.shared_nodes -= 1;
        }
        let token = self.nodes.insert(Node { group, request: Request::User(user_data) })?;
        state.requests.push_back(&mut self.nodes, token.slot());
        state.users += 1;
        self.users += 1;
        Some(token)
    }

    /// Puts the group's one control request at its front, and schedules the group, unless that
    /// request is queued already.
    pub fn push_control(&mut self, group: Slot) {
        let state = &mut self.groups[group];
        if !state.has_control
            && let Some(token) = self.nodes.insert(Node { group, request: Request::Control })
        {
            state.requests.push_front(&mut self.nodes, token.slot());
            state.has_control = true;
            self.schedule(group);
        }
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

    /// Removes the user request of `token`, unless it is running. Returns its group and data.
    pub fn remove(&mut self, token: Token) -> Option<(Slot, u64)> {
        let &Node { group, request: Request::User(user_data) } = self.nodes.get(token)? else {
            return None;
        };
        self.remove_waiting(group, |slot, _| slot == token.slot()).map(|_| (group, user_data))
    }

    /// Removes the group's first request that `wanted` accepts and that is not running.
    pub fn remove_waiting(
        &mut self,
        group: Slot,
        mut wanted: impl FnMut(Slot, Request) -> bool,
    ) -> Option<Request> {
        let running = self.running;
        self.unlink(group, |slot, request| Some(slot) != running && wanted(slot, request))
    }

    fn unlink(
        &mut self,
        group: Slot,
        mut wanted: impl FnMut(Slot, Request) -> bool,
    ) -> Option<Request> {
        let state = &mut self.groups[group];
        let slot = state
            .requests
            .remove_first(&mut self.nodes, |slot, node| wanted(slot, node.request))?;
        let request = self.nodes.remove(slot).request;
        if request == Request::Control {
            state.has_control = false;
        } else {
            state.users -= 1;
            self.users -= 1;
            self.shared_nodes += usize::from(state.users > 0);
        }
        Some(request)
    }

    /// The group's user requests, a running one included.
    pub fn queued(&self, group: Slot) -> u16 {
        self.groups[group].users
    }

    /// The user requests of all groups.
    pub const fn total_queued(&self) -> usize {
        self.users
    }

    /// Whether one of the group's requests is running.
    pub fn is_running(&self, group: Slot) -> bool {
        self.running.is_some_and(|node| self.nodes[node].group == group)
    }

    /// Whether any group has a place.
    #[inline]
    pub const fn is_scheduled(&self) -> bool {
        !(self.ready.is_empty() && self.later.is_empty())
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
    pub fn offer(&mut self) -> Option<(Slot, Request)> {
        while self.turns_left > 0 {
            let group = self.ready.front()?;
            self.running = self.groups[group].requests.front();
            match self.running {
                Some(node) => return Some((group, self.nodes[node].request)),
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
                    self.unlink(group, |slot, _| slot == node);
                }
                self.leave_front();
                if !self.groups[group].requests.is_empty() {
                    self.groups[group].scheduled = true;
                    self.ready.push_back(&mut self.groups, group);
                }
                self.turns_left -= 1;
                self.runnable |= self.turns_left == 0;
            }
            // A control request that arrived during the turn must still get its own.
            Verdict::Deschedule if !self.groups[group].has_control => self.leave_front(),
            Verdict::Deschedule | Verdict::Reschedule => {
                self.ready.pop_front(&mut self.groups);
                self.later.push_back(&mut self.groups, group);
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
