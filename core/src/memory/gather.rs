//! The lists of buffers that zero-copy operations take.

use core::ops::{Deref, DerefMut};

use super::Buffer;

/// The most buffers in a gather list. A device may allow fewer.
pub const MAX_GATHER: usize = 4;

/// A gather list whose length is not known until it runs: up to [`MAX_GATHER`] buffers, in order.
#[derive(Debug, Default)]
pub struct Buffers(pub(crate) heapless::Vec<Buffer, MAX_GATHER>);

impl Buffers {
    /// An empty list.
    pub const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    /// Adds a buffer at the end.
    ///
    /// # Errors
    /// Returns the buffer if the list is full.
    pub fn push(&mut self, buffer: Buffer) -> Result<(), Buffer> {
        self.0.push(buffer)
    }

    /// Takes all the buffers out, in order.
    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = Buffer> + use<> {
        core::mem::take(&mut self.0).into_iter()
    }
}

impl Deref for Buffers {
    type Target = [Buffer];

    fn deref(&self) -> &[Buffer] {
        &self.0
    }
}

impl DerefMut for Buffers {
    fn deref_mut(&mut self) -> &mut [Buffer] {
        &mut self.0
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Buffers {
    fn format(&self, f: defmt::Formatter<'_>) {
        self[..].format(f);
    }
}

/// What a zero-copy operation takes: a [`Buffer`], an array of them, or [`Buffers`].
pub trait Gather: sealed::Gather {}

impl<T: sealed::Gather> Gather for T {}

mod sealed {
    use super::{Buffer, Buffers};

    /// Sealed because the buffers that are checked must be the ones that are then kept.
    pub trait Gather {
        fn as_buffers(&self) -> &[Buffer];
        fn into_buffers(self) -> impl Iterator<Item = Buffer>;
    }

    impl Gather for Buffer {
        fn as_buffers(&self) -> &[Buffer] {
            core::slice::from_ref(self)
        }

        fn into_buffers(self) -> impl Iterator<Item = Buffer> {
            core::iter::once(self)
        }
    }

    impl<const N: usize> Gather for [Buffer; N] {
        fn as_buffers(&self) -> &[Buffer] {
            self
        }

        fn into_buffers(self) -> impl Iterator<Item = Buffer> {
            self.into_iter()
        }
    }

    impl Gather for Buffers {
        fn as_buffers(&self) -> &[Buffer] {
            self
        }

        fn into_buffers(self) -> impl Iterator<Item = Buffer> {
            self.0.into_iter()
        }
    }
}
