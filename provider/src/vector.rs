//! Address vectors. Both kinds number their entries from 0.

use std::collections::{BTreeSet, HashMap};

use rclink_host::names::Name;

use crate::abi::FI_ADDR_UNSPEC;

/// An `fi_addr_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub u64);

impl Address {
    pub const ANY: Self = Self(FI_ADDR_UNSPEC);

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Default)]
pub struct Vector {
    names: Vec<Option<Name>>,
    /// An insertion takes the lowest place that is free.
    vacant: BTreeSet<Address>,
    /// A name may be inserted more than once.
    addresses: HashMap<Name, BTreeSet<Address>>,
    /// The entries that the program has said to expect.
    expected: usize,
}

impl Vector {
    pub fn new(expected: usize) -> Self {
        Self { expected, ..Self::default() }
    }

    /// How many entries it is likely to get.
    pub fn size(&self) -> usize {
        self.expected.max(self.names.len())
    }

    pub fn insert(&mut self, name: Name) -> Address {
        let address = self.vacant.pop_first().unwrap_or_else(|| {
            self.names.push(None);
            Address(self.names.len() as u64 - 1)
        });
        self.names[address.index()] = Some(name);
        self.addresses.entry(name).or_default().insert(address);
        address
    }

    /// Returns whether there was such an entry.
    pub fn remove(&mut self, address: Address) -> bool {
        let Some(name) = self.names.get_mut(address.index()).and_then(Option::take) else {
            return false;
        };
        if self.addresses.get_mut(&name).is_some_and(|all| all.remove(&address) && all.is_empty()) {
            self.addresses.remove(&name);
        }
        self.vacant.insert(address)
    }

    pub fn name(&self, address: Address) -> Option<Name> {
        *self.names.get(address.index())?
    }

    pub fn address(&self, name: &Name) -> Option<Address> {
        self.addresses.get(name)?.first().copied()
    }
}
