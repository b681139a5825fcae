//! Sending, receiving and claiming messages.

use rclink::proto::{Operation as Kind, Selector};
use rclink::{Claimed, Envelope, Error, Event, Filter, Invalid, Label, Tag, Wanted};

use super::requests::{Handle, Outcome, Purpose};
use super::{End, Stage};
use crate::model::mail::{Class, Message, Moment, Pattern};
use crate::model::memory::Version;
use crate::network::Network;
use crate::payload::{self, BLANK, Custom};
use crate::tally::Count;
use crate::world::World;

/// The tags below this are drawn at random, and it is that of a connection's last message.
const LAST_TAG: Tag = Tag(4);

/// Starts a send or a receive on a copy of `bytes`, in any layout.
macro_rules! in_any_layout {
    ($world:ident, $node:expr, $bytes:expr, |$worker:ident, $data:ident| $start:expr) => {{
        let (dice, $worker) = (&mut $world.dice, $world.nodes[$node].worker());
        match dice.below(6) {
            0 => {
                let $data = payload::scatter($bytes, dice, $worker);
                $start.map(Handle::Scatter).map_err(|refused| {
                    payload::empty(refused.returned, $worker);
                    refused.error
                })
            }
            1 => {
                let $data = Custom::lend($bytes);
                $start.map(Handle::Custom).map_err(|refused| {
                    refused.returned.empty();
                    refused.error
                })
            }
            layout => {
                let $data = payload::buffer($bytes, layout == 2, $worker);
                $start.map(Handle::Buffer).map_err(|refused| {
                    payload::empty([refused.returned], $worker);
                    refused.error
                })
            }
        }
    }};
}

impl<N: Network> World<N> {
    pub fn send(&mut self, end: usize) {
        use Class::*;
        let class = self.dice.pick(&[Tagged, Tagged, Tagged, Synchronous, Active]);
        let tag = Tag(self.dice.roll() % LAST_TAG.0);
        let mut lens = payload::length(&mut self.dice)..;
        let len = lens.find(|&len| self.ends[end].mail.find(tag, len).is_none()).unwrap();
        let label = match class {
            Tagged => tag.into(),
            Synchronous => Label::synchronous(tag),
            Active => Label::active(tag),
        };
        let (purpose, bytes) = self.draft(end, class, tag, len);
        let End { node, peer, .. } = self.ends[end];
        let is_accepted = match (self.should_block(), self.dice.one_in(5)) {
            (false, true) if class != Synchronous => {
                match self.nodes[node].worker().try_send(peer, label, bytes) {
                    Err(Error::Invalid(Invalid::TooLong { .. })) => false,
                    sent => self.conclude_at_once(end, purpose, sent, bytes),
                }
            }
            (true, _) => {
                let status = self.block(node, |worker, wait| worker.send(peer, label, bytes, wait));
                self.conclude_blocking(node, Some(end), purpose, Outcome::of(status, bytes))
            }
            _ => {
                let started =
                    in_any_layout!(self, node, bytes, |w, data| w.start_send(peer, label, data));
                self.start(node, Some(end), purpose, started)
            }
        };
        if !is_accepted {
            self.ends[end].mail.0.pop();
        } else if self.dice.one_in(16) {
            self.count_protocol(end, len);
        }
    }

    /// Tries to send a connection's last message, with no request.
    pub fn send_last(&mut self, end: usize, len: usize) -> bool {
        let (purpose, bytes) = self.draft(end, Class::Tagged, LAST_TAG, len);
        let End { node, peer, .. } = self.ends[end];
        let sent = self.nodes[node].worker().try_send(peer, LAST_TAG, bytes);
        let has_gone = self.conclude_at_once(end, purpose, sent, bytes);
        if !has_gone {
            self.ends[end].mail.0.pop();
        }
        has_gone
    }

    fn draft(
        &mut self,
        end: usize,
        class: Class,
        tag: Tag,
        len: usize,
    ) -> (Purpose, &'static [u8]) {
        let (bytes, End { mail, memory, .. }) =
            (payload::noise(&mut self.dice, len), &mut self.ends[end]);
        let (follows, sent, matched, received) = (memory.fenced(), None, None, None);
        let is_interrupted = false;
        mail.0.push(Message {
            class,
            tag,
            bytes,
            follows,
            is_interrupted,
            sent,
            matched,
            received,
        });
        (Purpose::Send { message: mail.0.len() - 1, class, tag, len }, bytes)
    }

