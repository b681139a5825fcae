//! Leases where all memory is static.

/// The reference counts of one allocation. On this target there are none.
#[derive(Debug)]
pub enum Ledger {}

/// Keeps an allocation alive.
#[derive(Clone, Debug)]
pub struct Lease(());

impl Lease {
    /// The lease of memory that is never freed.
    pub const STATIC: Self = Self(());

    pub(crate) const fn device_ref(&self) -> DeviceRef {
        DeviceRef
    }
}

/// Keeps an allocation alive for a device.
#[derive(Debug, PartialEq)]
pub(crate) struct DeviceRef;

impl DeviceRef {
    pub const fn is_abandoned(&self) -> bool {
        false
    }
}
