//! What is particular to a worker on sockets.

mod bad_peers;
mod long;
mod sleeping;
mod stopping;
mod writing;

use rclink::proto::Operation;
use rclink_tests::backend::tcp::SocketBuffers;
use rclink_tests::tap::TapRig;

use crate::prelude::*;

/// A payload of three long fragments.
const LEN: usize = 600_001;
/// The protocols that send a message in long fragments.
const STREAMED: [Protocol; 2] = [Protocol::Copy, Protocol::Messages];

/// A rig whose sockets take a small part of a long fragment at a time.
fn tiny() -> TapRig {
    TapRig::new(SocketBuffers::TINY)
}

/// Settings under which `protocol` carries [`LEN`] bytes, and a receiver can store them.
fn roomy(protocol: Protocol) -> Config {
    println!("{protocol:?}");
    worker_config(|config| {
        config.worker.unexpected_messages = 128;
        config.worker.unexpected_bytes = 4 << 20;
        config.worker.memory_budget = 8 << 20;
        protocol.force(&mut config.worker);
    })
}

#[test]
fn the_roomy_settings_force_their_protocol() {
    for protocol in STREAMED {
        let p = tiny().rig.duo(&roomy(protocol));
        assert_eq!(protocol_for(&p, Operation::Send, LEN), protocol.name());
    }
}
