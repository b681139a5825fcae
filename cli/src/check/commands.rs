//! What the initiator asks of the target. Each command and its reply is a tagged message of JSON.

use anyhow::{Context, Result};
use rclink::prelude::*;
use rclink::{Buffer, Filter, Peer, Tag, Wait};
use rclink_host::{Sleeping, Worker};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::report::Host;
use crate::settings;
use crate::wait::PATIENCE;

const CONTROL: Tag = Tag(1);
/// The tag of the messages that are echoed.
pub const DATA: Tag = Tag(2);
/// The longest message, and the size of the target's region.
pub const MAX_LEN: usize = 1 << 20;
const MAX_COMMAND_LEN: usize = 8192;

#[derive(Debug, Deserialize, Serialize)]
pub enum Command {
    Describe,
    /// Replaces the connection under test with the next that comes to the listener.
    Accept,
    /// Receives `count` messages into one buffer, and sends each back.
    Echo {
        len: usize,
        count: usize,
        memory: Memory,
    },
    /// Exposes a region of zeros, in place of the last.
    Expose {
        has_cpu_atomics: bool,
    },
    /// Revokes the region's key and exposes it again, until the device gives out that key a second
    /// time or `tries` have passed.
    ReuseKey {
        tries: usize,
    },
    /// Exits with no word to anyone, as a killed process does.
    Die,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Memory {
    Plain,
    Registered,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Reply {
    Ready,
    Failed(String),
    Host(Host),
    /// An address or a key.
    Packed(Vec<u8>),
    /// The key that is now good, and the try at which the old one came back.
    Reused {
        key: Vec<u8>,
        at: Option<usize>,
    },
}

pub fn say(worker: &mut Worker, to: Peer, what: &impl Serialize) -> Result<()> {
    Ok(worker.send(to, CONTROL, &serde_json::to_vec(what)?, Sleeping(PATIENCE))?)
}

pub fn hear<T: DeserializeOwned>(worker: &mut Worker, from: Peer, wait: impl Wait) -> Result<T> {
    let mut bytes = vec![0; MAX_COMMAND_LEN];
    let len = worker.receive(Filter::from(CONTROL).only_from(from), &mut bytes, wait)?.len;
    serde_json::from_slice(&bytes[..len])
        .context("the other end is not this release of `rclink check`")
}

/// Runs `work` on a new buffer, which it hands back whatever its result.
pub fn with_buffer<T>(
    worker: &mut Worker,
    (len, memory): (usize, Memory),
    work: impl FnOnce(&mut Worker, &mut Buffer) -> Result<T>,
) -> Result<T> {
    let mut buffer = settings::allocator().allocate(len)?;
    if memory == Memory::Registered {
        worker.register(&mut buffer)?;
    }
    let result = work(worker, &mut buffer);
    if memory == Memory::Registered {
        // It fails only if a request that timed out still has the buffer.
        let _ = worker.deregister(&mut buffer);
    }
    result
}

/// Lends `buffer` to the request that `start` makes, and waits for that.
pub fn lend<E: Into<rclink::Error>>(
    worker: &mut Worker,
    buffer: &mut Buffer,
    start: impl FnOnce(&mut Worker, Buffer) -> Result<rclink::Request<Buffer>, E>,
) -> Result<()> {
    let request = start(worker, std::mem::take(buffer)).map_err(Into::into)?;
    let finished = worker.wait(request, Sleeping(PATIENCE))?;
    *buffer = finished.data;
    Ok(finished.status?)
}
