//! Tagged messages, as an application sends them. Prints nanoseconds per message.
//!
//! The buffers are on the heap, the sender writes every cache line, and the receiver checks every
//! one. Each loop runs twice, and the first pass warms up. Build it with `--profile plain`, which
//! is what a user's crate gets from `--release`. `tools/cost` counts the instructions of `solo`.

mod loops;
mod payload;

use std::hint::black_box;
use std::process::{Command, ExitCode};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rclink::{Buffer, Clock, Config, Filter, Instant, Peer, Tag};
use rclink_host::connection::{connect, listen};
use rclink_host::environment::Settings;
use rclink_host::{
    Backend, Device, Iface, SystemClock, Worker, allocate, connect_workers, open_worker, worker_on,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use loops::{Load, PATIENCE};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: race ping SIZE N [VARIANT]        to and fro between two processes
       race stream SIZE N [VARIANT]      windows of requests, from one process to another
       race solo SIZE N [VARIANT]        the same windows within one process
The variants of ping and stream use requests: `allocated` on buffers from allocate_for, and
`allocated directed` or `owned directed` with receives that name their peer. A stream can also have
a list of sizes, such as 8,4096, or go through a `crowd` of 64 peers.
The variants of solo are exact (the default), directed, masked, deep, owned and blocking,
and verbs, which is exact on the fastest verbs port, for counting instructions.
Two processes use shared memory alone, unless RACE_DEVICES is `tcp`, `idle-tcp` for shared memory
beside a TCP device, or `idle-tcp-peer` for the same with a silent peer on that device.";

/// The peers that a `crowd` has between its two processes.
const CROWD: usize = 64;
/// The first process gives the second its address in this variable.
const LEADER: &str = "RACE_LEADER";
/// A masked receive ignores the top bit of the tag.
const MASK: u64 = u64::MAX >> 1;
/// The tags of the receives that `deep` leaves posted. No message has one of them.
const IDLE_TAGS: std::ops::Range<u64> = 10_000..20_000;

/// One process's part in a race between two. The flag says whether it sends first.
type Part = fn(&mut Worker, &[Peer], &Load, bool) -> Result<f64>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("race: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result {
    let [name, size, count, rest @ ..] = arguments else {
        return Err(USAGE.into());
    };
    let sizes = size.split(',').map(str::parse).collect::<std::result::Result<Vec<_>, _>>()?;
    let load = &Load::new(&sizes, count.parse()?)?;
    let (part, peers): (Part, usize) = match (*name, rest) {
        ("ping", []) => (loops::ping, 1),
        ("ping", ["owned", "directed"]) => (loops::ping_owned::<Vec<u8>, true>, 1),
        ("ping", ["allocated"]) => (loops::ping_owned::<Buffer, false>, 1),
        ("ping", ["allocated", "directed"]) => (loops::ping_owned::<Buffer, true>, 1),
        ("stream", []) => (loops::stream::<Vec<u8>, false>, 1),
        ("stream", ["owned", "directed"]) => (loops::stream::<Vec<u8>, true>, 1),
        ("stream", ["allocated"]) => (loops::stream::<Buffer, false>, 1),
        ("stream", ["allocated", "directed"]) => (loops::stream::<Buffer, true>, 1),
        ("stream", ["crowd"]) => (loops::stream::<Vec<u8>, false>, CROWD),
        ("solo", []) => return solo(load, "exact"),
        ("solo", [variant]) => return solo(load, variant),
        _ => return Err(USAGE.into()),
    };
    match std::env::var(LEADER) {
        Ok(address) => follow(part, peers, load, &address),
        Err(_) => lead(part, peers, load, arguments),
    }
}

/// Sends between two peers of one worker, which are connected to each other.
fn solo(load: &Load, variant: &str) -> Result {
    let mut config = settings()?;
    config.worker.tag_mask = Some(MASK);
    let worker = &mut match variant {
        "verbs" => on_verbs(&config)?,
        _ => open_worker([Backend::Shm], &config)?,
    };
    let to = worker.create_peer()?;
    let from = worker.create_peer()?;
    worker.connect(to, &worker.address(from)?)?;
    worker.connect(from, &worker.address(to)?)?;
    if variant == "deep" {
        for tag in IDLE_TAGS {
            let _never_ends = worker.start_receive(Tag(tag), vec![0; 8])?;
        }
    }
    let nanos = match variant {
        "exact" | "deep" | "verbs" => loops::solo(worker, to, load, |tag| tag),
        "directed" => loops::solo(worker, to, load, |tag| Filter::from_peer(from, tag)),
        "masked" => loops::solo(worker, to, load, |tag| Filter::masked(tag, MASK)),
        "blocking" => loops::solo_blocking(worker, to, load),
        "owned" => loops::solo_owned(worker, to, load),
        _ => Err(USAGE.into()),
    }?;
    println!("{nanos:.1}");
    Ok(())
}

/// Its instructions are counted under valgrind in an emulator, where timers would come due a thousand
/// times too often. So each reading of the clock is paid for, but gives the time of a run at full speed.
fn on_verbs(config: &Config) -> Result<Worker> {
    fn native_time() -> Instant {
        const NANOS_PER_READING: u64 = 5_000;
        static READINGS: AtomicU64 = AtomicU64::new(0);
        black_box(SystemClock.now());
        Instant::from_nanos(READINGS.fetch_add(1, Relaxed) * NANOS_PER_READING)
    }
    let (device, storage) =
        (Device::new(Backend::Verbs, config)?, allocate(config.iface_storage_bytes())?);
    Ok(worker_on([Iface::open(device, config, storage, &native_time)?], config)?)
}

/// Starts the second process, races with it, and never leaves it behind.
fn lead(part: Part, peers: usize, load: &Load, arguments: &[&str]) -> Result {
    let mut listener = listen("127.0.0.1:0")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).env(LEADER, listener.local_addr().to_string());
    // The follower inherits this process's CPUs, so it starts before they are narrowed.
    let [cpu, _] = two_cpus()?;
    let mut follower = command.spawn()?;
    let mut race = || -> Result<f64> {
        pin(cpu)?;
        let (worker, _bystander) = &mut open(true)?;
        let peers = (0..peers).map(|_| Ok(listener.accept(worker, PATIENCE)?));
        let peers = peers.collect::<Result<Vec<_>>>()?;
        let nanos = part(worker, &peers, load, true)?;
        close(worker, &peers)?;
        Ok(nanos)
    };
    let outcome = race();
    if outcome.is_err() {
        follower.kill()?;
    }
    let status = follower.wait()?;
    let nanos = outcome?;
    if !status.success() {
        return Err("the second process failed".into());
    }
    println!("{nanos:.1}");
    Ok(())
}

