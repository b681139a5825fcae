use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::collections::{Pool, Slot, Token};
use crate::testing::{arena, seeded};
use crate::worker::credits::{Allowance, Room};
use crate::worker::request::Task;
use crate::worker::{Envelope, Filter};

const CAPACITY: usize = 24;

#[derive(Clone, Copy, Debug)]
enum Step {
    Arrive(Tag, Peer),
    Receive(Filter),
    /// Cancels the posted receive at this position, wrapped.
    Cancel(usize),
}

fn step() -> impl Strategy<Value = Step> {
    // With as many keys as buckets, collisions are common.
    let tag = || (0..12u64).prop_map(Tag);
    let peer = || (1..4u64).prop_map(|index| Peer(Token::from_bits(index << 16)));
    let mask = prop_oneof![6 => Just(u64::MAX), 1 => Just(0), 2 => 1..8u64];
    let filter = (tag(), mask, proptest::option::of(peer()));
    prop_oneof![
        5 => (tag(), peer()).prop_map(|(tag, peer)| Step::Arrive(tag, peer)),
        5 => filter.prop_map(|(tag, mask, source)| Step::Receive(Filter { tag, mask, source })),
        1 => any::<usize>().prop_map(Step::Cancel),
    ]
}

fn accepts(filter: &Filter, tag: Tag, source: Peer) -> bool {
    tag.0 & filter.mask == filter.tag.0 & filter.mask && filter.source.unwrap_or(source) == source
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn matching_agrees_with_two_plain_lists(steps in vec(step(), 0..400)) {
        let arena = &mut arena();
        let allowance = Allowance { room: Room { messages: CAPACITY as u32, cells: 0 }, atomics: 0 };
        let mut store = Store::new(arena, 1, allowance).unwrap();
        let mut tasks = Pool::<Task>::new(arena, CAPACITY).unwrap();
        let mut posted = Posted::new(arena, CAPACITY).unwrap();
        let mut receives: Vec<(Slot, Filter)> = vec![];
        let mut messages: Vec<(Slot, Tag, Peer)> = vec![];

        for step in steps {
            match step {
                Step::Arrive(tag, source) => {
                    let position = receives.iter().position(|(_, filter)| accepts(filter, tag, source));
                    let expected = position.map(|position| receives.remove(position).0);
                    if posted.newest_for(&mut tasks, tag).is_some() {
                        posted.remove_newest();
                        prop_assert_eq!(position, Some(receives.len()));
                    } else {
                        prop_assert_eq!(posted.take(&tasks, tag, source), expected);
                    }
                    if let Some(slot) = expected {
                        tasks.remove(slot);
                    } else {
                        let envelope = Envelope { source, tag, len: 0 };
                        let slot = store.insert(Entry { envelope, place: Place::Indexed, ..Entry::default() });
                        messages.extend(slot.map(|slot| (slot, tag, source)));
                    }
                }
                Step::Receive(filter) => {
                    let position = messages.iter().position(|&(_, tag, source)| accepts(&filter, tag, source));
                    let expected = position.map(|position| messages.remove(position).0);
                    prop_assert_eq!(store.find(&filter), expected);
                    if let Some(slot) = expected {
                        store.claim(slot);
                        store.entries.remove(slot);
                    } else if let Some(slot) = tasks.claim().map(|(token, _)| token.slot()) {
                        tasks[slot].filter = filter;
                        posted.push(&mut tasks, slot, &filter);
                        receives.push((slot, filter));
                    }
                }
                Step::Cancel(position) if !receives.is_empty() => {
                    let (slot, filter) = receives.remove(position % receives.len());
                    posted.remove(slot, &filter);
                    tasks.remove(slot);
                }
                Step::Cancel(_) => {}
            }
        }
    }

    #[test]
    fn interleaved_payloads_come_back_whole_and_free_their_cells(parts in vec((0..3usize, 0..300usize), 0..12)) {
        let allowance = Allowance { room: Room { messages: 3, cells: 32 }, atomics: 0 };
        let mut store = Store::new(&mut arena(), 1, allowance).unwrap();
        for _ in 0..2 {
            let new = |_| store.insert(Entry { body: Body::empty(4000), ..Entry::default() }).unwrap();
            let mut messages = [(); 3].map(new).map(|slot| (slot, vec![]));
            for (step, &(which, len)) in parts.iter().enumerate() {
                let bytes: Vec<_> = (0..len).map(|index| (index * 7 + step) as u8).collect();
                store.append(messages[which].0, &bytes);
                messages[which].1.extend(bytes);
            }
            for (slot, expected) in messages {
                let (body, mut found) = (store.entries.remove(slot).body, vec![]);
                store.read(body, |offset, bytes| {
                    assert_eq!(offset, found.len());
                    found.extend_from_slice(bytes);
                });
                prop_assert_eq!(found, expected);
                store.release(body);
            }
            prop_assert_eq!(store.cells_in_use(), 0);
        }
    }
}
