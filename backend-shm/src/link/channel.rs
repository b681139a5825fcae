//! The rings of a device's QPs: where they lie, who may read them, and when each can be freed.
//!
//! They lie in the writer's shared file, whose directory gives the place for a QP's number. So a QP
//! takes no descriptor and no message, and its ring is there before its peer is. A ring outlives
//! its QP until the reader has left it too, and keeps its number for that long.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rclink::Fault;
use rclink::device::QpNumber;
use rustix::io::{self, Errno};

use super::hello::{Peer, Serial};
use super::{Link, Name};
use crate::front::{Doorbells, Front};
use crate::memory::Heap;
use crate::ring::{Holder, Ring, Shape};
use crate::segment::{Rights, Segment, Shared};

/// A ring's state has these flags, then why its writer stopped, 24 bits of the serial of the
/// writer's link, and its reader's QP number.
const OPEN: u64 = 1 << 0;
const ATTACHED: u64 = 1 << 1;
const WRITER_LEFT: u64 = 1 << 2;
const READER_LEFT: u64 = 1 << 3;
const CLOSE_REASON_SHIFT: u32 = 8;
const CLOSE_REASON: u64 = 0xff << CLOSE_REASON_SHIFT;
const SERIAL_SHIFT: u32 = 16;
const SERIAL: u64 = 0xff_ffff << SERIAL_SHIFT;
const READER_SHIFT: u32 = 40;

/// A QP's number is an index in the directory, under a count of that index's uses.
const INDICES: u32 = 1 << 16;
/// The rings that one call of [`Channels::reap`] looks at.
const REAP_BUDGET: usize = 4;

/// Why the writer of a ring has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// For its own reasons. As on a network, its peer learns that by trying to reach it.
    Quiet = 1,
    DeviceClosed,
    BadAccess,
    BadOperation,
    BadProtocol,
}

impl CloseReason {
    /// What its peer's QP fails with.
    pub const fn fault(self) -> Fault {
        match self {
            Self::Quiet | Self::DeviceClosed => Fault::Unreachable,
            Self::BadAccess => Fault::RemoteAccess,
            Self::BadOperation => Fault::RemoteOperation,
            Self::BadProtocol => Fault::Protocol,
        }
    }

    /// Publishes it in the writer's own ring.
    pub fn publish(self, ring: &Ring) {
        ring.state().fetch_or((self as u64) << CLOSE_REASON_SHIFT, Release);
    }

    #[inline]
    pub fn is_published(ring: &Ring) -> bool {
        ring.state().load(Acquire) & CLOSE_REASON != 0
    }

    /// What the writer has said in a ring that `reader` has attached.
    #[inline]
    pub fn read(ring: &Ring, reader: QpNumber) -> Option<Self> {
        let state = ring.state().load(Acquire);
        let (code, rest) = (
            (state & CLOSE_REASON) >> CLOSE_REASON_SHIFT,
            state & !(CLOSE_REASON | WRITER_LEFT | SERIAL),
        );
        Some(match code {
            _ if rest != opened_for(reader) | ATTACHED => Self::BadProtocol,
            0 => return None,
            1 => Self::Quiet,
            2 => Self::DeviceClosed,
            3 => Self::BadAccess,
            4 => Self::BadOperation,
            _ => Self::BadProtocol,
        })
    }
}

const fn opened_for(reader: QpNumber) -> u64 {
    (reader.get() as u64) << READER_SHIFT | OPEN
}

const fn on_link(serial: Serial) -> u64 {
    serial.0 << SERIAL_SHIFT & SERIAL
}

/// The writing end of a ring.
#[derive(Debug)]
pub struct Outgoing {
    pub ring: Ring,
    offset: u64,
}

impl Outgoing {
    /// Offers the ring on a new link, unless its reader has come already.
    pub fn move_to(&self, link: &Link) {
        let serial = on_link(link.sent.map(|sent| sent.serial).unwrap_or_default());
        let moved = |state| (state & ATTACHED == 0).then_some(state & !SERIAL | serial);
        let _ = self.ring.state().fetch_update(AcqRel, Acquire, moved);
    }
}

/// A ring that its writer has left, and its reader may not have.
#[derive(Debug)]
struct Lingering {
    writer: QpNumber,
    offset: u64,
    device: Name,
    /// The reader has scribbled on the state, so only the end of its device frees the ring.
    is_garbled: bool,
}

/// The rings that this device writes.
#[derive(Debug)]
pub struct Channels {
    heap: Arc<Heap>,
    front: Shared<Front>,
    pub shape: Shape,
    /// The next number of each index that has been used, and is free.
    numbers: Vec<QpNumber>,
    /// The highest index that has been used.
    indices: u32,
    lingering: VecDeque<Lingering>,
}

impl Channels {
    pub fn new(heap: Arc<Heap>) -> io::Result<Self> {
        let front = Shared::map(&heap.segment, Rights::ReadWrite)?;
        let (numbers, lingering) = Default::default();
        Ok(Self { heap, front, shape: Shape::holding(0), numbers, indices: 0, lingering })
    }

    #[inline]
    pub fn doorbells(&self) -> &Doorbells {
        &self.front.doorbells
    }

    /// A number that no QP and no ring has. It is never 0.
    pub fn take_number(&mut self) -> Option<QpNumber> {
        self.reap();
        if self.numbers.is_empty() && self.indices + 1 < INDICES {
            self.indices += 1;
            // A poll may end a QP, and must not allocate.
            self.numbers.reserve(self.indices as usize);
            self.lingering.reserve(self.indices as usize - self.lingering.len());
            return Some(QpNumber::new(self.indices));
        }
        self.numbers.pop()
    }

