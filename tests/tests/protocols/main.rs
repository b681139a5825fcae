//! What a worker must do on every backend, a topic to a module.

mod atomics;
mod blocking;
mod cancel;
mod chaos;
mod closing;
mod completions;
mod datatypes;
mod deep;
mod emulation;
mod failure;
mod hosted;
mod lacking;
mod lanes;
mod last_messages;
mod matching;
mod owners;
mod peers;
mod read_only;
mod remote;
mod rma_am;
mod scope;
mod sizes;
mod sockets;
mod split;
mod stopped;
mod stranger;
mod timeouts;
mod traffic;
mod trespass;
mod unexpected;
mod unwinding;

use rclink_tests::protocols as prelude;
