//! Waking a port that sleeps.

use core::ptr::NonNull;

use rclink::storage::{Arena, Lease};
use rclink::{Descriptor, SetupError};

/// What gives a port its event descriptor, such as an `eventfd`.
///
/// The methods run under the fabric's lock, on whichever thread holds it, and must not use the
/// fabric themselves. If [`ring`](Self::ring) panics, every port of the fabric fails for good.
pub trait Bell: Send + 'static {
    /// The descriptor.
    fn descriptor(&self) -> Descriptor;

    /// Makes the descriptor readable.
    fn ring(&self);

    /// Makes it unreadable again.
    fn clear(&self);
}

/// A bell of any type in a port's storage: a `Box<dyn Bell>` with no allocator.
pub(crate) struct PlacedBell {
    bell: NonNull<dyn Bell>,
    _lease: Lease,
}

impl PlacedBell {
    pub const STORAGE_BYTES: usize = 64;

    pub fn new<B: Bell>(arena: &mut Arena, bell: B) -> Result<Self, SetupError> {
        const { assert!(size_of::<B>() <= 32 && align_of::<B>() <= 32) };
        let (memory, lease) = arena.bytes(size_of::<B>(), align_of::<B>())?.into_raw();
        let place = memory.cast::<B>();
        // SAFETY: the memory is ours, and has the size and alignment of the type.
        unsafe { place.write(bell) };
        Ok(Self { bell: place, _lease: lease })
    }

    pub fn get(&self) -> &dyn Bell {
        // SAFETY: it was initialised, and the lease keeps it alive.
        unsafe { self.bell.as_ref() }
    }
}

impl Drop for PlacedBell {
    fn drop(&mut self) {
        // SAFETY: it was initialised, and is not used again.
        unsafe { self.bell.drop_in_place() };
    }
}
