//! What the workers of a run are connected by.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rclink::device::{DeviceOps, Performance};
use rclink::{Config, Descriptor, Mtu, RendezvousScheme, Threshold};
use rclink_loopback::{Fabric, Loopback, Notifier};
use rclink_roce::{Ethernet, Roce};
use rclink_shm::Shm;
use rclink_tests::backend::switch::{Faults, Jack, Switch};
use rclink_tests::dice::Dice;

use crate::payload::{self, allocate};
use crate::tally::{Count, Tally};

/// Stands for an event descriptor.
#[derive(Clone, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Notifier for Flag {
    fn descriptor(&self) -> Descriptor {
        Descriptor::new(-1)
    }

    fn ring(&self) {
        self.0.store(true, Relaxed);
    }

    fn clear(&self) {
        self.0.store(false, Relaxed);
    }
}

pub trait Network: Sized {
    type Device: DeviceOps + 'static;
    const RUN: Count;
    /// A device answers its peers while its own worker makes no progress.
    const RUNS_ALONE: bool;
    /// Only `silence_timeout` tells a peer's death from its absence.
    const IS_SOFTWARE_ROCE: bool = false;
    /// A device that has an event descriptor raises its [`Flag`], so its worker may sleep.
    const RAISES_FLAG: bool = true;
    /// Its devices take receive buffers from their iface.
    const POSTS_RECEIVES: bool = true;
    /// Connecting to a device that no longer exists fails at once.
    const SEES_DEAD_DEVICES: bool = false;

    /// Its devices are NICs, so a peer may have a lane on each.
    const HAS_RAILS: bool = false;

    /// The network that every worker is on, and the one for further ifaces.
    fn draw(dice: &mut Dice) -> [Self; 2];

    /// Adds settings of its own.
    fn configure(_config: &mut Config, _dice: &mut Dice) {}

    /// A new device. It lets its worker sleep on `bell`, if it can.
    fn plug(&self, config: &Config, bell: Option<Flag>, dice: &mut Dice) -> Self::Device;

    /// Keeps a device's work from taking effect, or lets it go on.
    fn congest(_device: &Self::Device, _is_congested: bool) {}

    /// The length of an operation.
    fn length(dice: &mut Dice) -> usize {
        payload::length(dice)
    }

    /// Adds the faults that the network itself has dealt.
    fn count_frames(&self, _tally: &mut Tally) {}

    /// Adds the faults that a device has met.
    fn count(device: &Self::Device, tally: &mut Tally);
}

impl Network for Fabric {
    type Device = Loopback;
    const RUN: Count = Count::LoopbackRun;
    const RUNS_ALONE: bool = true;

    /// In the order of their addresses. Those break a tie between two routes, and they say where a
    /// fabric lies in memory, which no seed fixes.
    fn draw(_: &mut Dice) -> [Self; 2] {
        let config = Config::small();
        let mut fabrics = [(); 2].map(|()| Self::new(allocate(Self::STORAGE_BYTES)).unwrap());
        fabrics.sort_by_cached_key(|fabric| {
            let probe = Loopback::new(fabric, &config, allocate(Loopback::storage_bytes(&config)));
            probe.unwrap().address().bytes().to_vec()
        });
        fabrics
    }

    fn plug(&self, config: &Config, bell: Option<Flag>, dice: &mut Dice) -> Loopback {
        let storage = allocate(Loopback::storage_bytes(config));
        let mut port = Loopback::new(self, config, storage).unwrap();
        port.set_reordering(dice.one_in(2));
        if let Some(bell) = bell {
            port.set_notifier(bell).unwrap();
        }
        port
    }

    fn count(device: &Loopback, tally: &mut Tally) {
        tally.add(Count::LoopbackNotReady, device.not_ready());
    }
}

/// A fabric of NICs with memory windows. They are so slow that a transfer of 1 KiB is striped.
pub struct Rail(Fabric);

impl Network for Rail {
    type Device = Loopback;
    const RUN: Count = Count::RailsRun;
    const RUNS_ALONE: bool = true;
    const HAS_RAILS: bool = true;

    fn draw(dice: &mut Dice) -> [Self; 2] {
        Fabric::draw(dice).map(Self)
    }