    /// The directory then has the index's next count, which tells a reader that has yet to come that
    /// it waits in vain.
    pub fn give_back_number(&mut self, number: QpNumber) {
        let next = QpNumber::new(number.get() + INDICES);
        let (index, uses) = split(next);
        self.front.directory[index].store(uses, Release);
        self.numbers.push(next);
    }

    /// Makes the ring from `writer`, which is here, to `reader` on `link`.
    pub fn open(&self, writer: QpNumber, reader: QpNumber, link: &Link) -> io::Result<Outgoing> {
        let (offset, mapping) = self.heap.take(stride(self.shape))?;
        let ring = Ring::new(mapping, self.shape, &mut Holder::default());
        ring.state().store(opened_for(reader), Release);
        let outgoing = Outgoing { ring, offset };
        outgoing.move_to(link);
        let (index, uses) = split(writer);
        self.front.directory[index].store(offset | uses, Release);
        Ok(outgoing)
    }

    /// Whether the ring of this QP, which may have been destroyed, has yet to be freed.
    pub fn has_ring(&self, writer: QpNumber) -> bool {
        let (index, uses) = split(writer);
        let entry = self.front.directory[index].load(Acquire);
        entry & !0xff != 0 && entry & 0xff == uses
    }

    /// Gives up the writing end. If `is_expected`, a reader that has not come yet still will.
    pub fn leave(&mut self, writer: QpNumber, end: &Outgoing, device: Name, is_expected: bool) {
        let is_unwanted =
            |state| state & READER_LEFT != 0 || (state & ATTACHED == 0 && !is_expected);
        let leave = |state| Some(if is_unwanted(state) { 0 } else { state | WRITER_LEFT });
        let state = end.ring.state().fetch_update(AcqRel, Acquire, leave).unwrap_or_default();
        let is_garbled = state & 0xff & !(ATTACHED | READER_LEFT) != OPEN;
        let ring = Lingering { writer, offset: end.offset, device, is_garbled };
        self.free_or_keep(ring);
    }

    /// Frees a few of the rings whose readers have left them, or have gone.
    pub fn reap(&mut self) {
        for _ in 0..REAP_BUDGET.min(self.lingering.len()) {
            let Some(ring) = self.lingering.pop_front() else { break };
            self.free_or_keep(ring);
        }
    }

    fn free_or_keep(&mut self, ring: Lingering) {
        let is_left = !ring.is_garbled && self.heap.segment.word(ring.offset) == 0;
        if !is_left && !ring.device.is_vacant() {
            return self.lingering.push_back(ring);
        }
        self.give_back_number(ring.writer);
        self.heap.give_back(ring.offset, stride(self.shape));
    }
}

/// The reading end of a peer's ring.
#[derive(Debug)]
pub struct Incoming {
    pub ring: Ring,
    offset: u64,
}

impl Incoming {
    /// Takes the ring from `writer` to `reader`, if the peer has opened one on this link.
    ///
    /// # Errors
    /// `CONNRESET` if `writer` has been destroyed and has left no ring.
    pub fn attach(
        link: &Link,
        writer: QpNumber,
        reader: QpNumber,
        holder: &mut Holder,
    ) -> io::Result<Option<Self>> {
        let (Some(peer), Some(serial)) = (&link.peer, link.heard) else { return Ok(None) };
        let file = peer.memory.file();
        let entry = directory_entry(file, writer).ok_or(Errno::CONNRESET)?;
        let (offset, offered) = (entry & !0xff, opened_for(reader) | on_link(serial));
        let is_offered = |state| state & !(CLOSE_REASON | WRITER_LEFT) == offered;
        if offset == 0 || !is_offered(file.word(offset)) {
            return Ok(None);
        } else if !offset.is_multiple_of(rustix::param::page_size() as u64) {
            return Err(Errno::RANGE);
        }
        let mapping = file.map(offset, stride(peer.shape), Rights::ReadWrite)?;
        let ring = Ring::new(mapping, peer.shape, holder);
        let claim = |state| is_offered(state).then_some(state | ATTACHED);
        let is_claimed = ring.state().fetch_update(AcqRel, Acquire, claim).is_ok();
        Ok(is_claimed.then_some(Self { ring, offset }))
    }

    /// The last to leave frees the pages. The writer uses the place again once the state is zero.
    pub fn leave(self, peer: &Peer) {
        if self.ring.state().fetch_or(READER_LEFT, AcqRel) & WRITER_LEFT != 0
            && peer.memory.file().release(self.offset, stride(peer.shape)).is_err()
        {
            self.ring.state().store(0, Release);
        }
    }
}

/// Whether the device that owns `file` has destroyed this QP, and has no ring left of it.
pub fn is_given_back(file: &Segment, number: QpNumber) -> bool {
    directory_entry(file, number).is_none()
}

/// A QP's entry in the directory of `file`, unless its number has been given back.
fn directory_entry(file: &Segment, number: QpNumber) -> Option<u64> {
    let (index, uses) = split(number);
    let entry = file.word((offset_of!(Front, directory) + index * size_of::<u64>()) as u64);
    (entry & 0xff == uses).then_some(entry)
}

/// A number's index in the directory, and the count of that index's uses.
const fn split(number: QpNumber) -> (usize, u64) {
    ((number.get() % INDICES) as usize, (number.get() / INDICES) as u64)
}

fn stride(shape: Shape) -> usize {
    shape.bytes().next_multiple_of(rustix::param::page_size())
}
