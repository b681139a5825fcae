//! The rings from one device to another, and when each can be freed.
//!
//! They share one sparse file, in which a QP's number gives the place of its ring. So a QP takes
//! no descriptor and no message, and its ring is there before its peer is. The place of number 0
//! holds the peer's [`Intent`](crate::memory::Intent).

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rclink::Fault;
use rclink::device::QpNumber;
use rustix::io::{self, Errno};

use crate::ring::{Holder, Ring, Shape};
use crate::segment::{Rights, Segment};

/// A ring's state has these flags, then why its writer stopped, and its reader's QP number.
const OPEN: u64 = 1 << 0;
const ATTACHED: u64 = 1 << 1;
const WRITER_LEFT: u64 = 1 << 2;
const READER_LEFT: u64 = 1 << 3;
const FLAGS: u64 = 0xf;
const CLOSE_REASON_SHIFT: u32 = 8;
const CLOSE_REASON: u64 = 0xff << CLOSE_REASON_SHIFT;
const READER_SHIFT: u32 = 32;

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

    /// What the writer has said in a ring that `reader` has attached.
    #[inline]
    pub fn read(ring: &Ring, reader: QpNumber) -> Option<Self> {
        let state = ring.state().load(Acquire);
        let (code, rest) =
            ((state & CLOSE_REASON) >> CLOSE_REASON_SHIFT, state & !CLOSE_REASON & !WRITER_LEFT);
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

#[derive(Debug)]
pub struct Channels {
    pub segment: Segment,
    shape: Shape,
}

impl Channels {
    pub fn create(shape: Shape) -> io::Result<Self> {
        let segment = Segment::create(c"rclink-rings", (stride(shape) as u64) << 24)?;
        segment.seal(Rights::ReadWrite)?;
        Ok(Self { segment, shape })
    }

    pub const fn adopt(segment: Segment, shape: Shape) -> Self {
        Self { segment, shape }
    }

    /// Makes the ring from `writer`, which is here, to `reader`.
    pub fn open(&self, writer: QpNumber, reader: QpNumber) -> io::Result<Ring> {
        let ring = self.map(writer, &mut Holder::default())?;
        // The numbers may have gone all the way round.
        match ring.state().load(Acquire) {
            0 => {}
            old if old & (ATTACHED | READER_LEFT) == ATTACHED => return Err(Errno::ADDRINUSE),
            _ => self.release(writer),
        }
        ring.state().store(opened_for(reader), Release);
        Ok(ring)
    }

    /// Takes the reading end of the peer's ring from `writer` to `reader`, if there is one yet.
    pub fn attach(
        &self,
        writer: QpNumber,
        reader: QpNumber,
        holder: &mut Holder,
    ) -> io::Result<Option<Ring>> {
        if self.segment.is_blank(self.offset(writer)) {
            return Ok(None);
        }
        let ring = self.map(writer, holder)?;
        let claim = |state| {
            (state & !CLOSE_REASON & !WRITER_LEFT == opened_for(reader)).then_some(state | ATTACHED)
        };
        Ok(ring.state().fetch_update(AcqRel, Acquire, claim).is_ok().then_some(ring))
    }

    /// Gives up the writing end. If `is_expected`, a reader that has not come yet still will.
    pub fn leave_as_writer(&self, writer: QpNumber, ring: &Ring, is_expected: bool) {
        let is_unwanted =
            |state| state & READER_LEFT != 0 || (state & ATTACHED == 0 && !is_expected);
        let leave =
            |state| Some(if is_unwanted(state) { state & !FLAGS } else { state | WRITER_LEFT });
        if ring.state().fetch_update(AcqRel, Acquire, leave).is_ok_and(is_unwanted) {
            self.release(writer);
        }
    }

    pub fn leave_as_reader(&self, writer: QpNumber, ring: &Ring) {
        if ring.state().fetch_or(READER_LEFT, AcqRel) & WRITER_LEFT != 0 {
            self.release(writer);
        }
    }

    fn map(&self, writer: QpNumber, holder: &mut Holder) -> io::Result<Ring> {
        let mapping = self.segment.map(self.offset(writer), stride(self.shape), Rights::ReadWrite);
        Ok(Ring::new(mapping?, self.shape, holder))
    }

    fn release(&self, writer: QpNumber) {
        self.segment.release(self.offset(writer), stride(self.shape));
    }

    fn offset(&self, writer: QpNumber) -> u64 {
        u64::from(writer.get()) * stride(self.shape) as u64
    }
}

fn stride(shape: Shape) -> usize {
    shape.bytes().next_multiple_of(rustix::param::page_size())
}
