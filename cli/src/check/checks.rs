//! The checks, and the remedy for each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rclink::prelude::*;
use rclink::proto::{MemoryKind, Operation, Selector};
use rclink::transport::Operations;
use rclink::{Atomic, Error, Filter, Label, Peer, ReadOnlyBuffer, RegionKey, Word};
use rclink_host::{Sleeping, sleep_worker};

use super::commands::{Command, DATA, MAX_LEN, Memory, Reply, say};
use super::initiator::{Initiator, compare, pattern};
use super::report::{About, Finding};
use crate::settings;
use crate::wait::PATIENCE;

type Check = fn(&mut Initiator) -> Result<Finding>;

pub const SET_UP: About = About {
    name: "set-up",
    remedy: "`rclink info` says which devices open on each host, and why the others do not",
};

pub const CONNECTION: About = About {
    name: "connection",
    remedy: "if TCP does not get through, check the address, the port and the firewall; if only \
        RDMA does not, check the route, let UDP port 4791 pass, or choose a GID that the other \
        host can reach with RCLINK_GID_INDEX",
};

pub const ALL: [(About, Check); 10] = [
    (
        About {
            name: "messages",
            remedy: "if only long ones fail, lower RCLINK_PATH_MTU to what the switches pass",
        },
        messages,
    ),
    (
        About {
            name: "inline limits",
            remedy: "set RCLINK_TX_MIN_INLINE=0 and RCLINK_BCOPY_THRESH=0",
        },
        inline_limits,
    ),
    (
        About {
            name: "puts and gets",
            remedy: "raise `ulimit -l` on both hosts; if the bytes differ, set RCLINK_PCI_RELAXED_ORDERING=no",
        },
        puts_and_gets,
    ),
    (About { name: "atomics", remedy: "expose regions with `AtomicMode::Cpu`" }, atomics),
    (About { name: "read depth", remedy: "set RCLINK_MAX_RD_ATOMIC=1 on both hosts" }, read_depth),
    (
        About { name: "read-only memory", remedy: "send such memory without registering it" },
        read_only_memory,
    ),
    (About { name: "memory windows", remedy: "set RCLINK_RNDV_SCHEME=am" }, memory_windows),
    (
        About {
            name: "lanes",
            remedy: "give each rail a subnet of its own and a route from its own address, or name \
                only the ports that reach each other",
        },
        lanes,
    ),
    (
        About {
            name: "key reuse",
            remedy: "close every peer that had a region's key before you expose its memory again",
        },
        key_reuse,
    ),
    (
        About {
            name: "death",
            remedy: "shorten RCLINK_KEEPALIVE_INTERVAL, RCLINK_TIMEOUT or RCLINK_RETRY_COUNT",
        },
        death,
    ),
];

const WAIT: Sleeping = Sleeping(PATIENCE);
const SIZES: [usize; 7] = [1, 100, 1000, 9001, 65_537, 300_001, MAX_LEN];

/// Each size of [`SIZES`], and those on both sides of each change of protocol.
fn sizes(it: &Initiator, operation: Operation, memory: Memory) -> Result<Vec<usize>> {
    let mut selector = Selector::new(operation);
    if memory == Memory::Registered {
        selector.memory = MemoryKind::Registered;
    }
    let explanation = it.worker.explain(it.peer, selector)?;
    let starts = explanation.ranges().filter(|range| (2..=MAX_LEN as u64).contains(&range.min));
    let edges = starts.flat_map(|range| [range.min as usize - 1, range.min as usize]);
    Ok(edges.chain(SIZES).collect())
}

fn messages(it: &mut Initiator) -> Result<Finding> {
    let mut count = 0;
    for memory in [Memory::Plain, Memory::Registered] {
        for len in sizes(it, Operation::Send, memory)? {
            it.echo(DATA.into(), len, 1, memory).with_context(|| format!("{len} bytes"))?;
            count += 1;
        }
    }
    it.echo(DATA.into(), 0, 1, Memory::Plain).context("an empty message")?;
    it.echo(Label::synchronous(DATA), 8, 1, Memory::Plain).context("a synchronous message")?;
    Ok(Finding::Passed(format!("{} messages of up to 1 MiB, each way", count + 2)))
}