    /// Only a sample is counted, because an explanation takes longer than a send.
    fn count_protocol(&mut self, end: usize, len: usize) {
        let worker = self.nodes[self.ends[end].node].worker();
        let Ok(table) = worker.explain(self.ends[end].peer, Selector::new(Kind::Send)) else {
            return;
        };
        let range = table.ranges().find(|range| range.max.is_none_or(|max| len as u64 <= max));
        self.tally.note(match range.expect("no protocol serves the size").protocol {
            "eager_short" => Count::EagerShort,
            "eager_bcopy" => Count::EagerCopy,
            "eager_zcopy" => Count::EagerZeroCopy,
            "rndv_get" => Count::RendezvousGet,
            "rndv_put" => Count::RendezvousPut,
            "rndv_split" => Count::RendezvousSplit,
            "rndv_am" => Count::RendezvousMessages,
            other => panic!("{other} is not counted"),
        });
    }

    /// A filter, the same for the model, and the end if it names that.
    fn any_filter(&mut self, end: usize) -> (Filter, Pattern, Option<usize>) {
        let mail = &self.ends[end ^ 1].mail.0;
        let awaited = self.dice.find(mail.len(), |index| mail[index].matched.is_none());
        let tag = awaited.map_or(Tag(self.dice.roll() % LAST_TAG.0), |index| mail[index].tag);
        let mask = self.dice.pick(&[u64::MAX, u64::MAX, 1, 0]);
        let (filter, source) = (Filter::masked(tag, mask), self.dice.one_in(2).then_some(end));
        let filter = source.map_or(filter, |end| filter.only_from(self.ends[end].peer));
        (filter, Pattern::Masked { tag, mask }, source)
    }

    pub fn receive(&mut self, end: usize) {
        let (node, (filter, pattern, source)) = (self.ends[end].node, self.any_filter(end));
        let room = if self.dice.one_in(5) { payload::length(&mut self.dice) } else { 2200 };
        let purpose = Purpose::Receive { pattern, room };
        if self.should_block() {
            let mut bytes = BLANK[..room].to_vec();
            let (status, envelope) =
                match self.block(node, |w, wait| w.receive(filter, &mut bytes, wait)) {
                    Ok(envelope) => (Ok(()), Some(envelope)),
                    Err(failure) => (Err(failure.error), failure.envelope),
                };
            self.conclude_blocking(node, source, purpose, Outcome { status, envelope, bytes });
        } else {
            let started = self.start_receive(node, filter.into(), room);
            self.start(node, source, purpose, started);
        }
    }

    fn start_receive(&mut self, node: usize, wanted: Wanted, room: usize) -> Result<Handle, Error> {
        in_any_layout!(self, node, &BLANK[..room], |w, data| w.start_receive(wanted, data))
    }

    pub fn claim(&mut self, end: usize) {
        let (node, (filter, pattern, _)) = (self.ends[end].node, self.any_filter(end));
        let worker = self.nodes[node].worker();
        let (probed, claimed) = (worker.probe(filter), worker.claim(filter));
        assert_eq!(probed, claimed.map(|claimed| claimed.envelope), "a probe and a claim differ");
        if let Some(claimed) = claimed {
            self.on_claimed(node, pattern, claimed);
        }
    }

    pub fn take_events(&mut self, node: usize) {
        while let Some(event) = self.nodes[node].quietly().next_event() {
            match event {
                Event::ActiveMessage(claimed) => self.on_claimed(node, Pattern::Active, claimed),
                Event::PeerEnded(peer, error) => self.on_peer_ended(self.end_of(node, peer), error),
                other => panic!("the model knows no {other:?}"),
            }
        }
    }

    fn on_claimed(&mut self, node: usize, pattern: Pattern, claimed: Claimed) {
        let moment = self.next_moment();
        let end = self.on_match(node, moment, pattern, claimed.envelope);
        self.nodes[node].claims.push((end, claimed));
    }

