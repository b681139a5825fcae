//! Learning which of many requests have ended.

use crate::prelude::*;

on_every_backend!(
    requests_with_a_word_complete_once_in_the_order_of_their_ends,
    a_completion_is_taken_in_one_step_only_if_it_is_first_good_and_of_that_type,
    wait_any_takes_one_and_wait_all_takes_all_or_none,
);

fn requests_with_a_word_complete_once_in_the_order_of_their_ends(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let receives = [0, 1, 2, 3, 4].map(|tag| p.b.start_receive(Tag(tag), vec![0; 1]).unwrap());
    (0..4).for_each(|tag| p.b.set_user_data(receives[tag], 100 + tag as u64).unwrap());
    for tag in [2, 4, 0, 3] {
        p.retry(|p| p.a.try_send(p.ab, Tag(tag), &[tag as u8]));
    }
    p.until("the last message", |p| p.b.is_finished(receives[3]).unwrap());
    // One is taken before it is seen, one gets its word after its end, and one is cancelled.
    assert_eq!(p.on_b(receives[0]).data, [0]);
    p.b.set_user_data(receives[4], 104).unwrap();
    p.b.cancel(receives[1]).unwrap();

    let completed = Vec::from_iter(p.b.completions());
    let seen = Vec::from_iter(completed.iter().map(|c| (c.user_data, c.status.is_ok())));
    assert_eq!(seen, [(102, true), (103, true), (104, true), (101, false)]);
    assert_eq!(completed[0].envelope.unwrap().tag, Tag(2));
    assert_eq!(p.b.wait_completion(Duration::ZERO), Err(Error::TimedOut));
    for (completed, byte) in completed.into_iter().zip([2, 3, 4, 0]) {
        assert_eq!(p.b.take(completed.request::<Buffer>()).err(), Some(STALE));
        assert_eq!(p.on_b(completed.request::<Vec<u8>>()).data, [byte]);
    }
    p.until_idle();
}

fn a_completion_is_taken_in_one_step_only_if_it_is_first_good_and_of_that_type(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let receives = [0, 1, 2].map(|tag| p.b.start_receive(Tag(tag), vec![0; 1]).unwrap());
    (0..3).for_each(|tag| p.b.set_user_data(receives[tag], 100 + tag as u64).unwrap());
    assert!(p.b.take_completion::<Vec<u8>>().is_none());
    for (tag, bytes) in [(1, &[1][..]), (0, &[7, 7]), (2, &[2])] {
        p.retry(|p| p.a.try_send(p.ab, Tag(tag), bytes));
    }
    p.until("the last message", |p| p.b.is_finished(receives[2]).unwrap());

    assert!(p.b.take_completion::<Buffer>().is_none());
    let (word, first) = p.b.take_completion::<Vec<u8>>().unwrap();
    assert_eq!((word, first.envelope.unwrap().tag, first.data), (101, Tag(1), vec![1]));
    assert_eq!(p.b.take(receives[1]).err(), Some(STALE));
    assert!(p.b.take_completion::<Vec<u8>>().is_none(), "the next has failed");
    assert_eq!(p.b.completions().next().unwrap().status, Err(Error::Truncated));
    assert_eq!(p.on_b(receives[0]).data, [7]);
    assert_eq!(p.b.take_completion::<Vec<u8>>().unwrap().1.data, [2]);
    p.until_idle();
}

fn wait_any_takes_one_and_wait_all_takes_all_or_none(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let mut receives = [0, 1, 2].map(|tag| p.b.ask(Tag(tag), 1)).to_vec();
    assert_eq!(p.b.wait_any(&receives, Duration::ZERO).err(), Some(Error::TimedOut));
    assert_eq!(p.b.wait_any(&receives[..0], SECOND).err(), Some(Invalid::NoRequests.into()));

    p.retry(|p| p.a.try_send(p.ab, Tag(1), &[1]));
    let (index, finished) = p.b.wait_any(&receives, driving(&mut p.a)).unwrap();
    assert_eq!((index, finished.data[0]), (1, 1));
    _ = receives.remove(index);

    p.retry(|p| p.a.try_send(p.ab, Tag(0), &[5]));
    p.until("the message", |p| p.b.is_finished(receives[0]).unwrap());
    assert_eq!(p.b.wait_all(&receives, Duration::ZERO).err(), Some(Error::TimedOut));
    p.retry(|p| p.a.try_send(p.ab, Tag(2), &[6]));
    let all = p.b.wait_all(&receives, driving(&mut p.a)).unwrap();
    assert_eq!(Vec::from_iter(all.map(|finished| finished.data[0])), [5, 6]);
    p.until_idle();
}
