//! Learning which of many requests have ended.

use crate::prelude::*;

on_every_backend!(
    requests_with_a_word_complete_once_in_the_order_of_their_ends,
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
