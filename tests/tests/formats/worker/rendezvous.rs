//! Rendezvous: RTS, RTR, DATA, ATP and ATS, and stopping one with STOP or CANCEL.

use std::ops::Range;
use std::time::Duration;

use rclink::transport::AmId;
use rclink::{Label, Region, RendezvousScheme, Threshold};

use super::stranger::*;
use crate::prelude::*;

const LEN: usize = 128;
const WHOLE: &str = "8000000000000000";
const HALF: &str = "4000000000000000";
const NO_BUFFER: &str = "00 00000000 0000000000000000";
/// The flag that says it is present, an rkey and an address.
const BUFFER: &str = "01 ???????? ????????????????";

fn message() -> Vec<u8> {
    pattern(2, LEN)
}

/// The tag header, the length, the sender's id, the offer of a put, and the buffer to get from.
fn rts(sender: &str, offers_put: &str, buffer: &str) -> String {
    format!("{T} {WHOLE} {sender} {offers_put} {buffer}")
}

/// The worker's RTS for a payload that it does not expose.
fn plain_rts() -> String {
    rts(THEIRS, "00", NO_BUFFER)
}

/// The sender's id, the receiver's, the attempt, the length, whether an ATS follows, and the buffer.
fn rtr_for_data([sender, receiver]: [&str; 2], attempt: &str, ats_follows: &str) -> String {
    format!("{sender} {receiver} {attempt} {WHOLE} {ats_follows} {NO_BUFFER}")
}

/// The sender's id, and that this is no refusal.
fn ats(sender: &str) -> String {
    format!("{sender} 00")
}

/// The receiver's id, the attempt, the offset and the payload.
fn data(receiver: &str, attempt: &str) -> [String; 3] {
    [("00", 0..45), ("2d", 45..87), ("57", 87..LEN)].map(|(offset, part)| {
        format!("{receiver} {attempt} {offset}00000000000000 {}", hex(&message()[part]))
    })
}

impl Stranger {
    fn hear_data(&mut self, attempt: &str) {
        for layout in data(OURS, attempt) {
            self.hear(DATA, &layout);
        }
    }

    fn say_data(&mut self, receiver: &[u8], attempt: &str) {
        for layout in data(THEIRS, attempt) {
            self.say(DATA, &layout, receiver);
        }
    }

    /// Exposes `bytes`, and returns their rkey and address.
    fn expose(&mut self, bytes: &[u8]) -> (Region, Vec<u8>) {
        let (region, key) = self.node.region(bytes, Access::READ | Access::WRITE);
        let key = key.to_bytes();
        (region, [&key[6..10], &key[14..22]].concat())
    }

    /// Checks part of the message, through the worker's rkey and address.
    fn get(&mut self, buffer: &[u8], part: Range<usize>) {
        let key = key_to(&buffer[..4], &buffer[4..]).at(part.start as u64);
        let get = self.node.get_bcopy(self.endpoint, key, part.len()).unwrap();
        assert_eq!(self.until_some("the get", |s| s.node.try_finish(get)).bytes, message()[part]);
    }

    /// Puts the start of the message through the worker's rkey and address.
    fn put(&mut self, buffer: &[u8], len: usize) {
        let key = key_to(&buffer[..4], &buffer[4..]);
        let fill = |to: &mut [u8]| to.copy_from_slice(&message()[..len]);
        self.node.put_bcopy(self.endpoint, key, len, fill).unwrap();
    }
}

#[test]
fn by_messages_with_an_ats_to_follow() {
    for kind in kinds() {
        let mut s = Stranger::rendezvous(RendezvousScheme::Messages);
        let send = s.worker.offer(s.peer, kind.label, &message());
        let rts = plain_rts().replace(T, kind.header);
        let sender = s.hear(RTS, &rts);
        s.say(RTR, &rtr_for_data([THEIRS, OURS], "0000", "01"), &sender);
        s.hear_data("0000");
        s.hear_nothing();
        assert_eq!(s.worker.is_finished(send), Ok(false));
        s.say(ATS, &ats(THEIRS), &sender);
        assert_eq!(s.finish(send).status, Ok(()));

        s.say(RTS, &rts.replace(THEIRS, OURS), &[]);
        s.hear_nothing();
        let receive = s.receive(&kind, LEN);
        let receiver = s.hear(RTR, &rtr_for_data([OURS, THEIRS], "0000", "01"));
        s.say_data(&receiver, "0000");
        s.hear(ATS, &ats(OURS));
        s.received(receive, &message());
        s.hear_nothing();
    }
}

