//! Messages that go unasked: 2, 27 and 6 in one piece, 3, 4 and 5 in several, and the answer 10.

use rclink::{Event, Label};

use super::stranger::*;
use crate::prelude::*;

/// The request, not refused, and no value.
const ANSWER: &str = "???????????????? 00 0000000000000000";

/// Has the worker send `message` as `frames`, and then receive it from them.
fn both_ways(label: Label, message: &[u8], frames: &[(u8, String)]) {
    let (is_synchronous, is_active) =
        (label == Label::synchronous(TAG), label == Label::active(TAG));
    let mut s = Stranger::eager();
    let send = s.worker.offer(s.peer, label, message);
    let ids = Vec::from_iter(frames.iter().map(|(id, layout)| s.hear(*id, layout)));
    assert!(ids.iter().all(|id| *id == ids[0]));
    if is_synchronous {
        s.hear_nothing();
        assert_eq!(s.worker.is_finished(send), Ok(false));
        s.say(10, ANSWER, &ids[0]);
    }
    assert_eq!(s.finish(send).status, Ok(()));

    for (id, layout) in frames {
        s.say(*id, &layout.replace(THEIRS, OURS), &[]);
    }
    s.hear_nothing();
    let receive = match s.worker.next_event() {
        Some(Event::ActiveMessage(claimed)) if is_active => s.worker.ask(claimed, message.len()),
        None if !is_active => s.worker.ask(TAG, message.len()),
        event => panic!("{event:?}"),
    };
    s.received(receive, message);
    if is_synchronous {
        assert_eq!(s.hear(10, ANSWER), bytes(OURS));
    }
    s.hear_nothing();
}

#[test]
fn a_whole_message_of_each_class() {
    both_ways(TAG.into(), b"hello", &[(2, format!("{T} 'hello'"))]);
    both_ways(Label::active(TAG), b"hello", &[(27, format!("{T} 'hello'"))]);
    both_ways(Label::synchronous(TAG), b"hello", &[(6, format!("{T} {THEIRS} 'hello'"))]);
}

#[test]
fn the_short_path_sends_the_same_bytes() {
    let mut s = Stranger::short();
    for (label, id) in [(TAG.into(), 2), (Label::active(TAG), 27)] {
        s.worker.try_send(s.peer, label, b"hello").unwrap();
        s.hear(id, &format!("{T} 'hello'"));
    }
}

#[test]
fn a_message_of_each_class_in_fragments() {
    let message = pattern(1, 100);
    let [first, middle, last] = [0..38, 38..85, 85..100].map(|part| hex(&message[part]));
    for (label, class) in
        [(TAG.into(), "00"), (Label::synchronous(TAG), "01"), (Label::active(TAG), "02")]
    {
        let frames = [
            // The tag, the length, the sender's request and the class.
            (3, format!("{T} 6400000000000000 {THEIRS} {class} {first}")),
            // The sender's request and the offset.
            (4, format!("{THEIRS} 2600000000000000 {middle}")),
            (5, format!("{THEIRS} 5500000000000000 {last}")),
        ];
        both_ways(label, &message, &frames);
    }
}