fn inline_limits(it: &mut Initiator) -> Result<Finding> {
    let (can, key) = (it.capabilities(), it.region(false)?);
    let (messages, puts) = (can.max_am_short, can.max_put_short);
    // A message's header takes some of the limit, so the lengths go well below it.
    for len in messages.saturating_sub(24)..=messages + 1 {
        it.echo(DATA.into(), len, 1, Memory::Plain).with_context(|| format!("{len} bytes"))?;
    }
    for len in puts.saturating_sub(1).max(1)..=puts + 1 {
        it.put_and_get(&key, len, Memory::Plain)
            .with_context(|| format!("a put of {len} bytes"))?;
    }
    Ok(Finding::Passed(format!("messages of {messages} bytes, and puts of {puts}")))
}

fn puts_and_gets(it: &mut Initiator) -> Result<Finding> {
    let (key, mut count) = (it.region(false)?, 0);
    for memory in [Memory::Plain, Memory::Registered] {
        for len in sizes(it, Operation::Put, memory)? {
            it.put_and_get(&key, len, memory).with_context(|| format!("{len} bytes"))?;
            count += 1;
        }
    }
    Ok(Finding::Passed(format!("{count} of each, of up to 1 MiB")))
}

fn atomics(it: &mut Initiator) -> Result<Finding> {
    for has_cpu_atomics in [true, false] {
        let key = it.region(has_cpu_atomics)?;
        let by = if has_cpu_atomics { "the target's CPU" } else { "the device" };
        let long = each_atomic::<u64>(it, &key, 0, 0x0102_0304_0506_0708);
        match long.and_then(|()| each_atomic::<u32>(it, &key, 8, 0x0102_0304)) {
            Err(error) if !has_cpu_atomics && error.downcast_ref() == Some(&Error::Unsupported) => {
                return Ok(Finding::Passed("by the target's CPU; the device has none".into()));
            }
            result => result.with_context(|| format!("by {by}"))?,
        }
    }
    Ok(Finding::Passed("every kind on 4 and 8 bytes, by the device and by the CPU".into()))
}

/// No two bytes of `value` are alike, so a reply in the wrong byte order shows.
fn each_atomic<W>(it: &mut Initiator, key: &RegionKey, offset: u64, value: u64) -> Result<()>
where
    W: Word + TryFrom<u64, Error: std::error::Error + Send + Sync + 'static> + Into<u64>,
{
    let word = W::try_from;
    let steps = [
        (Atomic::Add(word(value)?), 0),
        (Atomic::Or(word(0xf0)?), value),
        (Atomic::And(word(0xffff)?), value | 0xf0),
        (Atomic::Xor(word(0xff00)?), (value | 0xf0) & 0xffff),
        (Atomic::Swap(word(value)?), (value | 0xf0) & 0xffff ^ 0xff00),
        (Atomic::CompareSwap { expected: word(1)?, new: word(2)? }, value),
        (Atomic::CompareSwap { expected: word(value)?, new: word(3)? }, value),
        (Atomic::Add(word(0)?), 3),
    ];
    for (step, (atomic, expected)) in steps.into_iter().enumerate() {
        let (old, bytes): (u64, _) =
            (it.worker.atomic(it.peer, key, offset, atomic, WAIT)?.into(), size_of::<W>());
        ensure!(old == expected, "step {step} on {bytes} bytes gave {old:#x}, not {expected:#x}");
    }
    Ok(())
}

