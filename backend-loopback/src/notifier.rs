//! Waking a port that sleeps.

use core::ptr::NonNull;

use rclink::storage::{Arena, Lease};
use rclink::{Descriptor, SetupError};

/// What gives a port its event descriptor, such as an `eventfd`.
///
/// The methods run under the fabric's lock, on whichever thread holds it, and must not use the
/// fabric themselves. If [`ring`](Self::ring) panics, every port of the fabric fails for good.
pub trait Notifier: Send + 'static {
    /// The descriptor.
    fn descriptor(&self) -> Descriptor;

    /// Makes the descriptor readable.
    fn ring(&self);

    /// Makes it unreadable again.
    fn clear(&self);

    /// Whether this is a forked child's copy, whose descriptor is the parent's too.
    fn is_inherited(&self) -> bool {
        false
    }
}

/// A notifier of any type in a port's storage: a `Box<dyn Notifier>` with no allocator.
pub(crate) struct PlacedNotifier {
    notifier: NonNull<dyn Notifier>,
    _lease: Lease,
}

impl PlacedNotifier {
    pub const STORAGE_BYTES: usize = 64;

    pub fn new<B: Notifier>(arena: &mut Arena, notifier: B) -> Result<Self, SetupError> {
        const { assert!(size_of::<B>() <= 32 && align_of::<B>() <= 32) };
        let (memory, lease) = arena.bytes(size_of::<B>(), align_of::<B>())?.into_raw();
        let place = memory.cast::<B>();
        // SAFETY: the memory is ours, and has the size and alignment of the type.
        unsafe { place.write(notifier) };
        Ok(Self { notifier: place, _lease: lease })
    }

    pub fn get(&self) -> &dyn Notifier {
        // SAFETY: it was initialised, and the lease keeps it alive.
        unsafe { self.notifier.as_ref() }
    }
}

impl Drop for PlacedNotifier {
    fn drop(&mut self) {
        // SAFETY: it was initialised, and is not used again.
        unsafe { self.notifier.drop_in_place() };
    }
}
