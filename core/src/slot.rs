//! The index by which pools, buffers and keys name an entry.

use core::num::NonZeroU16;

/// An index into a table of at most 65,534 items. `Option<Slot>` takes two bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Slot(pub(crate) NonZeroU16);

impl Slot {
    pub(crate) const FIRST: Self = Self(NonZeroU16::MIN);
    /// No pool is large enough to have it.
    pub(crate) const OUT_OF_RANGE: Self = Self(NonZeroU16::MAX);

    #[inline]
    pub(crate) const fn new(index: usize) -> Self {
        Self(NonZeroU16::MIN.saturating_add(index as u16))
    }

    #[inline]
    pub(crate) const fn index(self) -> usize {
        (self.0.get() - 1) as usize
    }
}

impl Default for Slot {
    fn default() -> Self {
        Self::FIRST
    }
}
