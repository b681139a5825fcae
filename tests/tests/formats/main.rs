//! The bytes that the library packs or sends, as `docs/formats.md` gives them.
//!
//! Each layout is both fed to the library and compared with what that makes. A layout changes only
//! together with its format's version, so that two ends that differ refuse each other.

mod addresses;
mod handshake;
mod keys;
mod layout;
mod prelude;
mod refusals;
// Its words are in the host's order.
#[cfg(target_endian = "little")]
mod shm;
mod streams;
mod tcp;
mod worker;
