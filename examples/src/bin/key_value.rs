//! Counters by key, in a server's memory. Clients read them by one-sided gets and lock them by
//! compare-swap, so the server only hands out the key to its table.
//!
//! ```text
//! key_value ADDRESS serve
//! key_value ADDRESS get KEY
//! key_value ADDRESS add KEY COUNT    # adds one, COUNT times
//! ```

use std::time::{Duration, Instant};

use rclink::{Access, Atomic, Config, Event, MemoryOps, Peer, Region, RegionKey, Tag};
use rclink_host::connection::{connect, listen};
use rclink_host::{Sleeping, Worker, allocate_for, auto_devices, open_worker};
use zerocopy::{FromBytes, Immutable, IntoBytes};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const WAIT: Sleeping = Sleeping(Duration::from_secs(60));
const TABLE_KEY: Tag = Tag(1);
const SLOTS: u64 = 1024;
/// A slot is a version, which is odd while a writer has it locked, and then an entry.
const VERSION_BYTES: u64 = 8;
const SLOT_BYTES: u64 = VERSION_BYTES + size_of::<Entry>() as u64;

/// It is vacant while its value is zero.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    key: u64,
    value: u64,
}

fn main() -> Result {
    let mut worker = open_worker(auto_devices()?, &Config::new())?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (address, key, count) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [address, "serve"] => return serve(&mut worker, address),
        [address, "get", key] => (address, key.parse()?, 0),
        [address, "add", key, count] => (address, key.parse()?, count.parse()?),
        _ => return Err("usage: key_value ADDRESS serve | get KEY | add KEY COUNT".into()),
    };
    let mut table = Table::open(worker, address)?;
    (0..count).try_for_each(|_: u64| table.add_one(key))?;
    println!("{}", table.find(key)?.entry.value);
    Ok(table.worker.close(table.server, WAIT)?)
}

fn serve(worker: &mut Worker, address: &str) -> Result {
    let mut table = Region::new(allocate_for(worker, (SLOTS * SLOT_BYTES) as usize)?);
    let key = worker.expose(&mut table, Access::all())?;
    let mut listener = listen(address)?;
    println!("listening on {}", listener.local_addr());
    loop {
        let client = listener.accept(worker, Duration::MAX)?;
        // A client that has gone already turns up among the events.
        let _ = worker.send(client, TABLE_KEY, &key.to_bytes(), WAIT);
        while let Some(event) = worker.next_event() {
            if let Event::PeerEnded(peer, _) = event {
                worker.abort(peer)?;
            }
        }
    }
}

struct Table {
    worker: Worker,
    server: Peer,
    key: RegionKey,
}

struct Slot {
    offset: u64,
    version: u64,
    entry: Entry,
}

impl Table {
    fn open(mut worker: Worker, address: &str) -> Result<Self> {
        let server = connect(&mut worker, address, WAIT.0)?;
        let mut packed = [0; RegionKey::MAX_PACKED_LEN];
        let len = worker.receive(TABLE_KEY, &mut packed, WAIT)?.len;
        Ok(Self { worker, server, key: RegionKey::from_bytes(&packed[..len])? })
    }

    /// The slot that has `key`, or the vacant one where it belongs.
    fn find(&mut self, key: u64) -> Result<Slot> {
        for probe in 0..SLOTS {
            let slot = self.read(key.wrapping_add(probe) % SLOTS * SLOT_BYTES)?;
            if slot.entry.key == key || slot.entry.value == 0 {
                return Ok(slot);
            }
        }
        Err("the table is full".into())
    }

    /// An entry is whole if the version was even before it was read, and the same afterwards.
    fn read(&mut self, offset: u64) -> Result<Slot> {
        let start = Instant::now();
        while start.elapsed() < WAIT.0 {
            let (version, entry) = (self.get::<u64>(offset)?, self.get(offset + VERSION_BYTES)?);
            if version.is_multiple_of(2) && version == self.get::<u64>(offset)? {
                return Ok(Slot { offset, version, entry });
            }
        }
        Err("the slot stays locked; its writer may have died".into())
    }

    fn get<T: Default + FromBytes + IntoBytes>(&mut self, offset: u64) -> Result<T> {
        let mut value = T::default();
        self.worker.get(self.server, &self.key, offset, value.as_mut_bytes(), WAIT)?;
        Ok(value)
    }

    fn add_one(&mut self, key: u64) -> Result {
        loop {
            let Slot { offset, version, entry } = self.find(key)?;
            let Self { worker, server, key: table } = self;
            // The lock is ours only if nobody has written since we read.
            let lock = Atomic::CompareSwap { expected: version, new: version + 1 };
            if worker.atomic(*server, table, offset, lock, WAIT)? == version {
                let entry = Entry { key, value: entry.value + 1 };
                worker.put(*server, table, offset + VERSION_BYTES, entry.as_bytes(), WAIT)?;
                worker.fence(*server)?;
                worker.atomic(*server, table, offset, Atomic::Add(1_u64), WAIT)?;
                return Ok(());
            }
        }
    }
}
