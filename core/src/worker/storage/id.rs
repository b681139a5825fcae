//! The names of a slab's items.

use core::marker::PhantomData;
use core::num::NonZeroU32;

/// The position of a record in the slab of kind `K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Id<K>(pub(super) NonZeroU32, PhantomData<K>);

impl<K: Copy> Id<K> {
    #[inline]
    pub const fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    #[inline]
    pub(super) fn from_link(link: u32) -> Option<Self> {
        NonZeroU32::new(link).map(|position| Self(position, PhantomData))
    }

    #[inline]
    pub(super) fn to_link(id: Option<Self>) -> u32 {
        id.map_or(0, |id| id.0.get())
    }

    pub(super) const fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32), PhantomData)
    }
}

/// Names an item for one stay in its slab, so that a late use of the name finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Handle<K> {
    pub id: Id<K>,
    /// Odd, whereas the generation of a vacant record is even.
    pub(super) generation: u32,
}

impl<K: Copy> Handle<K> {
    #[inline]
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | self.id.0.get() as u64
    }

    /// Any bits give a handle that can match only an item that is in the slab.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        let id = Id::from_link(bits as u32).unwrap_or(Id(NonZeroU32::MAX, PhantomData));
        Self { id, generation: (bits >> 32) as u32 | 1 }
    }
}