#[test]
fn by_messages_to_a_receiver_whose_budget_has_room() {
    let mut s = Stranger::on(&loopback_rig(), CREDITS, |config| {
        config.worker.rendezvous_threshold = Threshold::From(0);
        config.worker.rendezvous_scheme = RendezvousScheme::Messages;
        config.worker.memory_budget = 1 << 16;
    });
    let send = s.worker.offer(s.peer, TAG, &message());
    let sender = s.hear(RTS, &plain_rts());
    s.say(RTR, &rtr_for_data([THEIRS, OURS], "0000", "00"), &sender);
    s.hear_data("0000");
    assert_eq!(s.finish(send).status, Ok(()));

    let receive = s.worker.ask(TAG, LEN);
    s.say(RTS, &rts(OURS, "00", NO_BUFFER), &[]);
    let receiver = s.hear(RTR, &rtr_for_data([OURS, THEIRS], "0000", "00"));
    s.say_data(&receiver, "0000");
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn a_synchronous_message_is_a_rendezvous_however_short() {
    let mut s = Stranger::eager();
    let send = s.worker.offer(s.peer, Label::synchronous(TAG), &[]);
    let sender = s.hear(RTS, &format!("{T} 0000000000000000 {THEIRS} 00 {NO_BUFFER}"));
    s.hear_nothing();
    assert_eq!(s.worker.is_finished(send), Ok(false));
    s.say(ATS, &ats(THEIRS), &sender);
    assert_eq!(s.finish(send).status, Ok(()));
}

#[test]
fn by_a_get() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Get);
    let send = s.worker.offer(s.peer, TAG, &message());
    let free = s.hear(RTS, &rts(THEIRS, "00", BUFFER));
    s.get(&free[8..], 0..LEN);
    s.say(ATS, &ats(THEIRS), &free[..8]);
    assert_eq!(s.finish(send).status, Ok(()));

    let (receive, (_region, buffer)) = (s.worker.ask(TAG, LEN), s.expose(&message()));
    s.say(RTS, &rts(OURS, "00", BUFFER), &buffer);
    s.hear(ATS, &ats(OURS));
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn by_a_put() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Put);
    let (send, (region, buffer)) = (s.worker.offer(s.peer, TAG, &message()), s.expose(&[0; LEN]));
    let sender = s.hear(RTS, &rts(THEIRS, "01", NO_BUFFER));
    s.say(RTR, &format!("{THEIRS} {OURS} 0000 {WHOLE} 00 {BUFFER}"), &[sender, buffer].concat());
    s.hear(ATP, OURS);
    assert_eq!((contents(&region), s.finish(send).status), (message(), Ok(())));

    let receive = s.worker.ask(TAG, LEN);
    s.say(RTS, &rts(OURS, "01", NO_BUFFER), &[]);
    let free = s.hear(RTR, &format!("{OURS} {THEIRS} 0000 {WHOLE} 00 {BUFFER}"));
    s.put(&free[8..], LEN);
    s.say(ATP, THEIRS, &free[..8]);
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn half_by_a_put_and_half_by_a_get() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Split);
    let (send, (region, buffer)) = (s.worker.offer(s.peer, TAG, &message()), s.expose(&[0; LEN]));
    let free = s.hear(RTS, &rts(THEIRS, "01", BUFFER));
    s.say(
        RTR,
        &format!("{THEIRS} {OURS} 0000 {HALF} 01 {BUFFER}"),
        &[&free[..8], &buffer].concat(),
    );
    s.hear(ATP, OURS);
    assert_eq!(contents(&region), [&message()[..64], &[0; 64]].concat());
    s.get(&free[8..], 64..LEN);
    s.say(ATS, &ats(THEIRS), &free[..8]);
    assert_eq!(s.finish(send).status, Ok(()));

    let receive = s.worker.ask(TAG, LEN);
    let (_region, buffer) = s.expose(&[&[0; 64], &message()[64..]].concat());
    s.say(RTS, &rts(OURS, "01", BUFFER), &buffer);
    let free = s.hear(RTR, &format!("{OURS} {THEIRS} 0000 {HALF} 01 {BUFFER}"));
    s.hear_nothing();
    s.put(&free[8..], 64);
    s.say(ATP, THEIRS, &free[..8]);
    s.hear(ATS, &ats(OURS));
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn after_a_stop_the_next_rtr_has_the_next_attempt() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Messages);
    let send = s.worker.offer(s.peer, TAG, &message());
    let sender = s.hear(RTS, &plain_rts());
    s.say(RTR, &rtr_for_data([THEIRS, OURS], "0000", "01"), &sender);
    s.hear_data("0000");
    s.say(STOP, THEIRS, &sender);
    s.say(RTR, &rtr_for_data([THEIRS, OURS], "0201", "00"), &sender);
    s.hear_data("0201");
    assert_eq!(s.finish(send).status, Ok(()));

    let stopped = s.worker.ask(TAG, LEN);
    s.say(RTS, &rts(OURS, "00", NO_BUFFER), &[]);
    let receiver = s.hear(RTR, &rtr_for_data([OURS, THEIRS], "0000", "01"));
    s.worker.cancel(stopped).unwrap();
    s.hear(STOP, OURS);
    assert_eq!(s.finish(stopped).status, Err(Error::Canceled));
    let receive = s.worker.ask(TAG, LEN);
    assert_eq!(s.hear(RTR, &rtr_for_data([OURS, THEIRS], "0100", "01")), receiver);
    // The DATA of the first attempt is ignored.
    s.say_data(&receiver, "0000");
    s.hear_nothing();
    s.say_data(&receiver, "0100");
    s.hear(ATS, &ats(OURS));
    s.received(receive, &message());
}

