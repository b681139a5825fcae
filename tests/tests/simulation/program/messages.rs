//! Sending, receiving and claiming messages.

use std::time::Duration;

use rclink::proto::{Operation as Kind, Selector};
use rclink::{Claimed, Envelope, Error, Event, Filter, Invalid, Label, Tag, Wanted};

use super::requests::{Form, Handle, Operation, Outcome, Purpose};
use super::{End, Stage};
use crate::model::mail::{Class, Message, Pattern, Wait};
use crate::model::memory::Version;
use crate::network::Network;
use crate::payload::{self, BLANK, Custom};
use crate::tally::Count;
use crate::world::World;

/// The tags below this are drawn at random, and it is that of a connection's last message.
const LAST_TAG: Tag = Tag(4);
/// Enough for any message.
const ROOM: usize = 2200;
/// The first timeout of a receive from running peers. Later ones are longer, because a link that is
/// full of keepalive probes can take more than this for one round trip.
const SERVICE: Duration = Duration::from_secs(100);

/// Starts a send or a receive on a copy of `bytes`, in any layout.
macro_rules! in_any_layout {
    ($world:ident, $node:expr, $bytes:expr, |$worker:ident, $data:ident| $start:expr) => {{
        let (dice, $worker) = (&mut $world.dice, $world.nodes[$node].worker());
        match dice.below(8) {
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
            6 => {
                let $data = $bytes.to_vec();
                $start.map(Handle::Vec).map_err(Error::from)
            }
            7 => {
                let (header, payload) = $bytes.split_at(dice.below($bytes.len() + 1));
                let $data = (Box::<[u8]>::from(header), payload.to_vec());
                $start.map(Handle::Pair).map_err(Error::from)
            }
            layout => {
                let $data =
                    payload::buffer($bytes, layout == 2 || (N::HAS_RAILS && layout < 5), $worker);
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
        let mut lens = N::length(&mut self.dice)..;
        let len = lens.find(|&len| self.ends[end].mail.find(tag, len).is_none()).unwrap();
        self.count_striped(end, len);
        let label = match class {
            Tagged => tag.into(),
            Synchronous => Label::synchronous(tag),
            Active => Label::active(tag),
        };
        let data = self.dice.one_in(3).then(|| self.dice.roll() as u32);
        let label = data.map_or(label, |data| label.with_data(data));
        let (purpose, bytes) = self.draft(end, class, (tag, data), len);
        let End { node, peer, stage, .. } = self.ends[end];
        if self.has_waiting_send(end) || self.dice.one_in(6) {
            return self.send_future(end, purpose, label, bytes);
        }
        let is_connected = stage != Stage::Created;
        let is_accepted =
            match (is_connected && self.should_block(), is_connected && self.dice.one_in(5)) {
                (false, true) if class != Synchronous => {
                    match self.nodes[node].worker().try_send(peer, label, bytes) {
                        Err(Error::Invalid(Invalid::TooLong { .. })) => false,
                        sent => self.conclude_at_once(end, purpose, sent, bytes),
                    }
                }
                (true, _) => {
                    let status =
                        self.block(node, |worker, wait| worker.send(peer, label, bytes, wait));
                    self.conclude_blocking(node, Some(end), purpose, Outcome::of(status, bytes))
                }
                _ => {
                    let started = in_any_layout!(self, node, bytes, |w, data| w
                        .start_send(peer, label, data));
                    self.start(node, Some(end), purpose, started)
                }
            };
        if !is_accepted {
            self.ends[end].mail.messages.pop();
        } else if self.dice.one_in(16) {
            self.count_protocol(end, len);
        }
    }

    /// Starts a send at an end that has yet to connect, if there is one.
    pub fn send_before_connecting(&mut self) {
        let is_new = |end: usize| self.ends[end].stage == Stage::Created;
        if let Some(end) = self.dice.find(self.ends.len(), is_new) {
            self.tally.note(Count::Early);
            self.send(end);
        }
    }

    /// Tries to send a connection's last message, with no request.
    pub fn send_last(&mut self, end: usize, len: usize) -> bool {
        let (purpose, bytes) = self.draft(end, Class::Tagged, (LAST_TAG, None), len);
        let End { node, peer, .. } = self.ends[end];
        let sent = self.nodes[node].worker().try_send(peer, LAST_TAG, bytes);
        let has_gone = self.conclude_at_once(end, purpose, sent, bytes);
        if !has_gone {
            self.ends[end].mail.messages.pop();
        }
        has_gone
    }

    fn draft(
        &mut self,
        end: usize,
        class: Class,
        (tag, data): (Tag, Option<u32>),
        len: usize,
    ) -> (Purpose, &'static [u8]) {
        let started = self.next_moment();
        let (bytes, End { mail, memory, .. }) =
            (payload::noise(&mut self.dice, len), &mut self.ends[end]);
        mail.messages.push(Message {
            class,
            tag,
            data,
            bytes,
            started,
            follows: memory.fenced(),
            is_interrupted: false,
            sent: None,
            matched: None,
            received: None,
            is_discarded: false,
        });
        (Purpose::Send { message: mail.messages.len() - 1, class, tag, len }, bytes)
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
        let mail = &self.ends[end ^ 1].mail.messages;
        let awaited = self.dice.find(mail.len(), |index| mail[index].matched.is_none());
        let tag = awaited.map_or(Tag(self.dice.roll() % LAST_TAG.0), |index| mail[index].tag);
        let mask = self.dice.pick(&[u64::MAX, u64::MAX, 1, 0]);
        let (filter, source) = (Filter::masked(tag, mask), self.dice.one_in(2).then_some(end));
        let filter = source.map_or(filter, |end| filter.only_from(self.ends[end].peer));
        (filter, Pattern::Masked { tag, mask }, source)
    }

    pub fn receive(&mut self, end: usize) {
        let (node, (filter, pattern, source)) = (self.ends[end].node, self.any_filter(end));
        let room = if self.dice.one_in(5) { payload::length(&mut self.dice) } else { ROOM };
        let purpose = Purpose::Receive { pattern, room };
        if self.should_block() {
            let mut bytes = BLANK[..room].to_vec();
            let received = self.block(node, |w, wait| w.receive(filter, &mut bytes, wait));
            self.conclude_blocking(node, source, purpose, Outcome::of_receive(received, bytes));
        } else if self.dice.one_in(3) {
            self.receive_future(node, (filter, source), purpose, room);
        } else {
            let started = self.start_receive(node, filter.into(), room);
            self.start(node, source, purpose, started);
        }
    }

    /// Has each running worker receive from anyone, until it has all that its running peers have
    /// sent. Each message of a stopped peer may cost it a timeout.
    pub fn serve_the_running(&mut self) {
        for end in 0..self.ends.len() {
            let (End { node, peer, .. }, mut timeouts) = (&self.ends[end], 0);
            let (node, filter) = (*node, Filter::ANY.only_from(*peer));
            while self.is_running(end)
                && self.is_running(end ^ 1)
                && !self.may_fail(end)
                && self.nodes[node].worker().probe(filter).is_some()
            {
                let mut bytes = BLANK[..ROOM].to_vec();
                let timeout = SERVICE * (1 + timeouts.min(15) as u32);
                let received = self
                    .block_for(node, timeout, |w, wait| w.receive(Filter::ANY, &mut bytes, wait));
                let outcome = Outcome::of_receive(received, bytes);
                let (status, purpose) =
                    (outcome.status, Purpose::Receive { pattern: Pattern::ANY, room: ROOM });
                if !self.conclude_blocking(node, None, purpose, outcome) {
                    break;
                }
                self.tally.add(Count::Served, timeouts > 0 && status.is_ok());
                timeouts += usize::from(status == Err(Error::TimedOut));
                let unfinished = self.ends.iter().map(|end| end.mail.messages.len()).sum();
                assert!(timeouts <= unfinished, "a stopped peer starved end {end}");
            }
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
        let end = self.on_match(node, Wait { pattern, from: moment, to: moment }, claimed.envelope);
        self.nodes[node].claims.push((end, claimed));
    }

    /// Receives or discards one claimed message. If it `insists`, one of the two happens.
    pub fn receive_claimed(&mut self, node: usize, insists: bool) {
        let claims = &mut self.nodes[node].claims;
        if claims.is_empty() {
            return;
        }
        let (end, claimed) = claims.swap_remove(self.dice.below(claims.len()));
        self.count_dropped(node);
        let may_be_gone = self.ends[end].may_have_dropped;
        if !self.dice.one_in(8) {
            let room = claimed.envelope.len;
            let started = self.start_receive(node, claimed.into(), room);
            let is_gone =
                may_be_gone && matches!(started, Err(Error::Invalid(Invalid::StaleHandle)));
            if is_gone
                || self.start(node, Some(end), Purpose::ReceiveClaimed { room, claimed }, started)
            {
                return;
            } else if !insists {
                return self.nodes[node].claims.push((end, claimed));
            }
        }
        trace!(self, "end {end} discards {:?}", claimed.envelope);
        if self.nodes[node].worker().discard(claimed).is_err() {
            return assert!(may_be_gone, "{claimed:?} vanished");
        }
        let message = self.message(end, claimed.envelope);
        message.received = Some(Ok(()));
        message.is_discarded = true;
    }

    /// Receives what a worker has. It leaves unmatched the messages of a peer that it is closing,
    /// unless that can send no more.
    pub fn receive_all(&mut self, node: usize) {
        self.take_events(node);
        for end in 0..self.ends.len() {
            let End { node: at, peer, stage, .. } = self.ends[end];
            let snapshot = self.nodes[node].quietly().snapshot().peer(peer);
            if at != node
                || stage == Stage::Closing && snapshot.is_some_and(|peer| !peer.is_held_up)
            {
                continue;
            }
            while let Some(claimed) = self.nodes[node].quietly().claim(Filter::ANY.only_from(peer))
            {
                self.on_claimed(node, Pattern::ANY, claimed);
            }
        }
        while !self.nodes[node].claims.is_empty() {
            self.receive_claimed(node, true);
        }
    }

    /// The message that has come to `end` in this envelope.
    pub fn message(&mut self, end: usize, envelope: Envelope) -> &mut Message {
        let mail = &mut self.ends[end ^ 1].mail;
        let index = mail.find(envelope.tag, envelope.len);
        &mut mail.messages[index.unwrap_or_else(|| panic!("{envelope:?} was never sent"))]
    }

    /// The ends whose messages a receive accepts.
    fn senders_to(&self, receive: &Operation) -> Vec<usize> {
        let ends = 0..self.ends.len();
        let suits = |&end: &usize| {
            self.ends[end].node == receive.node && receive.end.is_none_or(|named| named == end)
        };
        ends.filter(suits).map(|end| end ^ 1).collect()
    }

    /// Whether a receive accepts any message that `suits`.
    fn accepts_any(&self, receive: &Operation, suits: impl Fn(&Message) -> bool) -> bool {
        let Purpose::Receive { pattern, .. } = receive.purpose else { return false };
        let senders = self.senders_to(receive).into_iter();
        let mut messages = senders.flat_map(|end| &self.ends[end].mail.messages);
        messages.any(|message| pattern.accepts(message) && suits(message))
    }

    /// A receive has ended that may have put a message back.
    pub fn note_put_back(&mut self, receive: &Operation) {
        let Purpose::Receive { pattern, .. } = receive.purpose else { return };
        let wait = Wait { pattern, from: receive.moment, to: self.next_moment() };
        self.senders_to(receive)
            .into_iter()
            .for_each(|end| self.ends[end].mail.put_backs.push(wait));
    }

    /// The span in which a receive that has just ended took its place in the order of matching.
    /// It looks again if its message is withdrawn. So does a future, if an earlier one is put back.
    pub fn span_of(&mut self, receive: &Operation, pattern: Pattern) -> Wait {
        let is_stopped = |other: &Operation| {
            other.node == receive.node && (other.is_cancelled || other.has_deadline)
        };
        let has_put_back = |&end: &usize| {
            self.ends[end].mail.put_backs.iter().any(|other| other.to > receive.moment)
        };
        let may_have_swapped = matches!(receive.form, Form::Future(_))
            && (receive.end.is_none()
                || self.operations.iter().any(is_stopped)
                || self.senders_to(receive).iter().any(has_put_back));
        if may_have_swapped {
            self.note_put_back(receive);
        } else if receive.end.is_none() {
            let wait = Wait { pattern, from: receive.moment, to: self.moment };
            self.senders_to(receive)
                .into_iter()
                .for_each(|end| self.ends[end].mail.yields.push(wait));
        }
        let is_withdrawn = |message: &Message| {
            message.is_interrupted && !message.is_promised() && message.matched.is_none()
        };
        let is_late =
            receive.may_have_waited || may_have_swapped || self.accepts_any(receive, is_withdrawn);
        Wait {
            pattern,
            from: receive.moment,
            to: if is_late { self.moment } else { receive.moment },
        }
    }

    /// A receive has matched a message for good. Returns the end that it came to.
    pub fn on_match(&mut self, node: usize, receive: Wait, envelope: Envelope) -> usize {
        let end = self.end_of(node, envelope.source);
        trace!(
            self,
            "end {end} matches {:?}, {} bytes, to {receive:?}", envelope.tag, envelope.len
        );
        let message = self.message(end, envelope);
        assert!(receive.pattern.accepts(message), "{receive:?} does not accept {envelope:?}");
        assert_eq!(envelope.data, message.data);
        assert!(message.matched.replace(receive).is_none(), "{envelope:?} came twice");
        let (follows, started) = (message.follows, message.started);
        if follows != Version::default() {
            self.inspect_region(end ^ 1, follows);
        }

        // An earlier receive that accepts it, and is still running, must have had another message.
        let worker = self.nodes[node].worker.as_ref().unwrap();
        for earlier in self.operations.iter().filter(|o| o.node == node && o.moment < receive.from)
        {
            let is_free = |other: &Message| {
                other.started != started
                    && other.matched.is_none_or(|taker| taker.to > earlier.moment)
            };
            // A future that has yielded takes a new place when it is polled again.
            let may_have_yielded = earlier.end.is_none()
                && matches!(&earlier.form, Form::Future(task) if task.polls > 1);
            // One that was stopped has put its message back, and ends once its windows are invalid.
            let may_be_ending = N::HAS_RAILS && (earlier.is_cancelled || earlier.has_deadline);
            let was_passed_over = self.accepts_any(earlier, |message| message.started == started)
                && !(may_have_yielded
                    || may_be_ending
                    || earlier.may_have_waited
                    || earlier.is_finished::<N>(worker))
                && !self.accepts_any(earlier, is_free);
            assert!(!was_passed_over, "{earlier} was passed over");
        }
        end
    }

    /// Checks the bytes of a receive that had matched. Returns its status, truncation aside.
    pub fn on_received(
        &mut self,
        receive: &Operation,
        end: usize,
        room: usize,
        outcome: &Outcome,
    ) -> Result<(), Error> {
        // One that names no peer may have begun on a longer message, whose sender then fell silent.
        let is_longer = |other: &Message| other.bytes.len() > outcome.envelope.unwrap().len;
        let may_yield = receive.end.is_none() && self.accepts_any(receive, is_longer);
        self.tally.add(Count::Departed, self.ends[end].stage == Stage::Gone);
        let message = self.message(end, outcome.envelope.unwrap());
        let may_be_soiled =
            may_yield || message.matched.is_some_and(|receive| receive.from < receive.to);
        let (sent, fits) = (message.bytes, message.bytes.len() <= room);
        let status =
            outcome.status.or_else(|e| if e == Error::Truncated { Ok(()) } else { Err(e) });
        message.received = Some(status);
        let (filled, rest) = outcome.bytes.split_at(sent.len().min(room));
        assert!(
            may_be_soiled || *rest == BLANK[..room - filled.len()],
            "bytes beyond a message were written"
        );
        if status.is_ok() {
            assert_eq!(outcome.status.is_ok(), fits, "{} bytes in room for {room}", sent.len());
            assert!(sent.starts_with(filled), "{} bytes arrived changed", sent.len());
            self.tally.note(Count::Delivery);
        }
        status
    }
}
