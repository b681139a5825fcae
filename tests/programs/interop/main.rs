//! The rclink end of tools/interop. It starts tests/interop/peer.c, and takes the same steps.
//!
//! Usage: interop PEER_PROGRAM UCX_DEVICE RCLINK_DEVICE MESSAGES VICTIM
//!
//! At the end the victim, `ucx` or `rclink`, kills itself, and the other must notice.

mod link;
mod script;
mod steps;

use std::env;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rclink::transport::EndpointCounters;
use rclink::{Config, ucx};
use rclink_host::environment::Settings;
use rustix::process::{Signal, getpid, kill_process};

use crate::link::Link;
use crate::script::Side;

type Step<'a> = &'a dyn Fn(&mut Link, Side);

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [program, ucx_device, device, messages, victim] = &arguments[..] else {
        panic!("usage: interop PEER_PROGRAM UCX_DEVICE RCLINK_DEVICE MESSAGES VICTIM");
    };
    let (socket, theirs) = UnixStream::pair().unwrap();
    let mut peer = Command::new(program)
        .args([ucx_device, messages, victim])
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    let (settings, peer_config) = (Settings::from_env(Config::new()).unwrap(), peer_config());
    assert_eq!(settings.warnings(), []);
    let mut link = Link::open(device, settings.config(), &peer_config, socket);

    let messages = messages.parse().unwrap();
    let steps: [(&str, Step); 8] = [
        ("stream", &|link, side| steps::stream(link, side, messages)),
        ("converse", &|link, side| steps::converse(link, side, messages)),
        ("put", &steps::put),
        ("get", &steps::get),
        ("fetch-add", &steps::fetch_add),
        ("compare-swap", &steps::compare_swap),
        ("flush", &steps::flush),
        ("wake", &steps::wake),
    ];
    link.meet();
    for (name, step) in steps {
        for initiator in [Side::Ucx, Side::Rclink] {
            step(&mut link, initiator);
            link.flush();
            report(&format!("{name} by {}", initiator.name()));
            link.meet();
        }
    }
    assert_eq!(link.received, link.expected);
    let counters = link.iface.snapshot().endpoint(link.endpoint).unwrap().counters;
    check_flow_control(&counters, peer_config.fc_enable);
    report("flow control");

    if victim == Side::Rclink.name() {
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    assert_eq!(peer.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
    steps::notice_death(&mut link);
    report("death of ucx");
}

/// What UCX's program will read from the environment that it inherits.
fn peer_config() -> ucx::PeerConfig {
    let mut config = ucx::PeerConfig::new();
    config.fc_enable = env::var("UCX_RC_VERBS_FC_ENABLE").as_deref() != Ok("n");
    if let Ok(bytes) = env::var("UCX_RC_VERBS_SEG_SIZE") {
        config.segment_size = bytes.parse().unwrap();
    }
    config
}

/// Both kinds of request and of grant have gone each way, or with flow control off, none.
fn check_flow_control(counters: &EndpointCounters, is_on: bool) {
    let on_wire = |name: &str| name.starts_with("fc_tx") || name.starts_with("fc_rx");
    let seen = counters.iter().filter(|&(name, count)| on_wire(name) && count > 0).count();
    assert_eq!(seen, if is_on { 8 } else { 0 }, "{counters}");
}

fn report(step: &str) {
    println!("rclink passed {step}");
}
