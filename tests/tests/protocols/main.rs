//! What a worker must do on every backend, a topic to a module.

mod atomics;
mod blocking;
mod cancel;
mod chaos;
mod closing;
mod datatypes;
mod emulation;
mod failure;
mod hosted;
mod matching;
mod peers;
mod remote;
mod sizes;
mod split;
mod stranger;
mod unexpected;
mod unwinding;

use rclink_tests::protocols as prelude;
