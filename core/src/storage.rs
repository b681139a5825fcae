//! Where memory comes from when there is no allocator, or a foreign one.
//!
//! - A [`Storage`] is a `static` block that becomes a [`Buffer`](crate::Buffer).
//! - A [`Ledger`] and its [`Lease`]s let an allocator free a block once no buffer, region or
//!   registration uses it.
//! - An [`Arena`] carves a buffer into [`Table`]s, for a backend that must not allocate.

pub use crate::memory::{Arena, Lease, Ledger, Storage, Table};
