//! Reads, writes and atomics on a peer's memory, with no help from its program.

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use rclink::device::{Opcode, RemoteAddress, Sge};
use rclink::{Access, Fault};

use super::process::{Failure, Process};
use super::sges;
use super::table::{Grant, Intent, Table};
use crate::segment::{Mapping, Rights, Segment, Shared};

/// A peer's heap is mapped in multiples of this, so that most buffers need no mapping of their own.
const WINDOW: u64 = 64 << 20;
const MAX_WINDOWS: usize = 32;

#[derive(Debug)]
pub struct Remote {
    table: Shared<Table>,
    intent: Shared<Intent>,
    reach: Reach,
}

#[derive(Debug)]
struct Reach {
    heap: Segment,
    /// The latest first.
    windows: heapless::Vec<Window, MAX_WINDOWS>,
    /// Unless the system or the user forbids copying from it.
    process: Option<Process>,
}

#[derive(Debug)]
struct Window {
    offset: u64,
    rights: Rights,
    mapping: Mapping,
}

impl Remote {
    pub fn new(
        table: &Segment,
        intent: &Segment,
        heap: Segment,
        process: Option<Process>,
    ) -> Option<Self> {
        Some(Self {
            table: Shared::map(table, Rights::Read).ok()?,
            intent: Shared::map(intent, Rights::ReadWrite).ok()?,
            reach: Reach { heap, windows: heapless::Vec::new(), process },
        })
    }

    /// Whether [`perform`](Self::perform) would leave a read or write at `at` to the peer.
    pub fn needs_help(&self, at: RemoteAddress) -> bool {
        let grant = self.table.entry(at.key).read(at.key);
        self.reach.process.is_none() && grant.is_some_and(|grant| grant.heap_offset.is_none())
    }

    /// Carries out a work request of `len` bytes. Returns `false` if only the peer can.
    ///
    /// # Safety
    /// The SGEs have `len` bytes, which can be read and written.
    #[inline]
    pub unsafe fn perform(
        &mut self,
        opcode: Opcode,
        sges: &[Sge],
        len: usize,
    ) -> Result<bool, Fault> {
        let Self { table, intent, reach } = self;
        let admit = |at: RemoteAddress, len, access| {
            let grant = table.entry(at.key).read(at.key).ok_or(Fault::RemoteAccess)?;
            let offset = grant.admit(at.address, len, access).ok_or(Fault::RemoteAccess)?;
            let Grant { version, heap_offset, .. } = grant;
            Ok((version, heap_offset.map(|start| start.saturating_add(offset))))
        };
        match opcode {
            Opcode::Read(at) => {
                let (version, place) = admit(at, len, Access::READ)?;
                // SAFETY: the caller's promise, and `mapped` gives `len` bytes.
                let is_done = unsafe {
                    match place {
                        Some(offset) => reach
                            .mapped(offset, len, Rights::Read)
                            .map(|bytes| sges::scatter(sges, 0, bytes))
                            .is_some(),
                        None => reach.by_kernel(|process| process.read(at.address, sges, len)),
                    }
                };
                table.entry(at.key).still_is(version).then_some(is_done).ok_or(Fault::RemoteAccess)
            }
            Opcode::Write(at) => intent.during(at.key, || {
                let is_done = match admit(at, len, Access::WRITE)?.1 {
                    Some(offset) => reach
                        .mapped(offset, len, Rights::ReadWrite)
                        // SAFETY: as for a read.
                        .map(|bytes| unsafe { sges::gather(sges, 0, bytes) })
                        .is_some(),
                    None => {
                        // SAFETY: the range has been admitted, and the intent keeps it so.
                        reach.by_kernel(|process| unsafe { process.write(at.address, sges, len) })
                    }
                };
                fence(Ordering::Release);
                Ok(is_done)
            }),
            Opcode::Atomic(at, atomic) => intent.during(at.key, || {
                let width = atomic.width();
                let (_, place) = admit(at, width, Access::ATOMIC)?;
                if !place.unwrap_or(at.address).is_multiple_of(width as u64) {
                    return Err(Fault::RemoteOperation);
                }
                let word = place.and_then(|offset| reach.mapped(offset, width, Rights::ReadWrite));
                // SAFETY: as for a read, and the word is aligned.
                let update = |word: NonNull<[u8]>| unsafe {
                    sges::store_word(sges, atomic.execute(word.cast()), width);
                };
                Ok(word.map(update).is_some())
            }),
            _ => Err(Fault::LocalOperation),
        }
    }
}

impl Reach {
    /// Bytes of the peer's heap, which stay mapped until the next call.
    #[inline]
    fn mapped(&mut self, offset: u64, len: usize, rights: Rights) -> Option<NonNull<[u8]>> {
        let found = self.windows.iter().find_map(|window| window.find(offset, len, rights));
        found.or_else(|| self.map(offset, len, rights))
    }

    #[cold]
    fn map(&mut self, offset: u64, len: usize, rights: Rights) -> Option<NonNull<[u8]>> {
        let start = offset - offset % WINDOW;
        let end = offset.checked_add(len as u64)?.checked_next_multiple_of(WINDOW)?;
        self.windows.truncate(MAX_WINDOWS - 1);
        let mapping = self.heap.map(start, (end - start).try_into().ok()?, rights).ok()?;
        self.windows.insert(0, Window { offset: start, rights, mapping }).ok()?;
        self.windows[0].find(offset, len, rights)
    }

    fn by_kernel(&mut self, copy: impl FnOnce(&mut Process) -> Result<(), Failure>) -> bool {
        let outcome = self.process.as_mut().map(copy);
        if outcome == Some(Err(Failure::Lasting)) {
            self.process = None;
        }
        outcome == Some(Ok(()))
    }
}

impl Window {
    #[inline]
    fn find(&self, offset: u64, len: usize, rights: Rights) -> Option<NonNull<[u8]>> {
        let within = usize::try_from(offset.checked_sub(self.offset)?).ok()?;
        let is_allowed = rights == Rights::Read || self.rights == rights;
        (is_allowed && len <= self.mapping.len().checked_sub(within)?).then(|| {
            // SAFETY: `within` is within the mapping.
            NonNull::slice_from_raw_parts(unsafe { self.mapping.start().add(within) }, len)
        })
    }
}
