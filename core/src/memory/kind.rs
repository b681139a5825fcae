//! How far a buffer is from being ready for a device.

/// What the device knows of the local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MemoryKind {
    /// Nothing, so a zero-copy protocol pays to register it.
    Unregistered,
    /// It is registered.
    Registered,
    /// It is registered, and the device allocated it.
    Device,
}
