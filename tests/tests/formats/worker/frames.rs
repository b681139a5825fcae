//! FRAME, which carries the frames of streams.

use super::stranger::*;

#[test]
fn a_frame_has_no_header_of_the_workers() {
    let mut s = Stranger::eager();
    s.worker.try_send_frame(s.peer, [b"head", b"body"]).unwrap();
    s.hear(FRAME, "'headbody'");
}

#[test]
fn a_worker_with_no_streams_answers_with_an_empty_frame_which_gets_no_answer() {
    let mut s = Stranger::eager();
    s.say(FRAME, "'anything'", &[]);
    s.hear(FRAME, "");
    s.say(FRAME, "", &[]);
    s.hear_nothing();
    assert_eq!(s.worker.status(s.peer), Ok(()));
}
