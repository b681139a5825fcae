//! A responder's latest reads and atomics: those to reply to, and those that may be asked again.

use rclink::SetupError;
use rclink::storage::{Arena, Table};

use crate::transport::memory::{Pieces, Registrations};
use crate::transport::{Outgoing, Peer};
use crate::wire::{Answer, Header, Kind, Part, Refusal, Seq, Target};

#[derive(Clone, Copy)]
enum Content {
    /// What is left to send of a read.
    Read { rest: Target, is_first: bool },
    /// The word's old value, so that a repeated atomic has no second effect.
    Atomic(u64),
}

#[derive(Clone, Copy)]
struct Reply {
    start: Seq,
    packets: u32,
    finished: Seq,
    /// The packet to send next, if any.
    next: Option<Seq>,
    /// It has been sent to its end at least once.
    was_sent: bool,
    content: Content,
}

/// A ring. A peer that keeps to the read depth has had the reply that a new one replaces.
#[derive(Default)]
pub struct Replies {
    ring: Option<Table<Option<Reply>>>,
    oldest: u8,
    /// How many have a packet to send.
    due: u8,
}

impl Replies {
    pub const fn storage_bytes(depth: u8) -> usize {
        Arena::table_bytes::<Option<Reply>>(depth as usize)
    }

    pub fn new(arena: &mut Arena, depth: u8) -> Result<Self, SetupError> {
        Ok(Self { ring: Some(arena.table(depth.into(), |_| None)?), oldest: 0, due: 0 })
    }

    fn ring(&mut self) -> &mut [Option<Reply>] {
        self.ring.as_deref_mut().unwrap_or_default()
    }

    /// The first at these `places`, counted from the oldest, that meets `condition`.
    fn find(
        &mut self,
        places: impl Iterator<Item = usize>,
        condition: impl Fn(&Reply) -> bool,
    ) -> Option<&mut Reply> {
        let (oldest, ring) = (usize::from(self.oldest), self.ring());
        for place in places {
            let index = (oldest + place).checked_sub(ring.len()).unwrap_or(oldest + place);
            if ring.get(index)?.as_ref().is_some_and(&condition) {
                return ring.get_mut(index)?.as_mut();
            }
        }
        None
    }

    pub fn clear(&mut self) {
        self.ring().fill(None);
        self.due = 0;
    }

    pub const fn has_unsent(&self) -> bool {
        self.due > 0
    }

    pub fn has_room(&mut self) -> bool {
        let oldest = usize::from(self.oldest);
        self.ring().get(oldest).is_some_and(|place| place.is_none_or(|reply| reply.was_sent))
    }

    pub fn push_read(&mut self, start: Seq, packets: u32, finished: Seq, target: Target) {
        self.push(start, packets, finished, Content::Read { rest: target, is_first: true });
    }

    pub fn push_atomic(&mut self, seq: Seq, finished: Seq, old: u64) {
        self.push(seq, 1, finished, Content::Atomic(old));
    }

    fn push(&mut self, start: Seq, packets: u32, finished: Seq, content: Content) {
        let (oldest, depth) = (usize::from(self.oldest), self.ring().len());
        let Some(place) = self.ring().get_mut(oldest) else { return };
        let reply = Reply { start, packets, finished, next: Some(start), was_sent: false, content };
        let was_due = place.replace(reply).is_some_and(|old| old.next.is_some());
        self.due += u8::from(!was_due);
        self.oldest = if oldest + 1 < depth { self.oldest + 1 } else { 0 };
    }

    /// Replies again to the request at `seq`, if it is recent: to an atomic, or with a `target` to a
    /// read whose packets are among those of the first.
    pub fn repeat(&mut self, seq: Seq, target: Option<Target>, peer: &Peer) {
        let packets = target.map_or(1, |target| peer.packets_for(target.len));
        // The newest, since an older one may have had the same number before a wrap.
        let places = (0..self.ring().len()).rev();
        let Some(reply) = self.find(places, |reply| {
            matches!(reply.content, Content::Read { .. }) == target.is_some()
                && seq - reply.start + packets <= reply.packets
        }) else {
            return;
        };
        if let Some(rest) = target {
            reply.content = Content::Read { rest, is_first: true };
        }
        self.due += u8::from(reply.next.replace(seq).is_none());
    }

    #[inline]
    fn first_due(&mut self) -> Option<&mut Reply> {
        let places = 0..self.ring().len();
        if self.has_unsent() { self.find(places, |reply| reply.next.is_some()) } else { None }
    }

    /// The next packet of a reply.
    ///
    /// Memory that has been revoked gets a NAK, but the connection stays: the request may be a late
    /// copy of a read that ended long ago, and then the requester ignores the NAK.
    #[inline]
    pub fn next_packet<'a>(
        &mut self,
        peer: &Peer,
        registrations: &'a Registrations,
    ) -> Option<Outgoing<'a>> {
        let Reply { next, finished, content, .. } = *self.first_due()?;
        let (kind, payload) = match content {
            Content::Atomic(old) => (Kind::AtomicReply(old), Pieces::default()),
            Content::Read { rest, is_first } => {
                let part = Part { is_first, is_last: rest.len <= peer.full_packet() };
                match registrations.read(rest, peer.full_packet()) {
                    Some(bytes) => (Kind::ReadReply(part), bytes),
                    None => (Kind::Answer(Answer::Refused(Refusal::Access)), Pieces::default()),
                }
            }
        };
        Some(Outgoing { header: Header { finished, ..Header::new(peer.qp, next?, kind) }, payload })
    }

    /// Returns `false` if no reply was due, so that the packet was something else.
    #[inline]
    pub fn on_sent(&mut self, sent: &Kind, peer: &Peer) -> bool {
        let Some(reply) = self.first_due() else { return false };
        match (reply.content, sent) {
            (Content::Read { rest, .. }, Kind::ReadReply(Part { is_last: false, .. })) => {
                let rest = rest.skip(peer.full_packet());
                reply.content = Content::Read { rest, is_first: false };
                reply.next = reply.next.map(|seq| seq + 1);
            }
            _ => {
                reply.next = None;
                reply.was_sent = true;
                self.due -= 1;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use rclink::Buffer;

    use super::*;

    #[test]
    fn a_repeated_atomic_gets_its_own_reply_and_not_one_from_before_a_wrap() {
        let storage = Buffer::from_static(vec![0; 4096].leak());
        let arena = &mut Arena::new(storage, 2048).unwrap();
        let (mut replies, peer) = (Replies::new(arena, 3).unwrap(), &Peer::default());
        let registrations = Registrations::new(arena, 1).unwrap();
        let next = |replies: &mut Replies| {
            let kind = replies.next_packet(peer, &registrations).unwrap().header.kind;
            assert!(replies.on_sent(&kind, peer));
            kind
        };
        // Between two of these, sends have taken all the other numbers.
        for old in 0..5 {
            replies.push_atomic(Seq::new(7), Seq::default(), old);
            assert_eq!(next(&mut replies), Kind::AtomicReply(old));
            replies.repeat(Seq::new(7), None, peer);
            assert_eq!(next(&mut replies), Kind::AtomicReply(old));
        }
    }
}
