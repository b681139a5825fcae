//! Leases that count references.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering};

/// The reference counts of one allocation. An allocator embeds it in its own record, and passes
/// it to [`Lease::new`].
#[derive(Debug)]
#[doc(alias = "RefCount")]
pub struct Ledger {
    leases: Count,
    /// The device references, plus one for all the leases together.
    device_refs: Count,
    free: unsafe fn(NonNull<Ledger>),
}

impl Ledger {
    /// A ledger that calls `free` once, on any thread, when nothing refers to the memory.
    pub const fn new(free: unsafe fn(NonNull<Ledger>)) -> Self {
        Self { leases: Count::one(), device_refs: Count::one(), free }
    }
}

/// An owner's handle on an allocation, which keeps it alive.
#[derive(Debug)]
#[doc(alias = "OwnerHandle")]
pub struct Lease(Option<NonNull<Ledger>>);

impl Lease {
    /// The lease of memory that is never freed.
    pub const STATIC: Self = Self(None);

    /// The first lease of an allocation.
    ///
    /// # Safety
    /// `ledger` is new, is passed here once, and stays valid until its `free` is called with it.
    pub const unsafe fn new(ledger: NonNull<Ledger>) -> Self {
        Self(Some(ledger))
    }

    pub(crate) fn device_ref(&self) -> DeviceRef {
        self.ledger().inspect(|ledger| ledger.device_refs.increment());
        DeviceRef(self.0)
    }

    fn ledger(&self) -> Option<&Ledger> {
        // SAFETY: this lease keeps the ledger from being freed.
        self.0.map(|ledger| unsafe { ledger.as_ref() })
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        self.ledger().inspect(|ledger| ledger.leases.increment());
        Self(self.0)
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        // Another thread may free the ledger as soon as the count has fallen. So no function may
        // have a reference to it then, other than to the count itself.
        if let Some(ledger) = self.ledger()
            && ledger.leases.decrement()
        {
            drop(DeviceRef(self.0));
        }
    }
}

/// Keeps an allocation alive for a device, and can tell when the program has let go of it.
#[derive(Debug, PartialEq)]
pub(crate) struct DeviceRef(Option<NonNull<Ledger>>);

impl DeviceRef {
    pub fn is_abandoned(&self) -> bool {
        // SAFETY: this device reference keeps the ledger from being freed.
        self.0.is_some_and(|ledger| unsafe { ledger.as_ref() }.leases.is_zero())
    }
}

impl Drop for DeviceRef {
    fn drop(&mut self) {
        let Some(ledger) = self.0 else { return };
        // SAFETY: this device reference keeps the ledger alive up to the decrement, and only the
        // last one goes on to free it.
        unsafe {
            if ledger.as_ref().device_refs.decrement() {
                (ledger.as_ref().free)(ledger);
            }
        }
    }
}

// SAFETY: the counts are atomic, and `free` may be called on any thread.
unsafe impl Send for Lease {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lease {}
// SAFETY: as for `Lease`.
unsafe impl Send for DeviceRef {}

/// A count that forgotten clones cannot wrap: past half its range it sticks, and leaks.
#[derive(Debug)]
struct Count(AtomicUsize);

impl Count {
    const fn one() -> Self {
        Self(AtomicUsize::new(1))
    }

    fn increment(&self) {
        self.stick_if_huge(self.0.fetch_add(1, Ordering::Relaxed));
    }

    /// Returns whether the count reached zero.
    fn decrement(&self) -> bool {
        let before = self.0.fetch_sub(1, Ordering::AcqRel);
        self.stick_if_huge(before);
        before == 1
    }

    fn is_zero(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }

    fn stick_if_huge(&self, count: usize) {
        if count > usize::MAX / 2 {
            self.0.store(usize::MAX / 4 * 3, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn whichever_thread_lets_go_last_frees_the_ledger_once() {
        static FREED: AtomicUsize = AtomicUsize::new(0);
        const ROUNDS: usize = 20;
        for _ in 0..ROUNDS {
            let ledger = Ledger::new(|ledger| {
                // SAFETY: it was boxed below.
                drop(unsafe { Box::from_raw(ledger.as_ptr()) });
                FREED.fetch_add(1, Ordering::Relaxed);
            });
            // SAFETY: the ledger is new, and only its `free` frees it.
            let lease = unsafe { Lease::new(NonNull::from(Box::leak(Box::new(ledger)))) };
            let (other, device_ref) = (lease.clone(), lease.device_ref());
            thread::scope(|scope| {
                scope.spawn(move || drop((device_ref, lease)));
                scope.spawn(move || drop(other));
            });
        }
        assert_eq!(FREED.load(Ordering::Relaxed), ROUNDS);
    }
}
