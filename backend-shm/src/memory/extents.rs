//! Which ranges of a file are in use.

use std::ops::Range;

/// Hands out the lowest range that fits, so that the file stays as short as its peak of use.
#[derive(Debug)]
pub struct Extents {
    /// In order, and never adjacent. The last runs to the end of all offsets.
    free: Vec<Range<u64>>,
    taken: usize,
}

impl Extents {
    pub fn starting_at(start: u64) -> Self {
        Self { free: Vec::from_iter(Some(start..u64::MAX)), taken: 0 }
    }

    pub fn take(&mut self, len: u64) -> Option<u64> {
        let index = self.free.iter().position(|range| range.end - range.start >= len)?;
        let start = self.free[index].start;
        self.free[index].start += len;
        if self.free[index].is_empty() {
            self.free.remove(index);
        }
        // A poll gives ranges back, and must not allocate.
        self.taken += 1;
        self.free.reserve(self.taken);
        Some(start)
    }

    pub fn give_back(&mut self, mut range: Range<u64>) {
        self.taken -= 1;
        let index = self.free.partition_point(|free| free.start < range.start);
        if self.free.get(index).is_some_and(|next| next.start == range.end) {
            range.end = self.free.remove(index).end;
        }
        match self.free[..index].last_mut() {
            Some(previous) if previous.end == range.start => previous.end = range.end,
            _ => self.free.insert(index, range),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn ranges_never_overlap_and_merge_when_they_come_back(
            script in prop::collection::vec((1..9_u64, any::<Option<prop::sample::Index>>()), 0..99),
        ) {
            let (mut extents, mut live) = (Extents::starting_at(4), Vec::<Range<u64>>::new());
            for (len, freed) in script {
                let start = extents.take(len).unwrap();
                assert!(live.iter().all(|other| other.end <= start || start + len <= other.start));
                live.push(start..start + len);
                if let Some(freed) = freed {
                    extents.give_back(live.swap_remove(freed.index(live.len())));
                }
            }
            live.into_iter().for_each(|range| extents.give_back(range));
            assert_eq!(extents.free, Extents::starting_at(4).free);
        }
    }
}
