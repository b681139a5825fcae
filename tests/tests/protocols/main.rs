//! What a worker must do on every backend, a topic to a module.

mod cancel;
mod datatypes;
mod matching;
mod prelude;
mod sizes;
mod store;
