//! Tagged messages, through a worker.

use std::error::Error;
use std::time::Duration;

use rclink::device::DeviceOps;
use rclink::transport::IfaceOps;
use rclink::{Buffer, Config, Peer, Tag, Worker};

/// Returns the sum of the values that arrived, behind `posted` receives that never match.
pub fn run<D: DeviceOps>(
    device: D,
    config: &Config,
    count: u64,
    posted: u64,
) -> Result<u64, Box<dyn Error>> {
    let mut worker = rclink_host::worker_on([rclink_host::iface_on(device, config)?], config)?;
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