fn follow(part: Part, peers: usize, load: &Load, address: &str) -> Result {
    let [_, cpu] = two_cpus()?;
    pin(cpu)?;
    let (worker, _bystander) = &mut open(false)?;
    let peers = (0..peers).map(|_| Ok(connect(worker, address, PATIENCE)?));
    let peers = peers.collect::<Result<Vec<_>>>()?;
    part(worker, &peers, load, false)?;
    close(worker, &peers)
}

/// A process's worker, and the other end of its silent peer if it has one.
fn open(leads: bool) -> Result<(Worker, Option<Worker>)> {
    use Backend::{Shm, Tcp};
    let open = |backends: &[Backend]| -> Result<Worker> {
        Ok(open_worker(backends.iter().copied(), &settings()?)?)
    };
    match std::env::var("RACE_DEVICES").as_deref() {
        Err(_) => Ok((open(&[Shm])?, None)),
        // A program has shared memory too. But if both had, they would use it.
        Ok("tcp") => Ok((open(if leads { &[Shm, Tcp] } else { &[Tcp] })?, None)),
        Ok("idle-tcp") => Ok((open(&[Shm, Tcp])?, None)),
        Ok("idle-tcp-peer") => {
            let (mut worker, mut bystander) = (open(&[Shm, Tcp])?, open(&[Tcp])?);
            connect_workers(&mut worker, &mut bystander)?;
            Ok((worker, Some(bystander)))
        }
        Ok(_) => Err(USAGE.into()),
    }
}

fn close(worker: &mut Worker, peers: &[Peer]) -> Result {
    peers.iter().try_for_each(|&peer| Ok(worker.close(peer, PATIENCE)?))
}

/// The defaults, unless `RCLINK_*` variables force a protocol, say.
fn settings() -> Result<Config> {
    Ok(Settings::from_env(Config::new())?.config().clone())
}

/// The first two CPUs that this process may use, so that `taskset` chooses them.
fn two_cpus() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let pair = cpus.next().zip(cpus.next()).ok_or("this race needs two CPUs")?;
    Ok(pair.into())
}

fn pin(cpu: usize) -> Result {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    Ok(sched_setaffinity(None, &cpus)?)
}
