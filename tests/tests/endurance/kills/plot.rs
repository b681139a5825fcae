//! What the two sides are doing when one of them dies. A seed decides all of it.

use std::time::Duration;

use rclink::AtomicMode;
use rclink::RendezvousScheme::{self, Get, Messages, Put, Split};
use rclink_tests::dice::Dice;

pub const SCHEMES: [RendezvousScheme; 4] = [Get, Put, Split, Messages];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Handshake,
    Eager,
    Rendezvous,
    PutAndGet,
    Atomics(AtomicMode),
    Close,
}

/// How a side waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Spinning,
    Sleeping,
    Blocking,
}

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub manner: Manner,
    /// It sends, puts or closes, and the other side is the target.
    pub leads: bool,
    /// Its buffers are from the device, if that has memory of its own.
    pub has_device_memory: bool,
}

#[derive(Debug)]
pub struct Plot {
    pub seed: u64,
    pub activity: Activity,
    pub scheme: RendezvousScheme,
    pub survivor: Part,
    pub victim: Part,
    pub survivor_listens: bool,
    pub has_kernel_copies: bool,
    /// The victim dies `fuse` after it begins this step.
    pub last_step: u64,
    pub fuse: Duration,
}

impl Plot {
    pub fn new(seed: u64, longest_fuse: Duration) -> Self {
        use Activity::*;
        let mut dice = Dice(seed);
        let atomics = Atomics(dice.pick(&[AtomicMode::Device, AtomicMode::Cpu]));
        // Rendezvous has four protocols to cover.
        let activities =
            [Handshake, Eager, Rendezvous, Rendezvous, Rendezvous, PutAndGet, atomics, Close];
        let leads = dice.pick(&[true, false]);
        let [survivor, victim] = [leads, !leads].map(|leads| Part {
            manner: dice.pick(&[Manner::Spinning, Manner::Sleeping, Manner::Blocking]),
            leads,
            has_device_memory: dice.pick(&[true, false]),
        });
        // Evenly over three decades, because steps differ that much in length.
        let exponent = (dice.roll() % 3000) as f64 / 1000.0;
        Self {
            seed,
            activity: dice.pick(&activities),
            scheme: dice.pick(&SCHEMES),
            survivor,
            victim,
            survivor_listens: dice.pick(&[true, false]),
            has_kernel_copies: dice.pick(&[true, true, false]),
            last_step: dice.roll() % 4,
            fuse: longest_fuse.div_f64(10_f64.powf(exponent)),
        }
    }
}