    fn configure(config: &mut Config, dice: &mut Dice) {
        config.segment_size = config.segment_size.max(100);
        config.max_registrations = dice.pick(&[5, 16, 64, 64]);
        config.worker.max_lanes = dice.pick(&[1, 2, 4, 4, 4, 4]);
        if !dice.one_in(4) {
            config.worker.zcopy_threshold = Threshold::From(100);
            config.worker.rendezvous_threshold = Threshold::From(200);
            config.worker.rendezvous_scheme =
                dice.pick(&[RendezvousScheme::Get, RendezvousScheme::Put]);
        }
    }

    fn plug(&self, config: &Config, bell: Option<Flag>, dice: &mut Dice) -> Loopback {
        let (mut port, mut performance) = (self.0.plug(config, bell, dice), Performance::new());
        let rate = dice.pick(&[20, 20, 50]);
        (performance.bandwidth_mb_s, performance.rma_mb_s) = (rate, rate);
        (performance.latency_ns, performance.registration_ns) = (20, 100);
        performance.numa_distance = dice.pick(&[0, 10]);
        port.imitate_nic(performance);
        port
    }

    fn congest(device: &Loopback, is_congested: bool) {
        device.hold_work(is_congested);
    }

    fn length(dice: &mut Dice) -> usize {
        if dice.one_in(2) { 1024 + dice.below(370) } else { payload::length(dice) }
    }

    fn count(device: &Loopback, tally: &mut Tally) {
        Fabric::count(device, tally);
    }
}

/// Unlike those of the conformance suite, these devices work only while their own worker does.
impl Network for Switch {
    type Device = Roce<Ethernet<Jack>>;
    const RUN: Count = Count::RoceRun;
    const IS_SOFTWARE_ROCE: bool = true;
    const RUNS_ALONE: bool = false;

    /// The same one twice, since addresses do not show which switch a port is on.
    fn draw(dice: &mut Dice) -> [Self; 2] {
        let [loss, duplication, delay, corruption, congestion] =
            [(); 5].map(|()| dice.pick(&[0, 0, 12, 60]));
        let faults = Faults { loss, duplication, delay, corruption, congestion };
        let switch = Self::new(dice.roll(), faults);
        [switch.clone(), switch]
    }

    fn configure(config: &mut Config, dice: &mut Dice) {
        config.path_mtu = Some(dice.pick(&[Mtu::Bytes256, Mtu::Bytes1024]));
    }

    fn count_frames(&self, tally: &mut Tally) {
        let dealt = self.dealt();
        tally.add(Count::FrameLost, dealt.lost);
        tally.add(Count::FrameRepeated, dealt.repeated);
        tally.add(Count::FrameDelayed, dealt.delayed);
        tally.add(Count::FrameCorrupted, dealt.corrupted);
    }

    fn plug(&self, config: &Config, _: Option<Flag>, _: &mut Dice) -> Self::Device {
        let storage = allocate(rclink_roce::storage_bytes(config));
        Roce::new(self.link(config), config, self.seed(), storage).unwrap()
    }

    fn count(device: &Self::Device, tally: &mut Tally) {
        let counters = device.counters();
        tally.add(Count::NotReady, counters.not_ready);
        tally.add(Count::Retransmission, counters.retransmitted);
        tally.add(Count::Duplicate, counters.duplicates);
        tally.add(Count::OutOfSequence, counters.out_of_sequence);
        tally.add(Count::Timeout, counters.timeouts);
    }
}

/// Shared memory, on which the iface neither numbers nor flow-controls most messages.
pub struct Host;

impl Network for Host {
    type Device = Shm;
    const RUN: Count = Count::ShmRun;
    const RAISES_FLAG: bool = false;
    const POSTS_RECEIVES: bool = false;
    const SEES_DEAD_DEVICES: bool = true;
    const RUNS_ALONE: bool = false;

    fn draw(_: &mut Dice) -> [Self; 2] {
        [Self, Self]
    }

    fn plug(&self, _: &Config, _: Option<Flag>, dice: &mut Dice) -> Shm {
        let device = Shm::new().unwrap();
        if dice.one_in(2) { device.without_kernel_copies() } else { device }
    }

    fn count(_: &Shm, _: &mut Tally) {}
}
