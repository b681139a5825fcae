//! The memory that a domain's program has registered.

use std::ptr::NonNull;

use rclink::storage::Lease;
use rclink::{Access, Buffer, ReadOnlyBuffer, Region};

use crate::abi::*;
use crate::domain::CounterId;
use crate::errno::{Errno, Result, ensure};

/// What peers name a registration by. A domain never gives the same one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

/// An endpoint's worker exposes it only when a peer first asks for it, so one that the program only
/// uses locally costs nothing.
#[derive(Clone, Copy, Debug)]
pub struct Registration {
    pub memory: NonNull<[u8]>,
    /// The address by which peers name its first byte.
    pub base: u64,
    /// `FI_REMOTE_READ` and `FI_REMOTE_WRITE`.
    pub access: u64,
    /// It counts the writes of peers.
    pub counter: Option<CounterId>,
}

impl Registration {
    /// The start of `len` bytes at a peer's `address`, if it may use them for `access`.
    pub fn locate(&self, address: u64, len: usize, access: u64) -> Result<NonNull<u8>> {
        ensure(access & !self.access == 0, FI_EACCES)?;
        let offset = address.checked_sub(self.base).ok_or(Errno(FI_EACCES))? as usize;
        ensure(offset.checked_add(len).is_some_and(|end| end <= self.memory.len()), FI_EACCES)?;
        // SAFETY: the offset is within the memory.
        Ok(unsafe { self.memory.cast::<u8>().add(offset) })
    }

    /// The same memory as a worker's region, and what to expose that for.
    ///
    /// # Safety
    /// The region is revoked and dropped before the registration is closed.
    pub unsafe fn to_region(self) -> (Region, Access) {
        let mut access = Access::empty();
        access.set(Access::READ, self.access & FI_REMOTE_READ != 0);
        access.set(Access::WRITE, self.access & FI_REMOTE_WRITE != 0);
        let region = if access.contains(Access::WRITE) {
            // SAFETY: fi_mr(3) has the program keep the memory until it closes the registration. A
            // region makes no reference to its bytes, so the program may use them meanwhile.
            Region::new(unsafe { Buffer::from_raw(self.memory, Lease::STATIC) })
        } else {
            // SAFETY: likewise.
            Region::read_only(unsafe { ReadOnlyBuffer::from_raw(self.memory) })
        };
        (region, access)
    }
}
