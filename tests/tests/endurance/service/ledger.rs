//! What became of each message, as its sender and its receiver saw it.
//!
//! Every process appends to one file, with no buffer, so that a kill loses no entry.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use rclink::{Error, Tag};

use super::message::{HEALTHY, Id, Message, Stream};

/// It divides the page size, because a kill can cut a write short between two pages.
const ENTRY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// Its send ended well.
    Sent,
    /// Its send ended by a timeout or a cancel.
    Stopped,
    /// Its future was dropped, or its peer had ended, so it may have arrived or not.
    Unknown,
    Received,
    /// Its receiver had it discarded.
    Unwanted,
}

impl Fate {
    const ALL: [Self; 5] =
        [Self::Sent, Self::Stopped, Self::Unknown, Self::Received, Self::Unwanted];

    /// Of a send that ended with `status`.
    pub fn of(status: Result<(), Error>) -> Self {
        match status {
            Ok(()) => Self::Sent,
            Err(Error::TimedOut | Error::Canceled | Error::LimitReached(_)) => Self::Stopped,
            Err(_) => Self::Unknown,
        }
    }
}

/// How a client ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// It receives every reply that it has not discarded, and closes.
    Tidy,
    /// It closes, with replies unmatched.
    Closes,
    /// It only drops its worker, as on returning from `main`.
    Returns,
    Killed,
}

#[derive(Debug)]
pub struct Ledger(File);

impl Ledger {
    pub fn open(path: &Path) -> Self {
        Self(File::options().append(true).create(true).open(path).unwrap())
    }

    pub fn record(&self, id: Id, fate: Fate) {
        let mut entry = [fate as u8; ENTRY];
        entry[ENTRY - 8..].copy_from_slice(&id.to_bits().to_le_bytes());
        if id.client != HEALTHY {
            assert_eq!((&self.0).write(&entry).unwrap(), ENTRY);
        }
    }

    /// Checks and records a message that has come.
    #[track_caller]
    pub fn receive(&self, tag: Tag, bytes: &[u8]) -> Message {
        let message = Message::read(tag, bytes);
        self.record(message.id, Fate::Received);
        message
    }
}

/// The entries that have been audited.
#[derive(Default)]
pub struct Totals {
    fates: BTreeMap<(Stream, Fate), u64>,
    exits: BTreeMap<Exit, u64>,
}

impl Totals {
    pub fn count(&self, stream: Stream, fate: Fate) -> u64 {
        self.fates.get(&(stream, fate)).copied().unwrap_or(0)
    }

    /// Checks and empties the ledger at `path`, once its clients have ended by `exits`.
    pub fn audit(&mut self, path: &Path, exits: &BTreeMap<u32, Exit>) {
        let entries = fs::read(path).unwrap();
        File::create(path).unwrap();
        let (mut fates, mut latest) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for &[fate, _, _, _, _, _, _, _, ref id @ ..] in entries.as_chunks::<ENTRY>().0 {
            let (id, fate) = (Id::from_bits(u64::from_le_bytes(*id)), Fate::ALL[usize::from(fate)]);
            // A client asks for its replies in any order.
            if fate == Fate::Received && id.stream != Stream::Replies {
                let before = latest.insert((id.client, id.stream), id.number);
                assert!(before < Some(id.number), "{id:?} was received after {before:?}");
            }
            fates.entry(id).or_default().push(fate);
            *self.fates.entry((id.stream, fate)).or_default() += 1;
        }
        for (id, mut fates) in fates {
            fates.sort_unstable();
            let exit = exits[&id.client];
            assert!(
                is_right(&fates, id.stream, exit),
                "{id:?} was {fates:?}; its client: {exit:?}"
            );
        }
        exits.values().for_each(|&exit| *self.exits.entry(exit).or_default() += 1);
    }
}

fn is_right(fates: &[Fate], stream: Stream, exit: Exit) -> bool {
    use Fate::{Received, Sent, Stopped, Unknown, Unwanted};
    match fates {
        [Sent | Unknown, Received] | [Stopped | Unknown] => true,
        [Sent | Stopped | Unknown, Unwanted] => true,
        [Sent] if stream == Stream::Replies => exit != Exit::Tidy,
        [Sent] => exit == Exit::Killed,
        // The client died before it could record its send, or before its call arrived.
        [Received] => exit == Exit::Killed && stream != Stream::Replies,
        [Unwanted] => exit == Exit::Killed,
        _ => false,
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  clients: {:?}", self.exits)?;
        for stream in Stream::ALL {
            let counts = Fate::ALL.map(|fate| format!("{} {fate:?}", self.count(stream, fate)));
            writeln!(f, "  {stream:?}: {}", counts.join(", "))?;
        }
        Ok(())
    }
}
