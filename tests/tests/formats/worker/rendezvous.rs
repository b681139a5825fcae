//! Messages that wait for their receive: 9 announces, 11 invites, 12 brings data, 16 follows the
//! puts, 10 answers and 25 withdraws.

use std::ops::Range;

use rclink::{Region, RendezvousScheme};

use super::stranger::*;
use crate::prelude::*;

const LEN: usize = 128;
const WHOLE: &str = "8000000000000000";
const HALF: &str = "4000000000000000";
const NO_WINDOW: &str = "00 00000000 0000000000000000";
/// The flag, a remote key and an address.
const WINDOW: &str = "01 ???????? ????????????????";

fn message() -> Vec<u8> {
    pattern(2, LEN)
}

/// The tag, the length, the sender's request and the class; and then the offer of a put.
fn announcement(sender: &str, offers_put: &str, window: &str) -> String {
    format!("{T} {WHOLE} {sender} 00 {offers_put} {window}")
}

fn answer(request: &str) -> String {
    format!("{request} 00 0000000000000000")
}

/// The receiver's request, the offset and the payload.
fn data(receiver: &str) -> [String; 3] {
    [("00", 0..47), ("2f", 47..94), ("5e", 94..LEN)].map(|(offset, part)| {
        format!("{receiver} {offset}00000000000000 {}", hex(&message()[part]))
    })
}

impl Stranger {
    /// Exposes `bytes`, and returns the free bytes of a window onto them.
    fn window(&mut self, bytes: &[u8]) -> (Region, Vec<u8>) {
        let (region, key) = self.node.region(bytes, Access::READ | Access::WRITE);
        let key = key.to_bytes();
        (region, [&key[6..10], &key[14..22]].concat())
    }

    /// Checks part of the message, through the worker's window.
    fn get(&mut self, window: &[u8], part: Range<usize>) {
        let key = key_to(&window[..4], &window[4..]).at(part.start as u64);
        let get = self.node.get_bcopy(self.endpoint, key, part.len()).unwrap();
        assert_eq!(self.until_some("the get", |s| s.node.try_finish(get)).bytes, message()[part]);
    }

    /// Puts the start of the message through the worker's window.
    fn put(&mut self, window: &[u8], len: usize) {
        let key = key_to(&window[..4], &window[4..]);
        let fill = |to: &mut [u8]| to.copy_from_slice(&message()[..len]);
        self.node.put_bcopy(self.endpoint, key, len, fill).unwrap();
    }
}

#[test]
fn by_messages() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Messages);
    let send = s.worker.offer(s.peer, TAG, &message());
    let sender = s.hear(9, &announcement(THEIRS, "00", NO_WINDOW));
    // The sender's request, the receiver's, the length and a window.
    s.say(11, &format!("{THEIRS} {OURS} {WHOLE} {NO_WINDOW}"), &sender);
    data(OURS).iter().for_each(|layout| _ = s.hear(12, layout));
    assert_eq!(s.finish(send).status, Ok(()));

    let receive = s.worker.ask(TAG, LEN);
    s.say(9, &announcement(OURS, "00", NO_WINDOW), &[]);
    let receiver = s.hear(11, &format!("{OURS} {THEIRS} {WHOLE} {NO_WINDOW}"));
    data(THEIRS).iter().for_each(|layout| s.say(12, layout, &receiver));
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn by_a_get() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Get);
    let send = s.worker.offer(s.peer, TAG, &message());
    let free = s.hear(9, &announcement(THEIRS, "00", WINDOW));
    s.get(&free[8..], 0..LEN);
    s.say(10, &answer(THEIRS), &free[..8]);
    assert_eq!(s.finish(send).status, Ok(()));

    let (receive, (_region, window)) = (s.worker.ask(TAG, LEN), s.window(&message()));
    s.say(9, &announcement(OURS, "00", WINDOW), &window);
    s.hear(10, &answer(OURS));
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn by_a_put() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Put);
    let (send, (region, window)) = (s.worker.offer(s.peer, TAG, &message()), s.window(&[0; LEN]));
    let sender = s.hear(9, &announcement(THEIRS, "01", NO_WINDOW));
    s.say(11, &format!("{THEIRS} {OURS} {WHOLE} {WINDOW}"), &[sender, window].concat());
    s.hear(16, OURS);
    assert_eq!((contents(&region), s.finish(send).status), (message(), Ok(())));

    let receive = s.worker.ask(TAG, LEN);
    s.say(9, &announcement(OURS, "01", NO_WINDOW), &[]);
    let free = s.hear(11, &format!("{OURS} {THEIRS} {WHOLE} {WINDOW}"));
    s.put(&free[8..], LEN);
    s.say(16, THEIRS, &free[..8]);
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn half_by_a_put_and_half_by_a_get() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Split);
    let (send, (region, window)) = (s.worker.offer(s.peer, TAG, &message()), s.window(&[0; LEN]));
    let free = s.hear(9, &announcement(THEIRS, "01", WINDOW));
    s.say(11, &format!("{THEIRS} {OURS} {HALF} {WINDOW}"), &[&free[..8], &window].concat());
    s.hear(16, OURS);
    assert_eq!(contents(&region), [&message()[..64], &[0; 64]].concat());
    s.get(&free[8..], 64..LEN);
    s.say(10, &answer(THEIRS), &free[..8]);
    assert_eq!(s.finish(send).status, Ok(()));

    let receive = s.worker.ask(TAG, LEN);
    let (_region, window) = s.window(&[&[0; 64], &message()[64..]].concat());
    s.say(9, &announcement(OURS, "01", WINDOW), &window);
    let free = s.hear(11, &format!("{OURS} {THEIRS} {HALF} {WINDOW}"));
    s.hear(10, &answer(OURS));
    s.put(&free[8..], 64);
    s.say(16, THEIRS, &free[..8]);
    s.received(receive, &message());
    s.hear_nothing();
}

#[test]
fn a_withdrawal_is_answered_by_a_refusal() {
    let mut s = Stranger::rendezvous(RendezvousScheme::Messages);
    let send = s.worker.offer(s.peer, TAG, &message());
    let sender = s.hear(9, &announcement(THEIRS, "00", NO_WINDOW));
    s.worker.cancel(send).unwrap();
    assert_eq!(s.hear(25, &format!("{T} {THEIRS}")), sender);
    s.say(10, &format!("{THEIRS} 01 0000000000000000"), &sender);
    assert_eq!((s.finish(send).status, s.worker.status(s.peer)), (Err(Error::Canceled), Ok(())));

    s.say(9, &announcement(OURS, "00", NO_WINDOW), &[]);
    s.say(25, &format!("{T} {OURS}"), &[]);
    s.hear(10, &format!("{OURS} 01 0000000000000000"));
    assert_eq!(s.worker.probe(TAG), None);
}
