//! Where memory comes from when there is no allocator, or a foreign one.
//!
//! - A [`Storage`] is a `static` block that becomes a [`Buffer`](crate::Buffer).
//! - A [`Ledger`] and its [`Lease`]s let an allocator free a block once no buffer, region or
//!   registration uses it.
//! - A [`Reservation`] is a worker's storage that hands unused pages back to the system.
//! - An [`Arena`] carves a buffer into [`Table`]s, for a backend that must not allocate.

pub use crate::memory::{Arena, Lease, Ledger, Storage, Table};
pub use crate::worker::{ReleasePages, Reservation};
