//! What this machine can do with no library at all, right now.
//!
//! ```text
//! floor line CPU CPU    the nanoseconds that a cache line takes from one CPU to the other
//! ```

use std::error::Error;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use rclink_tests::os::pin;

const USAGE: &str = "usage: floor line CPU OTHER_CPU";

/// How long each figure is measured for, and the steps between readings of the clock.
const SPAN: Duration = Duration::from_millis(10);
const BATCH: u32 = 64;

/// Alone in its pair of cache lines, since some CPUs fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU32);

const STOP: u32 = u32::MAX;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [what, first, second] = &arguments[..] else { return Err(USAGE.into()) };
    let nanos = match (what.as_str(), first.parse()?, second.parse()?) {
        ("line", cpu, other) if cpu != other => line(cpu, other)?,
        _ => return Err(USAGE.into()),
    };
    println!("{nanos:.1}");
    Ok(())
}

fn line(cpu: usize, other: usize) -> io::Result<f64> {
    let (ping, pong) = (Line::default(), Line::default());
    // A thread starts on its parent's CPUs.
    pin(other)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut last = 0;
            while last != STOP {
                let seen = ping.0.load(Acquire);
                if seen != last {
                    pong.0.store(seen, Release);
                    last = seen;
                }
            }
        });
        let mut count = 0;
        let round_trip = pin(cpu).map(|()| {
            time(|| {
                count += 1;
                ping.0.store(count, Release);
                while pong.0.load(Acquire) != count {}
            })
        });
        ping.0.store(STOP, Release);
        Ok(round_trip? / 2.0)
    })
}

/// The nanoseconds of one step, in the median batch, which an interruption does not move.
fn time(mut step: impl FnMut()) -> f64 {
    let mut batch = || {
        let start = Instant::now();
        (0..BATCH).for_each(|_| step());
        start.elapsed()
    };
    batch();
    let (start, mut batches) = (Instant::now(), vec![batch()]);
    while start.elapsed() < SPAN {
        batches.push(batch());
    }
    batches.sort_unstable();
    batches[batches.len() / 2].as_secs_f64() * 1e9 / f64::from(BATCH)
}