    /// Receives or discards one claimed message. If it `insists`, one of the two happens.
    pub fn receive_claimed(&mut self, node: usize, insists: bool) {
        let claims = &mut self.nodes[node].claims;
        if claims.is_empty() {
            return;
        }
        let (end, claimed) = claims.swap_remove(self.dice.below(claims.len()));
        if self.nodes[node].worker().snapshot().peer(self.ends[end].peer).is_none() {
            return assert_eq!(self.ends[end].stage, Stage::Closing, "end {end} vanished");
        }
        if !self.dice.one_in(8) {
            let room = claimed.envelope.len;
            let started = self.start_receive(node, claimed.into(), room);
            if self.start(node, Some(end), Purpose::ReceiveClaimed { room }, started) {
                return;
            } else if !insists {
                return self.nodes[node].claims.push((end, claimed));
            }
        }
        trace!(self, "end {end} discards {:?}", claimed.envelope);
        self.nodes[node].worker().discard(claimed).unwrap();
        self.message(end, claimed.envelope).received = Some(Ok(()));
    }

    /// Leaves nothing in a worker's store.
    pub fn receive_all(&mut self, node: usize) {
        self.take_events(node);
        while let Some(claimed) = self.nodes[node].quietly().claim(Filter::ANY) {
            self.on_claimed(node, Pattern::ANY, claimed);
        }
        while !self.nodes[node].claims.is_empty() {
            self.receive_claimed(node, true);
        }
    }

    /// The message that has come to `end` in this envelope.
    fn message(&mut self, end: usize, envelope: Envelope) -> &mut Message {
        let mail = &mut self.ends[end ^ 1].mail;
        let index = mail.find(envelope.tag, envelope.len);
        &mut mail.0[index.unwrap_or_else(|| panic!("{envelope:?} was never sent"))]
    }

    /// A receive that began at `moment` has matched a message. Returns the end that it came to.
    pub fn on_match(
        &mut self,
        node: usize,
        moment: Moment,
        pattern: Pattern,
        envelope: Envelope,
    ) -> usize {
        let end = self.end_of(node, envelope.source);
        trace!(self, "end {end} matches {:?}, {} bytes, to {moment:?}", envelope.tag, envelope.len);
        let message = self.message(end, envelope);
        assert!(pattern.accepts(message), "{pattern:?} does not accept {envelope:?}");
        assert!(message.matched.replace((moment, pattern)).is_none(), "{envelope:?} came twice");
        let follows = message.follows;
        if follows != Version::default() {
            self.inspect_region(end ^ 1, follows);
        }

        // An earlier receive that accepts it, and is still running, must have had another message.
        let (mail, worker) = (&self.ends[end ^ 1].mail, self.nodes[node].worker());
        let message = &mail.0[mail.find(envelope.tag, envelope.len).unwrap()];
        for earlier in self.operations.iter_mut().filter(|o| o.node == node && o.moment < moment) {
            earlier.must_match |= earlier.end.is_none_or(|named| named == end)
                && matches!(earlier.purpose, Purpose::Receive { pattern, .. } if pattern.accepts(message))
                && !earlier.is_finished::<N>(worker);
        }
        end
    }

    /// Checks the bytes of a receive that had matched. Returns its status, truncation aside.
    pub fn on_received(&mut self, end: usize, room: usize, outcome: &Outcome) -> Result<(), Error> {
        let message = self.message(end, outcome.envelope.unwrap());
        let (sent, fits) = (message.bytes, message.bytes.len() <= room);
        let status =
            outcome.status.or_else(|e| if e == Error::Truncated { Ok(()) } else { Err(e) });
        message.received = Some(status);
        let (filled, rest) = outcome.bytes.split_at(sent.len().min(room));
        assert!(*rest == BLANK[..room - filled.len()], "bytes beyond a message were written");
        if status.is_ok() {
            assert_eq!(outcome.status.is_ok(), fits, "{} bytes in room for {room}", sent.len());
            assert!(sent.starts_with(filled), "{} bytes arrived changed", sent.len());
            self.tally.note(Count::Delivery);
        }
        status
    }
}
