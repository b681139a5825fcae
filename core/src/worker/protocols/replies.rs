//! What a worker keeps of each peer for remote memory that the target's CPU serves.
//!
//! An ATOMIC or a GET holds one of the target's reply records until it has been answered. The
//! target's address says how many of those each peer has, as `max_rd_atomic` does for a NIC. So an
//! initiator waits for a free one, and a target always has room for what arrives.

use zerocopy::FromZeros;

use super::atomic::ReplyHeader;
use super::rma_am::{GetHeader, Puts, has_rma_am};
use crate::Error;
use crate::features::HAS_ATOMICS;
use crate::ops::IfaceOps;
use crate::worker::send_queue::Sender;
use crate::worker::state::State;
use crate::worker::storage::{Blank, List, PeerId, Slab, kind};
use crate::worker::wire::VIOLATION;

/// A reply that waits for the transport.
#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Atomic(ReplyHeader),
    /// The part of a GET that has not been answered yet.
    Get(GetHeader),
}

pub type Replies = Slab<Reply, kind::Reply, 1>;

/// Each kind of reply has a queue of its own, so that an atomic's never waits behind a long get's.
#[derive(Clone, Copy, Debug)]
pub enum ReplyQueue {
    Atomics,
    Gets,
}

/// The atomics, gets and puts between a peer's CPU and ours.
#[derive(Clone, Copy, Debug, Default)]
pub struct RemoteAccess {
    /// The ATOMICs and GETs that this side has sent, and that await their reply.
    pub(super) unanswered: u8,
    /// The peer refused a put, or an atomic that nobody was waiting for. The next flush reports it.
    pub(super) was_one_refused: bool,
    pub puts: Puts,
    /// Indexed by [`ReplyQueue`].
    replies: [List<kind::Reply, 0>; 2],
    replies_len: u8,
    /// The send queues have had a step since a get's reply last had one.
    pub is_replys_turn: bool,
}

impl RemoteAccess {
    /// Whether every ATOMIC and GET that this side has sent has been answered.
    pub const fn are_answered(&self) -> bool {
        self.unanswered == 0
    }

    /// Whether anything of these waits to be sent. Other traffic pays for this check alone.
    #[inline]
    pub const fn is_due(&self) -> bool {
        self.replies_len > 0 || self.puts.is_message_due()
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    /// Sends an ATOMIC_REPLY, a FLUSH_REPLY or a FLUSH if one is due, and returns whether it did.
    #[inline(never)]
    pub fn send_remote_control(&mut self) -> Result<bool, Error> {
        Ok((HAS_ATOMICS && self.send_atomic_reply()?)
            || (has_rma_am::<I>() && self.send_put_flush()?))
    }
}

impl State {
    /// Queues a reply to `peer`.
    ///
    /// # Errors
    /// If the peer has more than its share waiting.
    pub(super) fn queue_reply(
        &mut self,
        peer: PeerId,
        queue: ReplyQueue,
        reply: impl FnOnce() -> Reply,
    ) -> Result<(), Error> {
        let remote = &mut self.peers[peer].remote;
        if remote.replies_len >= self.limits.atomics {
            return Err(VIOLATION);
        }
        let (reply, _) = self.replies.insert(reply).ok_or(VIOLATION)?;
        remote.replies[queue as usize].push_back(&mut self.replies, reply.id);
        remote.replies_len += 1;
        self.schedule(peer);
        Ok(())
    }

    #[inline]
    pub(super) fn oldest_reply(&mut self, peer: PeerId, queue: ReplyQueue) -> Option<&mut Reply> {
        let id = self.peers[peer].remote.replies[queue as usize].front()?;
        Some(&mut self.replies[id])
    }

    /// Frees the oldest reply of a queue, and returns whether it had one.
    pub(super) fn drop_reply(&mut self, peer: PeerId, queue: ReplyQueue) -> bool {
        let remote = &mut self.peers[peer].remote;
        let Some(id) = remote.replies[queue as usize].pop_front(&mut self.replies) else {
            return false;
        };
        remote.replies_len -= 1;
        self.replies.remove(id);
        true
    }

    /// Frees all the replies to a peer that has ended.
    pub fn drop_replies(&mut self, peer: PeerId) {
        while self.drop_reply(peer, ReplyQueue::Atomics) {}
        while self.drop_reply(peer, ReplyQueue::Gets) {}
    }

    /// Accounts for the end of a reply from `peer`, which the next request may be waiting for.
    ///
    /// # Errors
    /// If this side awaited none.
    pub(super) fn on_answered(&mut self, peer: PeerId) -> Result<(), Error> {
        let remote = &mut self.peers[peer].remote;
        remote.unanswered = remote.unanswered.checked_sub(1).ok_or(VIOLATION)?;
        self.schedule(peer);
        Ok(())
    }
}

impl Blank for Reply {
    fn blank() -> Self {
        Self::Atomic(FromZeros::new_zeroed())
    }
}
