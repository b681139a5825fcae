//! The bytes that one release packs or sends, and every later one must understand.
//!
//! A layout here never changes: if a test fails, the product has broken its peers. Each is written
//! from the documents, and is both fed to the product and compared with what that makes.

mod addresses;
mod growth;
mod handshake;
mod keys;
mod layout;
mod prelude;
// Its words are in the host's order.
#[cfg(target_endian = "little")]
mod shm;
mod worker;
