use std::collections::VecDeque;

use proptest::prelude::*;

use super::*;
use crate::testing::{arena, seeded};

/// Scheduled groups, in which request `n` of group `g` has the user data `10 * g + n`.
fn filled(groups: u16, each: u64) -> Arbiter {
    let config = Config { max_endpoints: groups, max_pending: 256, ..Config::new() };
    let mut arbiter = Arbiter::new(&mut arena(), &config).unwrap();
    for group in (0..groups.into()).map(Slot::new) {
        for n in 0..each {
            arbiter.push(group, 10 * group.index() as u64 + n).unwrap();
        }
        arbiter.schedule(group);
    }
    arbiter
}

fn pass(arbiter: &mut Arbiter, verdict: Verdict) -> Vec<u64> {
    arbiter.begin(100);
    let next = || arbiter.offer().inspect(|_| arbiter.settle(verdict)).map(|(_, request)| request);
    std::iter::from_fn(next).collect()
}

#[test]
fn removing_and_purging_take_only_the_chosen_requests() {
    let mut arbiter = filled(2, 2);
    let middle = [2, 3].map(|data| arbiter.push(Slot::FIRST, data).unwrap())[0];
    assert_eq!(arbiter.remove(middle), Some((Slot::FIRST, 2)));
    arbiter.purge(Slot::new(1), drop);
    assert_eq!(pass(&mut arbiter, Verdict::Remove), [0, 1, 3]);
}

#[test]
fn after_a_stop_each_pass_starts_at_the_same_group() {
    let mut arbiter = filled(3, 1);
    for _ in 0..3 {
        assert_eq!(pass(&mut arbiter, Verdict::Stop), [0]);
    }
    assert_eq!(pass(&mut arbiter, Verdict::Remove), [0, 10, 20]);
}

#[test]
fn a_pass_is_bounded_and_says_that_it_left_work() {
    let mut arbiter = filled(2, 1);
    assert_eq!(pass(&mut arbiter, Verdict::NextGroup).len(), 100);
    assert!(arbiter.is_runnable());
    assert_eq!(pass(&mut arbiter, Verdict::Reschedule).len(), 2);
    assert!(arbiter.is_scheduled() && !arbiter.is_runnable());
}

#[test]
fn a_running_request_cannot_be_removed() {
    let mut arbiter = filled(1, 2);
    arbiter.begin(1);
    arbiter.offer().unwrap();
    let mut purged = vec![];
    arbiter.purge(Slot::FIRST, |data| purged.push(data));
    assert_eq!((purged, arbiter.queued(Slot::FIRST)), (vec![1], 1));
}

#[test]
fn a_greedy_group_leaves_room_and_a_first_request_always_fits() {
    let mut arbiter = filled(16, 0);
    let mut fill = |group| std::iter::from_fn(|| arbiter.push(Slot::new(group), 0)).count();
    let taken: Vec<_> = (0..6).map(&mut fill).collect();
    assert_eq!(taken, [229, 26, 4, 1, 1, 1]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn groups_rotate_strictly_and_requests_keep_their_order(answers: Vec<u8>) {
        let mut arbiter = filled(5, 4);
        let mut requests: Vec<_> = (0..5).map(|group| 10 * group..10 * group + 4).collect();
        let (mut ready, mut later, mut out) = (VecDeque::from_iter(0..5), vec![], vec![]);
        arbiter.begin(usize::MAX);
        for answer in answers {
            let Some(group) = ready.pop_front() else {
                prop_assert_eq!(arbiter.offer(), None);
                out.iter().for_each(|&group| arbiter.schedule(Slot::new(group)));
                ready.extend(later.drain(..).chain(out.drain(..)));
                arbiter.begin(usize::MAX);
                continue;
            };
            let first = requests[group].start;
            prop_assert_eq!(arbiter.offer(), Some((Slot::new(group), first)));
            use Verdict::*;
            let verdict = [Remove, NextGroup, Deschedule, Reschedule][usize::from(answer % 4)];
            arbiter.settle(verdict);
            requests[group].start += u64::from(verdict == Remove);
            match verdict {
                _ if requests[group].is_empty() => {}
                Deschedule => out.push(group),
                Reschedule => later.push(group),
                _ => ready.push_back(group),
            }
        }
    }
}
