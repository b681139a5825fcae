//! What a worker must do on every backend, a topic to a module.

mod atomics;
mod blocking;
mod cancel;
mod chaos;
mod datatypes;
mod emulation;
mod failure;
mod matching;
mod peers;
mod prelude;
mod remote;
mod sizes;
mod store;
mod stranger;
