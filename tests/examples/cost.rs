//! Sends N 8-byte messages to itself and receives each, for counting instructions.
//!
//! Run it under callgrind with N and with 2N: the difference is the cost of N messages.
//! `tools/cost` does that.

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use rclink::device::DeviceOps;
use rclink::{
    AmId, Buffer, Config, Context, Endpoint, Handler, Message, Peer, RcIface, Tag, Worker,
    prelude::*,
};
use rclink_host::{Backend, Device};

const USAGE: &str =
    "usage: cost am N BACKEND [DEVICE] | cost am N shm IDLE | cost tag N BACKEND [POSTED]";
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

/// Returns the sum of the values that arrived.
fn run_am<D: DeviceOps, const COUNT_SEND: bool>(
    device: D,
    config: &Config,
    count: u64,
    idle: u16,
) -> Result<u64, Box<dyn Error>> {
    let mut iface = rclink_host::open_device(device, config)?;
    let mut connect = || -> Result<Endpoint, Box<dyn Error>> {
        let (to, from) = (iface.create_endpoint()?, iface.create_endpoint()?);
        iface.connect(to, &iface.address(from)?)?;
        iface.connect(from, &iface.address(to)?)?;
        Ok(to)
    };
    (0..idle.div_ceil(2)).try_for_each(|_| connect().map(drop))?;
    let to = connect()?;
    Ok(exchange::<D, COUNT_SEND>(&mut iface, to, count)?)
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

/// Returns the sum of the values that arrived, behind `posted` receives that never match.
fn run_tag<D: DeviceOps>(
    device: D,
    config: &Config,
    count: u64,
    posted: u64,
) -> Result<u64, Box<dyn Error>> {
    let mut worker = rclink_host::worker_on([rclink_host::open_device(device, config)?], config)?;
    let (to, from) = (worker.create_peer()?, worker.create_peer()?);
    worker.connect(to, &worker.address(from)?)?;
    worker.connect(from, &worker.address(to)?)?;
    for other in 0..posted {
        let _waits_for_ever = worker.start_receive(Tag(1000 + other), rclink_host::allocate(8)?)?;
    }
    Ok(exchange_tagged(&mut worker, to, rclink_host::allocate(8)?, count)?)
}

#[inline(never)]
fn exchange_tagged<I: IfaceOps>(
    worker: &mut Worker<I>,
    to: Peer,
    buffer: Buffer,
    count: u64,
) -> Result<u64, rclink::Error> {
    let (mut buffer, mut sum) = (buffer, 0u64);
    for value in 0..count {
        let receive = worker.start_receive(Tag(7), buffer)?;
        worker.send(to, Tag(7), &value.to_le_bytes(), Duration::MAX)?;
        buffer = worker.wait(receive, Duration::MAX)?.into_result()?;
        sum = sum.wrapping_add(buffer.first_chunk().map_or(0, |&value| u64::from_le_bytes(value)));
    }
    Ok(sum)
}

fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [work, count, backend, rest @ ..] = arguments else { return Err(USAGE.into()) };
    let (count, backend): (u32, Backend) = (count.parse()?, backend.parse()?);
    let (count, config) = (u64::from(count), Config::new());
    let sum = match (work.as_str(), rest) {
        ("am", [idle]) if backend == Backend::Shm => {
            let (idle, mut config): (u16, _) = (idle.parse()?, config);
            config.max_endpoints = idle.saturating_add(3);
            run_am::<_, false>(rclink_shm::Shm::new()?, &config, count, idle)?
        }
        ("am", [] | [_]) => {
            match Device::new(backend, rest.first().map(String::as_str), &config)? {
                Device::Loopback(device) => run_am::<_, false>(device, &config, count, 0)?,
                Device::Shm(device) => run_am::<_, false>(device, &config, count, 0)?,
                Device::Verbs(device) => run_am::<_, true>(device, &config, count, 0)?,
                _ => return Err(USAGE.into()),
            }
        }
        ("tag", [] | [_]) => {
            let posted = rest.first().map_or(Ok(0), |posted| posted.parse())?;
            match Device::new(backend, None, &config)? {
                Device::Loopback(device) => run_tag(device, &config, count, posted)?,
                Device::Shm(device) => run_tag(device, &config, count, posted)?,
                device => run_tag(device, &config, count, posted)?,
            }
        }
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
