//! Active messages, through an iface.

use std::error::Error;
use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rclink::device::DeviceOps;
use rclink::prelude::*;
use rclink::transport::{AmId, Context, Endpoint, Handler, Message, RcIface};
use rclink::{Clock, Config, Instant};
use rclink_host::SystemClock;

const BATCH: u64 = 16;
const ID: AmId = AmId::of::<1>();

#[derive(Default)]
struct Receiver {
    received: u64,
    sum: u64,
}

impl<I: IfaceOps> Handler<I> for Receiver {
    fn on_message(&mut self, context: &mut Context<'_, I>, message: Message<'_>) {
        match message.payload.first_chunk() {
            Some(&value) if message.id == ID => {
                self.sum = self.sum.wrapping_add(u64::from_le_bytes(value));
                self.received += 1;
            }
            _ => context.discard(&message),
        }
    }
}

/// On verbs the figure is the send alone, so it needs a function for callgrind to count. That
/// charges it for a call that a program would inline.
#[inline(never)]
fn counted_send<D: DeviceOps>(iface: &mut RcIface<D>, to: Endpoint, value: u64) -> bool {
    iface.am_short(to, ID, value, &[]).is_ok()
}

/// As [`counted_send`], for a whole batch behind one doorbell. Returns how many were accepted.
#[inline(never)]
fn counted_batch<D: DeviceOps>(iface: &mut RcIface<D>, to: Endpoint, values: Range<u64>) -> u64 {
    let send = |iface: &mut RcIface<D>| {
        values.take_while(|&value| iface.am_short(to, ID, value, &[]).is_ok()).count()
    };
    iface.batch(send) as u64
}

/// Pays for a reading of the clock, but gives the time that a run at full speed would see. Under
/// valgrind, the endpoints' timers would come due fifty times too often, and by the load.
fn native_time() -> Instant {
    const NANOS_PER_READING: u64 = 5_000;
    static READINGS: AtomicU64 = AtomicU64::new(0);
    black_box(SystemClock.now());
    Instant::from_nanos(READINGS.fetch_add(1, Relaxed) * NANOS_PER_READING)
}

/// Connects two new endpoints of the iface to each other, and returns one.
fn connect(iface: &mut impl IfaceOps) -> Result<Endpoint, Box<dyn Error>> {
    let (to, from) = (iface.create_endpoint()?, iface.create_endpoint()?);
    iface.connect(to, &iface.address(from)?)?;
    iface.connect(from, &iface.address(to)?)?;
    Ok(to)
}

/// Returns the sum of the values that arrived, beside `idle` endpoints whose connections have each
/// carried one message.
pub fn run<D: DeviceOps, const COUNT_SEND: bool>(
    device: D,
    config: &Config,
    count: u64,
    idle: u16,
) -> Result<u64, Box<dyn Error>> {
    let clock: &dyn Clock = if idle > 0 || COUNT_SEND { &native_time } else { &SystemClock };
    let storage = rclink_host::allocate(config.iface_storage_bytes())?;
    let mut iface = RcIface::open(device, config, storage, clock)?;
    for _ in 0..idle / 2 {
        let to = connect(&mut iface)?;
        exchange::<D, COUNT_SEND>(&mut iface, to, 1)?;
    }
    let to = connect(&mut iface)?;
    Ok(exchange::<D, COUNT_SEND>(&mut iface, to, count)?)
}

/// Returns the sum of the values that arrived, when they are posted in batches.
pub fn run_batched<D: DeviceOps>(
    device: D,
    config: &Config,
    count: u64,
) -> Result<u64, Box<dyn Error>> {
    let mut iface = rclink_host::iface_on(device, config)?;
    let (to, mut receiver, mut sent) = (connect(&mut iface)?, Receiver::default(), 0);
    while receiver.received < count {
        if receiver.received == sent {
            sent += counted_batch(&mut iface, to, sent..count.min(sent + BATCH));
        }
        progress(&mut iface, to, &mut receiver)?;
    }
    Ok(receiver.sum)
}

#[inline(never)]
fn exchange<D: DeviceOps, const COUNT_SEND: bool>(
    iface: &mut RcIface<D>,
    to: Endpoint,
    count: u64,
) -> Result<u64, rclink::Error> {
    let mut receiver = Receiver::default();
    for value in 0..count {
        while !if COUNT_SEND {
            counted_send(iface, to, value)
        } else {
            iface.am_short(to, ID, value, &[]).is_ok()
        } {
            progress(iface, to, &mut receiver)?;
        }
        while receiver.received <= value {
            progress(iface, to, &mut receiver)?;
        }
    }
    Ok(receiver.sum)
}

/// A failed endpoint ends the run, so that no loop here can spin for ever.
#[inline(always)]
fn progress<I: IfaceOps>(
    iface: &mut I,
    to: Endpoint,
    receiver: &mut Receiver,
) -> Result<(), rclink::Error> {
    if iface.progress(receiver) == 0 { iface.status(to) } else { Ok(()) }
}