fn read_depth(it: &mut Initiator) -> Result<Finding> {
    const GETS: usize = 200;
    const LEN: usize = 2048;
    let (key, bytes) = (it.region(false)?, pattern(1, GETS * LEN));
    it.worker.put(it.peer, &key, 0, &bytes, WAIT)?;
    it.worker.flush(it.peer, WAIT)?;
    let start = |index| it.worker.start_get(it.peer, &key, (index * LEN) as u64, vec![0u8; LEN]);
    let gets: Vec<_> = (0..GETS).map(start).collect::<Result<_, _>>().map_err(Error::from)?;
    for (get, expected) in gets.into_iter().zip(bytes.chunks(LEN)) {
        let got = it.worker.wait(get, WAIT)?;
        got.status?;
        compare(&got.data, expected)?;
    }
    Ok(Finding::Passed(format!("{GETS} gets started at once")))
}

fn read_only_memory(it: &mut Initiator) -> Result<Finding> {
    static BYTES: [u8; 1 << 17] = [0x5a; _];
    it.ask(&Command::Echo { len: BYTES.len(), count: 1, memory: Memory::Registered })?;
    let (mut source, mut back) = (ReadOnlyBuffer::from_static(&BYTES), vec![0; BYTES.len()]);
    it.worker.register_read_only(&mut source)?;
    let send = it.worker.start_send(it.peer, DATA, source).map_err(Error::from)?;
    it.worker.wait(send, WAIT)?.status?;
    it.worker.receive(Filter::from(DATA).only_from(it.peer), &mut back, WAIT)?;
    compare(&back, &BYTES)?;
    Ok(Finding::Passed("a `static` was registered and sent".into()))
}

fn memory_windows(it: &mut Initiator) -> Result<Finding> {
    // More than the 256 keys that one window has.
    const ROUNDS: usize = 260;
    if !it.capabilities().operations.contains(Operations::MEMORY_WINDOWS) {
        return Ok(Finding::Skipped("the device has none of type 2".into()));
    }
    let mut selector = Selector::new(Operation::Send);
    selector.memory = MemoryKind::Registered;
    let mut ranges = it.worker.explain(it.peer, selector)?.ranges().collect::<Vec<_>>().into_iter();
    let Some(range) = ranges.find(|it| it.protocol == "rndv_get" && it.min < MAX_LEN as u64) else {
        return Ok(Finding::Skipped("with these settings, no message is sent by a get".into()));
    };
    let binds = |it: &Initiator| -> u64 {
        (0..it.worker.ifaces().len()).map(|iface| it.count(iface, |counters| counters.bind)).sum()
    };
    let before = binds(it);
    it.echo(DATA.into(), range.min.max(1) as usize, ROUNDS, Memory::Registered)?;
    let bound = binds(it) - before;
    ensure!(bound >= ROUNDS as u64, "only {bound} of {ROUNDS} messages got a window");
    Ok(Finding::Passed(format!("{bound} were bound, read through and invalidated")))
}

fn lanes(it: &mut Initiator) -> Result<Finding> {
    let lanes = Vec::from_iter(it.worker.explain(it.peer, Selector::new(Operation::Put))?.lanes());
    if lanes.len() == 1 {
        return Ok(Finding::Skipped("the two ends share one".into()));
    }
    let (key, peer) = (it.region(false)?, it.peer);
    let ready = |it: &Initiator| it.worker.snapshot().peer(peer).map_or(0, |peer| peer.lanes);
    if drive(it, PATIENCE / 4, |it| ready(it) == lanes.len())?.is_none() {
        bail!("only {} of {} reach the target", ready(it), lanes.len());
    }
    let moved = |it: &Initiator| {
        Vec::from_iter(lanes.iter().map(|lane| it.count(lane.iface, |it| it.bytes_zcopy)))
    };
    let before = moved(it);
    it.put_and_get(&key, MAX_LEN, Memory::Registered)?;
    let percent = |(after, before): (u64, u64)| (after - before) * 50 / MAX_LEN as u64;
    let shares = Vec::from_iter(moved(it).into_iter().zip(before).map(percent));
    Ok(Finding::Passed(format!("{} carried {shares:?} percent of 1 MiB", lanes.len())))
}

