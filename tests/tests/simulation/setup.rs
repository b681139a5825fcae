//! The random settings and devices of a run.

use std::time::Duration;

use rclink::device::{DeviceFeatures, DeviceOps};
use rclink::{Config, FlushMode, RendezvousScheme, Threshold};
use rclink_loopback::{Faulty, Feature, Odds};
use rclink_tests::dice::Dice;

pub const CANCEL_TIMEOUT: Duration = Duration::from_secs(300);
/// For this long a program may compute, and make no progress.
pub const ABSENCE: Duration = Duration::from_secs(1000);

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Settings with pools so small that they are always running out, and with timeouts so long that
/// no live peer is given up.
pub fn config(dice: &mut Dice) -> Config {
    let mut c = Config::small();
    c.max_endpoints = dice.pick(&[1, 2, 3, 4, 4]);
    c.max_completions = dice.pick(&[2, 3, 5, 16]);
    c.max_pending = dice.pick(&[0, 2]);
    c.max_registrations = dice.pick(&[0, 2, 5, 16, 16]);
    c.max_kept = dice.pick(&[0, 1]);
    c.segment_size = dice.pick(&[64, 100, 256, 600]);
    c.max_am_header = dice.pick(&[1, 20, 48, 64, 64]);
    c.tx_queue_len = dice.pick(&[2, 3, 8, 32]);
    c.tx_cq_len = dice.pick(&[2, 3, 8, 64]);
    c.tx_buffers = dice.pick(&[2, 3, 8]);
    c.tx_cq_moderation = dice.pick(&[0, 2, 64]);
    c.tx_max_poll = dice.pick(&[1, 2, 16]);
    c.tx_poll_always = dice.one_in(4);
    c.tx_get_bytes = dice.pick(&[None, None, Some(1), Some(500)]);
    c.max_get_zcopy = dice.pick(&[None, None, Some(100), Some(512)]);
    c.max_rd_atomic = dice.pick(&[None, Some(1), Some(2)]);
    c.rx_queue_len = dice.pick(&[1, 2, 5, 16]);
    c.rx_max_poll = dice.pick(&[1, 2, 16]);
    c.rx_max_batch = dice.pick(&[1, 16]);
    c.fc_enable = !dice.one_in(4);
    c.fc_window = dice.pick(&[1, 2, 4, 512]);
    (c.fc_soft_percent, c.fc_hard_percent) = dice.pick(&[(50, 25), (2, 1), (99, 98), (99, 1)]);
    c.flush_mode = dice.pick(&[FlushMode::Auto, FlushMode::Auto, FlushMode::Grant]);
    (c.timeout, c.retry_count) = (Some(millis(10_000)), 6);
    c.keepalive = dice.pick(&[None, None, Some(millis(1)), Some(millis(20)), Some(millis(1000))]);

    let w = &mut c.worker;
    w.max_requests = dice.pick(&[2, 4, 8, 24, 24, 48]);
    w.unexpected_messages = dice.pick(&[1, 2, 3, 8, 16]);
    w.unexpected_bytes = dice.pick(&[0, 300, 1024, 8192]);
    w.memory_budget = dice.pick(&[0, 0, 1000, 6000, 100_000]);
    w.tag_mask = dice.pick(&[None, Some(1)]);
    w.protocol_tables = dice.pick(&[1, 8, 32, 32]);
    use Threshold::{Auto, From, Never};
    w.bcopy_threshold = dice.pick(&[Auto, Auto, Never, From(0)]);
    w.zcopy_threshold = dice.pick(&[Auto, Never, From(0), From(100)]);
    w.rendezvous_threshold = dice.pick(&[Auto, Never, From(0), From(200)]);
    use RendezvousScheme as Scheme;
    w.rendezvous_scheme =
        dice.pick(&[Scheme::Auto, Scheme::Get, Scheme::Put, Scheme::Split, Scheme::Messages]);
    w.cancel_timeout = CANCEL_TIMEOUT;
    c
}

/// Makes the shared pools large enough to keep a reserve for each endpoint, as the defaults do.
pub fn leave_room(config: &mut Config) {
    config.tx_cq_len = config.tx_cq_len.max(8);
    config.tx_buffers = config.tx_buffers.max(4);
    config.max_completions = config.max_completions.max(16);
}

/// Shortens a timeout, so that a peer may be given up for being slow.
pub fn hasten(config: &mut Config, dice: &mut Dice) {
    match dice.below(6) {
        0 | 4 | 5 => {
            // Only a transfer in place can outlast it.
            config.worker.zcopy_threshold = Threshold::From(0);
            config.max_registrations = 16;
            config.worker.cancel_timeout = millis(dice.pick(&[0, 0, 5]));
        }
        1 => config.stall_timeout = Some(millis(dice.pick(&[4, 100]))),
        2 => config.rnr_retry_count = dice.pick(&[0, 6]),
        _ => (config.timeout, config.silence_timeout) = (Some(millis(5)), Some(millis(5))),
    }
}

/// What a run does about the puts and gets that a device lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rma {
    /// It makes none.
    ByDevice,
    /// It makes them, so they go in messages among those that the device performs.
    Mixed,
    /// Every device lacks them, and atomics too.
    InMessages,
}

impl Rma {
    /// It takes no dice, so that it changes no other draw of the seed.
    pub const fn of(seed: u64, has_rails: bool) -> Self {
        match seed % 5 {
            4 if !has_rails => Self::InMessages,
            3 | 4 => Self::Mixed,
            _ => Self::ByDevice,
        }
    }
}

/// Takes features from a device, and makes it slow and often full.
pub fn degrade<D: DeviceOps>(device: D, rma: Rma, dice: &mut Dice) -> Faulty<D> {
    use Feature::{Atomics, EmptyWrite, Fence, Gather, Inline, MemoryWindows, Read, Write};
    // A device whose atomics are a CPU's counts on its peers' being so too.
    let keeps_atomics = device.info().features.contains(DeviceFeatures::CPU_ATOMICS);
    let mut device = Faulty::new(device);
    if rma == Rma::InMessages {
        device = device.without(Feature::Rma);
    }
    for feature in [Inline, Gather, Atomics, EmptyWrite, Fence, Read, Write, MemoryWindows] {
        // A device with no access to memory serves none, so it counts on its peers' having none.
        let info = device.info();
        let is_last_access = feature == Write
            && rma != Rma::InMessages
            && !info.features.contains(DeviceFeatures::READ)
            && (info.atomics32 | info.atomics64).is_empty();
        if dice.one_in(8) && !(feature == Atomics && keeps_atomics) && !is_last_access {
            device = device.without(feature);
        }
    }
    if dice.one_in(8) {
        device = device.with_big_endian_replies();
    }
    let mut odds = Odds::NEVER;
    (odds.full_queue, odds.delay) = (dice.pick(&[0, 0, 3, 20]), dice.pick(&[0, 0, 6, 40]));
    device.with_odds(dice.roll(), odds)
}
