//! Eager messages: EAGER_ONLY, or EAGER_FIRST and then EAGER_MIDDLE.

use super::stranger::*;
use crate::prelude::*;

/// Has the worker send `message` as `fragments`, and then receive it from them.
fn both_ways(kind: &Kind, message: &[u8], fragments: &[(u8, String)]) {
    let mut s = Stranger::eager();
    let send = s.worker.offer(s.peer, kind.label, message);
    for (id, layout) in fragments {
        s.hear(*id, layout);
    }
    assert_eq!(s.finish(send).status, Ok(()));

    for (id, layout) in fragments {
        s.say(*id, &layout.replace(THEIRS, OURS), &[]);
    }
    s.hear_nothing();
    let receive = s.receive(kind, message.len());
    s.received(receive, message);
    s.hear_nothing();
}

#[test]
fn a_whole_message_of_each_kind() {
    for kind in kinds() {
        both_ways(&kind, b"hello", &[(EAGER_ONLY, format!("{} 'hello'", kind.header))]);
    }
}

#[test]
fn try_send_sends_the_same_bytes() {
    let mut s = Stranger::short();
    for kind in kinds() {
        s.worker.try_send(s.peer, kind.label, b"hello").unwrap();
        s.hear(EAGER_ONLY, &format!("{} 'hello'", kind.header));
    }
}

#[test]
fn a_message_of_each_kind_in_fragments() {
    let message = pattern(1, 100);
    let [first, second, third] = [0..34, 34..67, 67..100].map(|part| hex(&message[part]));
    for kind in kinds() {
        let fragments = [
            // The tag header, the length and the sender's id.
            (EAGER_FIRST, format!("{} 6400000000000000 {THEIRS} {first}", kind.header)),
            // The offset. The last two fragments share what is left.
            (EAGER_MIDDLE, format!("2200000000000000 {second}")),
            (EAGER_MIDDLE, format!("4300000000000000 {third}")),
        ];
        both_ways(&kind, &message, &fragments);
    }
}

#[test]
fn a_cancel_withdraws_a_message_that_has_begun() {
    let mut s = Stranger::eager();
    let receive = s.worker.ask(TAG, 5);
    s.say(EAGER_FIRST, &format!("{T} 6400000000000000 {OURS} 'begun'"), &[]);
    s.say(CANCEL, &format!("{OURS} 00"), &[]);
    s.say(EAGER_ONLY, &format!("{T} 'hello'"), &[]);
    s.received(receive, b"hello");
    s.hear_nothing();
}
