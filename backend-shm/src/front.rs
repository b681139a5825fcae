//! The start of a device's shared file. Its rings and its allocated memory follow, in any order.
//!
//! Both types are [`Atomics`](crate::segment::Atomics), and must stay so.

use crate::ring::Doorbell;
use crate::sync::AtomicU64;

/// The part that every peer maps.
#[derive(Debug)]
#[repr(C)]
pub struct Doorbells {
    /// The QPs that have news.
    pub news: Doorbell,
    /// The QPs whose peers may have an [`Intent`](crate::memory::Intent).
    pub writers: Doorbell,
}

#[derive(Debug)]
#[repr(C)]
pub struct Front {
    pub doorbells: Doorbells,
    /// By the low 16 bits of a QP's number: the other 8 bits, plus the offset of its ring if it has one.
    pub directory: [AtomicU64; 1 << 16],
}