#[test]
fn cancel_0_says_that_the_send_has_stopped() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Messages);
    let send = s.worker.offer(s.peer, TAG, &message());
    let sender = s.hear(RTS, &plain_rts());
    s.worker.cancel(send).unwrap();
    assert_eq!(s.hear(CANCEL, &format!("{THEIRS} 00")), sender);
    assert_eq!(s.finish(send).status, Err(Error::Canceled));
    // Any of these may have crossed the CANCEL.
    s.say(RTR, &rtr_for_data([THEIRS, OURS], "0000", "01"), &sender);
    s.say(STOP, THEIRS, &sender);
    s.say(ATS, &ats(THEIRS), &sender);

    s.say(RTS, &rts(OURS, "00", NO_BUFFER), &[]);
    s.say(CANCEL, &format!("{OURS} 00"), &[]);
    s.hear_nothing();
    assert_eq!((s.worker.probe(TAG), s.worker.status(s.peer)), (None, Ok(())));
}

#[test]
fn cancel_1_asks_for_an_ats_that_refuses() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Get);
    let send = s.worker.offer(s.peer, TAG, &message());
    let free = s.hear(RTS, &rts(THEIRS, "00", BUFFER));
    s.worker.cancel(send).unwrap();
    assert_eq!(s.hear(CANCEL, &format!("{THEIRS} 01")), free[..8]);
    assert_eq!(s.worker.is_finished(send), Ok(false));
    s.say(ATS, &format!("{THEIRS} 01"), &free[..8]);
    assert_eq!((s.finish(send).status, s.worker.status(s.peer)), (Err(Error::Canceled), Ok(())));

    let (_region, buffer) = s.expose(&message());
    s.say(RTS, &rts(OURS, "00", BUFFER), &buffer);
    s.say(CANCEL, &format!("{OURS} 01"), &[]);
    s.hear(ATS, &format!("{OURS} 01"));
    assert_eq!(s.worker.probe(TAG), None);
}

#[test]
fn cancel_2_says_that_the_data_cannot_be_sent_again() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Messages);
    // A blocking send has all its DATA asked for, and times out waiting for the ATS.
    let (clock, mut sender) = (s.clock(), Vec::new());
    let answer = || {
        s.node.poll();
        if sender.is_empty()
            && let Some(rts) = s.node.seen.messages.pop()
        {
            sender = fit(&rts.payload, &plain_rts());
            let rtr = fill(&rtr_for_data([THEIRS, OURS], "0000", "01"), &sender);
            let id = AmId::new(RTR).unwrap();
            s.node.am_bcopy(s.endpoint, id, rtr.len(), |to| to.copy_from_slice(&rtr)).unwrap();
        }
        clock.advance(Duration::from_millis(1));
    };
    let sent = s.worker.send(s.peer, TAG, &message(), (Duration::from_millis(100), answer));
    assert_eq!(sent, Ok(()));
    s.hear_data("0000");
    assert_eq!(s.hear(CANCEL, &format!("{THEIRS} 02")), sender);

    s.say(RTS, &rts(OURS, "00", NO_BUFFER), &[]);
    s.say(CANCEL, &format!("{OURS} 02"), &[]);
    s.hear_nothing();
    let receive = s.worker.ask(TAG, LEN);
    assert_eq!(s.finish(receive).status, Err(Error::Canceled));
    s.hear_nothing();
}
