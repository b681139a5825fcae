//! Sends a file of any size, reading the next blocks while earlier ones are on their way.
//!
//! ```text
//! file_transfer ADDRESS receive FILE
//! file_transfer ADDRESS send FILE
//! ```

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use rclink::{Config, Filter, Tag};
use rclink_host::connection::{connect, listen};
use rclink_host::{Sleeping, Worker, allocate_for, auto_devices, open_worker};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const WAIT: Sleeping = Sleeping(Duration::from_secs(60));
const BLOCK_BYTES: usize = 1 << 20;
const BLOCKS_IN_FLIGHT: usize = 4;
/// The next block. An empty one ends the file.
const BLOCK: Tag = Tag(1);
/// The file is on the receiver's disk.
const STORED: Tag = Tag(2);

fn main() -> Result {
    let worker = &mut open_worker(auto_devices()?, &Config::new())?;
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [address, verb, path] if verb == "send" => send(worker, address, File::open(path)?),
        [address, verb, path] if verb == "receive" => receive(worker, address, File::create(path)?),
        _ => Err("usage: file_transfer ADDRESS send|receive FILE".into()),
    }
}

fn send(worker: &mut Worker, address: &str, mut file: File) -> Result {
    let receiver = connect(worker, address, WAIT.0)?;
    let (mut in_flight, mut has_ended) = (VecDeque::new(), false);
    while !has_ended {
        // A send owns its buffer, and hands it back when it ends.
        let oldest = (in_flight.len() == BLOCKS_IN_FLIGHT).then(|| in_flight.pop_front());
        let mut block = match oldest.flatten() {
            Some(send) => worker.wait(send, WAIT)?.into_result()?,
            None => allocate_for(worker, BLOCK_BYTES)?,
        };
        block.set_len(BLOCK_BYTES)?;
        let len = file.read(&mut block)?;
        block.set_len(len)?;
        in_flight.push_back(worker.start_send(receiver, BLOCK, block)?);
        has_ended = len == 0;
    }
    for send in in_flight {
        worker.wait(send, WAIT)?.status?;
    }
    worker.receive(Filter::from_peer(receiver, STORED), &mut [], WAIT)?;
    Ok(worker.close(receiver, WAIT)?)
}

fn receive(worker: &mut Worker, address: &str, mut file: File) -> Result {
    let mut listener = listen(address)?;
    println!("listening on {}", listener.local_addr());
    let sender = listener.accept(worker, Duration::MAX)?;
    let mut block = vec![0; BLOCK_BYTES];
    loop {
        // Naming the sender turns its death into an error here, and not into a timeout.
        match worker.receive(Filter::from_peer(sender, BLOCK), &mut block, WAIT)?.len {
            0 => break,
            len => file.write_all(&block[..len])?,
        }
    }
    file.sync_all()?;
    worker.send(sender, STORED, &[], WAIT)?;
    Ok(worker.close(sender, WAIT)?)
}
