//! Sends N 8-byte messages to itself and receives each, for counting instructions.
//!
//! Run it under callgrind with N and with 2N: the difference is the cost of N messages.
//! `tools/cost` does that.

use std::error::Error;
use std::process::ExitCode;

use rclink::device::DeviceOps;
use rclink::{AmId, Config, Context, Endpoint, Handler, Message, RcIface, prelude::*};
use rclink_host::{Backend, Device};

const USAGE: &str = "usage: cost am N BACKEND [DEVICE]";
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

/// A function of its own, so that callgrind can count the whole send call.
#[inline(never)]
fn send<D: DeviceOps>(
    iface: &mut RcIface<D>,
    to: Endpoint,
    value: u64,
) -> Result<(), rclink::Error> {
    iface.am_short(to, ID, value, &[])
}

/// Returns the sum of the values that arrived.
#[inline(never)]
fn run_am<D: DeviceOps>(device: D, config: &Config, count: u64) -> Result<u64, Box<dyn Error>> {
    let mut iface = rclink_host::open_device(device, config)?;
    let (to, from) = (iface.create_endpoint()?, iface.create_endpoint()?);
    iface.connect(to, &iface.address(from)?)?;
    iface.connect(from, &iface.address(to)?)?;

    let mut receiver = Receiver::default();
    for value in 0..count {
        while let Err(error) = send(&mut iface, to, value) {
            if !error.is_try_again() {
                return Err(error.into());
            }
            iface.progress(&mut receiver);
        }
        while receiver.received <= value {
            if iface.progress(&mut receiver) == 0 {
                iface.status(to)?;
            }
        }
    }
    Ok(receiver.sum)
}

fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [work, count, backend, rest @ ..] = arguments else { return Err(USAGE.into()) };
    let (count, backend): (u32, Backend) = (count.parse()?, backend.parse()?);
    let (count, config) = (u64::from(count), Config::new());
    let sum = match (work.as_str(), rest) {
        ("am", [] | [_]) => run_am(
            Device::new(backend, rest.first().map(String::as_str), &config)?,
            &config,
            count,
        )?,
        _ => return Err(USAGE.into()),
    };
    if sum != count * count.saturating_sub(1) / 2 {
        return Err("wrong payload".into());
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    run(&arguments).map_or_else(
        |error| {
            eprintln!("cost: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
