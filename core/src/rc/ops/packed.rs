//! The bytes of an address or a key.

use core::ops::Deref;

/// A packed address or key of up to `N` bytes, held without an allocator. It is used as a slice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackedBytes<const N: usize>(heapless::Vec<u8, N>);

impl<const N: usize> PackedBytes<N> {
    pub(crate) const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    /// Each type's `N` has room for its longest form.
    pub(crate) fn append(&mut self, part: &[u8]) {
        let _ = self.0.extend_from_slice(part);
    }
}

impl<const N: usize> Deref for PackedBytes<N> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<const N: usize> AsRef<[u8]> for PackedBytes<N> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(feature = "defmt")]
impl<const N: usize> defmt::Format for PackedBytes<N> {
    fn format(&self, f: defmt::Formatter<'_>) {
        self[..].format(f);
    }
}