fn key_reuse(it: &mut Initiator) -> Result<Finding> {
    const TRIES: usize = 260;
    let old = it.region(false)?;
    let Reply::Reused { key, at } = it.ask(&Command::ReuseKey { tries: TRIES })? else {
        bail!("the target has answered another command");
    };
    it.put_and_get(&RegionKey::from_bytes(&key)?, 8, Memory::Plain).context("with the new key")?;
    match it.worker.get(it.peer, &old, 0, &mut [0; 8], WAIT) {
        // A NIC ends the connection, and a target's CPU refuses only the get.
        Err(Error::ConnectionLost(_) | Error::Invalid(rclink::Invalid::AccessDenied)) => {}
        Ok(()) => bail!("a revoked key has read the memory"),
        Err(error) => return Err(error).context("with the revoked key"),
    }
    Ok(Finding::Passed(match at {
        Some(at) => format!("a revoked key stays dead, though its rkey came back at try {at}"),
        None => {
            format!("a revoked key stays dead, and its rkey did not come back in {TRIES} tries")
        }
    }))
}

/// The control connection stays idle, and the other one sends.
fn death(it: &mut Initiator) -> Result<Finding> {
    const SEND_PERIOD: Duration = Duration::from_millis(50);
    let (busy, idle, keepalive) = (it.peer, it.control, settings::config().keepalive);
    let has_ended = |it: &Initiator, peer: Peer| it.worker.status(peer).is_err();
    say(&mut it.worker, idle, &Command::Die)?;
    let (start, mut sent) = (Instant::now(), 0);
    let sending = drive(it, 3 * PATIENCE, |it| {
        if start.elapsed() >= SEND_PERIOD * sent {
            let _ = it.worker.try_send(busy, DATA, &[]);
            sent += 1;
        }
        has_ended(it, busy)
    })?;
    let sending = sending.context("a sender has not noticed within a minute")?.as_secs_f64();
    let Some(keepalive) = keepalive.filter(|&period| period <= 3 * PATIENCE) else {
        return Ok(Finding::Passed(format!("noticed in {sending:.2} s by a sender")));
    };
    drive(it, 2 * keepalive + 3 * PATIENCE, |it| has_ended(it, idle))?
        .context("an idle peer has not noticed, a minute after its keepalive was due")?;
    let idling = start.elapsed().as_secs_f64();
    Ok(Finding::Passed(format!(
        "noticed in {sending:.2} s by a sender, and {idling:.2} s when idle"
    )))
}

/// Makes progress until `is_done`, and gives the time that took if it was within `limit`.
fn drive(
    it: &mut Initiator,
    limit: Duration,
    mut is_done: impl FnMut(&mut Initiator) -> bool,
) -> Result<Option<Duration>> {
    let start = Instant::now();
    while !is_done(it) {
        if start.elapsed() > limit {
            return Ok(None);
        }
        while it.worker.next_event().is_some() {}
        if it.worker.progress() == 0 {
            sleep_worker(&mut it.worker, &[], Duration::from_millis(10))?;
        }
    }
    Ok(Some(start.elapsed()))
}

#[cfg(test)]
mod tests {
    use rclink_host::environment::Settings;

    use super::*;

    #[test]
    fn each_remedy_names_settings_that_exist_and_values_that_they_take() {
        let abouts = ALL.iter().map(|(about, _)| about).chain([&CONNECTION]);
        let words = abouts.flat_map(|about| about.remedy.split([' ', ',', ';']));
        let named = Vec::from_iter(words.filter(|word| word.starts_with("RCLINK_")));
        assert!(named.len() > 5);
        for word in named {
            let (name, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            let settings = Settings::from_vars(rclink::Config::new(), value.map(|it| (name, it)));
            assert!(settings.unwrap().entries().any(|entry| entry.name == name), "{word}");
        }
    }
}
