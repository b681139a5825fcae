//! Reads, writes and atomics on a peer's memory, with no help from its program.

use std::ptr::NonNull;

use rclink::device::{DeviceKey, Opcode, RemoteAddress, Sge};
use rclink::{Access, Fault};
use rustix::io;

use super::process::{Failure, Process};
use super::sges;
use super::table::{Grant, Table};
use super::windows::Windows;
use crate::link::CloseReason;
use crate::ring::{Doorbell, Ring};
use crate::segment::{Rights, Segment};

#[derive(Debug)]
pub struct Remote {
    table: Table,
    windows: Windows,
    /// Unless the system or the user forbids copying from it.
    process: Option<Process>,
}

/// How a QP shows its peer that it is writing.
#[derive(Clone, Copy, Debug)]
pub struct Writer<'a> {
    /// The peer's ring to that QP.
    pub ring: &'a Ring,
    pub writers: &'a Doorbell,
    pub doorbell_bit: usize,
}

impl Writer<'_> {
    /// Runs `write` under an intent, unless the peer's QP has stopped and so no longer looks at it.
    #[inline]
    fn declare(
        self,
        key: DeviceKey,
        write: impl FnOnce() -> Result<bool, Fault>,
    ) -> Result<bool, Fault> {
        self.ring.intent().during(key, (self.writers, self.doorbell_bit), || {
            if CloseReason::is_published(self.ring) { Ok(false) } else { write() }
        })
    }
}

impl Remote {
    pub fn new(table: &Segment, file: Segment, process: Option<Process>) -> io::Result<Self> {
        Ok(Self { table: Table::map(table, Rights::Read)?, windows: Windows::new(file), process })
    }

    /// The peer's shared file.
    pub const fn file(&self) -> &Segment {
        &self.windows.file
    }

    /// Whether [`perform`](Self::perform) would leave a read or write at `at` to the peer.
    pub fn needs_help(&self, at: RemoteAddress) -> bool {
        let grant = self.table.entry(at.key).and_then(|entry| entry.read(at.key));
        self.process.is_none() && grant.is_some_and(|grant| grant.heap_offset.is_none())
    }

    /// Carries out a work request of `len` bytes. Returns `false` if only the peer can.
    ///
    /// # Safety
    /// The SGEs have `len` bytes, which can be read and written.
    #[inline]
    pub unsafe fn perform(
        &mut self,
        writer: Writer<'_>,
        opcode: Opcode,
        sges: &[Sge],
        len: usize,
    ) -> Result<bool, Fault> {
        let Self { table, windows, process } = self;
        let admit = |at: RemoteAddress, len, access| {
            let entry = table.entry(at.key).ok_or(Fault::RemoteAccess)?;
            let grant = entry.read(at.key).ok_or(Fault::RemoteAccess)?;
            let offset = grant.admit(at.address, len, access).ok_or(Fault::RemoteAccess)?;
            let Grant { version, heap_offset, .. } = grant;
            Ok(((entry, version), heap_offset.map(|start| start.saturating_add(offset))))
        };
        match opcode {
            Opcode::Read(at) => {
                let ((entry, version), place) = admit(at, len, Access::READ)?;
                // SAFETY: the caller's promise, and a window gives `len` bytes.
                let is_done = unsafe {
                    match place {
                        Some(offset) => windows
                            .get(offset, len, Rights::Read)
                            .map(|bytes| sges::scatter(sges, 0, bytes))
                            .is_some(),
                        None => by_kernel(process, |process| process.read(at.address, sges, len)),
                    }
                };
                entry.still_is(version).then_some(is_done).ok_or(Fault::RemoteAccess)
            }
            Opcode::Write(at) => writer.declare(at.key, || {
                Ok(match admit(at, len, Access::WRITE)?.1 {
                    Some(offset) => windows
                        .get(offset, len, Rights::ReadWrite)
                        // SAFETY: as for a read.
                        .map(|bytes| unsafe { sges::put(sges, bytes) })
                        .is_some(),
                    // SAFETY: the range has been admitted, and the intent keeps it so.
                    None => by_kernel(process, |to| unsafe { to.write(at.address, sges, len) }),
                })
            }),
            Opcode::Atomic(at, atomic) => writer.declare(at.key, || {
                let width = atomic.width();
                let (_, place) = admit(at, width, Access::ATOMIC)?;
                if !place.unwrap_or(at.address).is_multiple_of(width as u64) {
                    return Err(Fault::RemoteOperation);
                }
                let word = place.and_then(|offset| windows.get(offset, width, Rights::ReadWrite));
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

fn by_kernel(
    process: &mut Option<Process>,
    copy: impl FnOnce(&mut Process) -> Result<(), Failure>,
) -> bool {
    let outcome = process.as_mut().map(copy);
    if outcome == Some(Err(Failure::Lasting)) {
        *process = None;
    }
    outcome == Some(Ok(()))
}
