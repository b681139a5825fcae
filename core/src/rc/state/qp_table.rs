//! From the QP number of a receive completion to its endpoint.

use crate::SetupError;
use crate::device::QpNumber;
use crate::memory::{Arena, Table};
use crate::ops::Endpoint;

#[derive(Clone, Copy, Debug)]
struct Entry {
    /// A QP number, or `VACANT`, which has more than 24 bits.
    number: u32,
    endpoint: Endpoint,
}

const VACANT: u32 = u32::MAX;

/// A hash table with linear probing, at most half full, so that its size follows the number of
/// endpoints and not the range of QP numbers.
#[derive(Debug)]
pub struct QpTable {
    entries: Table<Entry>,
    /// Leaves as many of a hash's top bits as an index has.
    shift: u32,
}

impl QpTable {
    const fn len(endpoints: usize) -> usize {
        (2 * endpoints).next_power_of_two()
    }

    pub const fn storage_bytes(endpoints: usize) -> usize {
        Arena::table_bytes::<Entry>(Self::len(endpoints))
    }

    pub fn new(arena: &mut Arena, endpoints: usize) -> Result<Self, SetupError> {
        let vacant = Entry { number: VACANT, endpoint: Endpoint(Default::default()) };
        let len = Self::len(endpoints);
        Ok(Self { entries: arena.table(len, |_| vacant)?, shift: 32 - len.trailing_zeros() })
    }

    #[inline]
    pub fn find(&self, qp: QpNumber) -> Option<Endpoint> {
        let entry = self.entries.at(self.probe(qp));
        (entry.number != VACANT).then_some(entry.endpoint)
    }

    pub fn insert(&mut self, qp: QpNumber, endpoint: Endpoint) {
        *self.entries.at_mut(self.probe(qp)) = Entry { number: qp.get(), endpoint };
    }

    /// Closes the gap by moving later entries back, so that no tombstones build up.
    pub fn remove(&mut self, qp: QpNumber) {
        let mut gap = self.probe(qp);
        let mut index = self.wrap(gap + 1);
        while self.entries.at(index).number != VACANT {
            let entry = *self.entries.at(index);
            let displaced = self.wrap(index.wrapping_sub(self.home(entry.number)));
            if displaced >= self.wrap(index.wrapping_sub(gap)) {
                *self.entries.at_mut(gap) = entry;
                gap = index;
            }
            index = self.wrap(index + 1);
        }
        self.entries.at_mut(gap).number = VACANT;
    }

    /// Fibonacci hashing, which spreads the runs of numbers that NICs give out.
    const fn home(&self, number: u32) -> usize {
        number.wrapping_mul(0x9e37_79b9).wrapping_shr(self.shift) as usize
    }

    /// Where `qp` is, or else where it would go.
    #[inline]
    fn probe(&self, qp: QpNumber) -> usize {
        let mut index = self.home(qp.get());
        while ![qp.get(), VACANT].contains(&self.entries.at(index).number) {
            index = self.wrap(index + 1);
        }
        index
    }

    fn wrap(&self, index: usize) -> usize {
        index & (self.entries.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;
    use crate::collections::Token;
    use crate::testing::{arena, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_behaves_as_a_map(numbers: [u32; 12], toggles: Vec<u8>) {
            let numbers = numbers.map(QpNumber::new);
            let (mut table, mut model) = (QpTable::new(&mut arena(), 8).unwrap(), HashMap::new());
            for (step, toggle) in toggles.into_iter().enumerate() {
                let qp = numbers[usize::from(toggle) % numbers.len()];
                if model.remove(&qp).is_some() || model.len() == 8 {
                    table.remove(qp);
                } else {
                    let endpoint = Endpoint(Token::from_bits((step as u64) << 16));
                    table.insert(qp, endpoint);
                    model.insert(qp, endpoint);
                }
                for qp in numbers {
                    prop_assert_eq!(table.find(qp), model.get(&qp).copied());
                }
            }
        }
    }
}
