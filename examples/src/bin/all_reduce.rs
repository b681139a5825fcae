//! Sums a vector over four processes in a ring, so that each ends up with the whole sum.
//!
//! Run with no arguments, it starts the four, and tells each where its right neighbour listens.

use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Command, Stdio};
use std::time::Duration;

use rclink::{Config, Peer, Tag};
use rclink_host::connection::{connect, listen};
use rclink_host::{Sleeping, Worker, allocate_for, auto_devices, open_worker};
use zerocopy::{FromBytes, IntoBytes};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const RANKS: usize = 4;
/// The numbers that move in one step. A vector has one such chunk for each rank.
const CHUNK: usize = 1 << 16;
const WAIT: Sleeping = Sleeping(Duration::from_secs(60));

fn main() -> Result {
    match std::env::args().nth(1) {
        Some(rank) => take_part(rank.parse()?),
        None => launch(),
    }
}

fn all_reduce(worker: &mut Worker, rank: usize, right: Peer, vector: &mut [f64]) -> Result {
    let mut incoming = allocate_for(worker, CHUNK * size_of::<f64>())?;
    let chunk = |step: usize| (rank + 2 * RANKS - step) % RANKS * CHUNK..;
    // Each chunk goes round once to be summed, and once more to be shared.
    for step in 0..2 * (RANKS - 1) {
        // A large send waits for its receive, so everyone starts to receive first.
        let receive = worker.start_receive(Tag(step as u64), incoming)?;
        worker.send(right, Tag(step as u64), vector[chunk(step)][..CHUNK].as_bytes(), WAIT)?;
        incoming = worker.wait(receive, WAIT)?.into_result()?;

        let theirs = <[f64]>::ref_from_bytes(&incoming).map_err(|error| error.to_string())?;
        for (ours, theirs) in vector[chunk(step + 1)].iter_mut().zip(theirs) {
            *ours = if step < RANKS - 1 { *ours + theirs } else { *theirs };
        }
    }
    Ok(())
}

fn take_part(rank: usize) -> Result {
    let worker = &mut open_worker(auto_devices()?, &Config::new())?;
    let mut listener = listen("127.0.0.1:0")?;
    println!("{}", listener.local_addr());
    let neighbour = stdin().lines().next().ok_or("no neighbour was named")??;

    // Both calls block, so somebody has to accept first.
    let (left, right) = if rank == 0 {
        let right = connect(worker, neighbour, WAIT.0)?;
        (listener.accept(worker, WAIT.0)?, right)
    } else {
        (listener.accept(worker, WAIT.0)?, connect(worker, neighbour, WAIT.0)?)
    };

    let term = |rank: usize, index: usize| ((rank + 1) * index) as f64;
    let mut vector: Vec<_> = (0..RANKS * CHUNK).map(|index| term(rank, index)).collect();
    all_reduce(worker, rank, right, &mut vector)?;
    let sum = |index| (0..RANKS).map(|rank| term(rank, index)).sum::<f64>();
    if !vector.iter().enumerate().all(|(index, &value)| value == sum(index)) {
        return Err("the sum is wrong".into());
    }
    worker.close(right, WAIT)?;
    Ok(worker.close(left, WAIT)?)
}

fn launch() -> Result {
    let (mut ranks, mut addresses) = (Vec::new(), [const { String::new() }; RANKS]);
    for (rank, address) in addresses.iter_mut().enumerate() {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(rank.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        BufReader::new(child.stdout.take().ok_or("no pipe")?).read_line(address)?;
        ranks.push(child);
    }
    for (child, neighbour) in ranks.iter_mut().zip(addresses.iter().cycle().skip(1)) {
        child.stdin.take().ok_or("no pipe")?.write_all(neighbour.as_bytes())?;
    }
    for mut child in ranks {
        if !child.wait()?.success() {
            return Err("a rank failed".into());
        }
    }
    println!("{RANKS} processes agree on {} sums", RANKS * CHUNK);
    Ok(())
}
