//! A link that asks its test before each packet.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rclink_roce::{Ethernet, Link, LinkInfo};

use crate::bench::{Bench, Config, Faults, Jack, Switch, device};

pub struct Gated {
    link: Ethernet<Jack>,
    /// The test sets it, and each attempt to transmit clears it.
    flag: Arc<AtomicBool>,
    /// Whether a packet may go, given the flag.
    admits: fn(bool) -> bool,
}

impl Gated {
    /// A bench whose `a` has such a link, and that link's flag.
    pub fn bench(config: &Config, admits: fn(bool) -> bool) -> (Bench<Self>, Arc<AtomicBool>) {
        let (switch, flag) = (Switch::new(0, Faults::NONE), Arc::<AtomicBool>::default());
        let gated = Self { link: switch.link(config), flag: Arc::clone(&flag), admits };
        let a = device(gated, config, switch.seed());
        let b = device(switch.link(config), config, switch.seed());
        (Bench::of(switch, a, b, config), flag)
    }
}

impl Link for Gated {
    fn info(&self) -> LinkInfo {
        self.link.info()
    }

    fn seek(&mut self, peer: Ipv4Addr) {
        self.link.seek(peer);
    }

    fn transmit(&mut self, peer: Ipv4Addr, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        (self.admits)(self.flag.swap(false, Relaxed)) && self.link.transmit(peer, len, fill)
    }

    fn receive(&mut self, take: impl FnOnce(Ipv4Addr, &[u8])) -> bool {
        self.link.receive(take)
    }
}
