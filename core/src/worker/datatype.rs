//! What a message's bytes can come from, and go to.

use super::data::Data;
use crate::memory::MAX_GATHER;
use crate::{Buffer, Error};

/// Data that the program serialises on demand. A `&[&[u8]]` is one: a list of any length.
///
/// Only bytes are sent, so the receiver may use any layout. If `pack` unwinds, the peer is failed.
#[doc(alias = "ucp_generic_dt_ops")]
pub trait Pack {
    /// Begins, and returns the packed length.
    fn start(&mut self) -> usize;

    /// Fills all of `into` with the bytes from `offset`. The same range may be asked for again.
    fn pack(&mut self, offset: usize, into: &mut [u8]);

    /// Ends. Each `start` gets one, whether or not the send succeeded.
    fn finish(&mut self) {}
}

/// Data that the program deserialises as it arrives. A `&mut [&mut [u8]]` is one.
///
/// If `unpack` unwinds, the receive ends as if it had given [`Error::Unpack`].
pub trait Unpack {
    /// Begins, and returns the most bytes that it can take.
    fn start(&mut self) -> usize;

    /// Takes the bytes at `offset`. They come once, and in order.
    ///
    /// # Errors
    /// Any error, usually [`Error::Unpack`], ends the calls and becomes the receive's status.
    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error>;

    /// Ends. Each `start` gets one, whether or not the receive succeeded.
    fn finish(&mut self) {}
}

/// The parts of `offset..offset + len` that lie in each of a run of pieces: the piece, the offset
/// in it, the offset in the range, and the length.
#[inline]
pub(super) fn overlaps<P>(
    pieces: impl Iterator<Item = (P, usize)>,
    mut offset: usize,
    len: usize,
) -> impl Iterator<Item = (P, usize, usize, usize)> {
    let mut done = 0;
    let parts = pieces.map_while(move |(piece, piece_len)| {
        let start = offset.min(piece_len);
        let part = (piece_len - start).min(len - done);
        let before = done;
        (offset, done) = (offset - start, done + part);
        (before < len).then_some((piece, start, before, part))
    });
    parts.filter(|&(.., part)| part > 0)
}

fn copy(to: &mut [u8], to_offset: usize, from: &[u8], from_offset: usize, len: usize) {
    let to = to.get_mut(to_offset..).and_then(|to| to.get_mut(..len));
    if let (Some(to), Some(from)) = (to, from.get(from_offset..).and_then(|from| from.get(..len))) {
        to.copy_from_slice(from);
    }
}

impl Pack for &[&[u8]] {
    fn start(&mut self) -> usize {
        self.iter().fold(0, |len, part| len.saturating_add(part.len()))
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        let pieces = self.iter().map(|part| (part, part.len()));
        for (part, start, at, len) in overlaps(pieces, offset, into.len()) {
            copy(into, at, part, start, len);
        }
    }
}

impl Unpack for &mut [&mut [u8]] {
    fn start(&mut self) -> usize {
        self.iter().map(|part| part.len()).sum()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let pieces = self.iter_mut().map(|part| (part.len(), part)).map(|(len, part)| (part, len));
        for (part, start, at, len) in overlaps(pieces, offset, bytes.len()) {
            copy(part, start, bytes, at, len);
        }
        Ok(())
    }
}

/// What a non-blocking send takes: a [`Buffer`], an array of up to four, or a `&'static mut` to a
/// [`Pack`].
///
/// It cannot be borrowed for less, since the request could be forgotten:
///
/// ```compile_fail,E0521
/// # use rclink::transport::IfaceOps;
/// # use rclink::{Pack, Peer, Tag, Worker};
/// fn lend(worker: &mut Worker<impl IfaceOps>, to: Peer, source: &mut (impl Pack + Send + 'static)) {
///     let _ = worker.start_send(to, Tag(1), source);
/// }
/// ```
///
/// It must be `Send`, since the worker is:
///
/// ```compile_fail,E0277
/// # use rclink::transport::IfaceOps;
/// # use rclink::{Pack, Peer, Tag, Worker};
/// fn give(worker: &mut Worker<impl IfaceOps>, to: Peer, source: &'static mut impl Pack) {
///     let _ = worker.start_send(to, Tag(1), source);
/// }
/// ```
pub trait Source: Returned + sealed::Source {}

/// What a non-blocking receive takes: a [`Buffer`], an array of up to four, or a `&'static mut` to
/// an [`Unpack`]. A buffer's length is the room that it offers, and does not change.
pub trait Sink: Returned + sealed::Sink {}

/// What a [`Request`](super::Request) hands back: a [`Source`], a [`Sink`], an atomic's old value,
/// or nothing.
pub trait Returned: sealed::Returned {}

impl<T: Returned + sealed::Source> Source for T {}
impl<T: Returned + sealed::Sink> Sink for T {}
impl<T: sealed::Returned> Returned for T {}

mod sealed {
    use super::Data;

    pub trait Source {
        fn give(self, data: &mut Data);
    }

    pub trait Sink {
        /// Giving it runs none of the program's code, and so cannot unwind.
        const IS_PLAIN: bool = true;

        fn give(self, data: &mut Data);
    }

    pub trait Returned: Sized {
        /// Takes back what was given, unless that was of another type.
        fn take(data: &mut Data) -> Option<Self>;
    }
}

impl sealed::Source for Buffer {
    #[inline(always)]
    fn give(self, data: &mut Data) {
        data.set(self);
    }
}

impl sealed::Sink for Buffer {
    #[inline(always)]
    fn give(self, data: &mut Data) {
        data.set(self);
    }
}

impl sealed::Returned for Buffer {
    #[inline(always)]
    fn take(data: &mut Data) -> Option<Self> {
        data.pop_one_of(1)
    }
}

impl<const N: usize> sealed::Source for [Buffer; N] {
    fn give(self, data: &mut Data) {
        const { assert!(N <= MAX_GATHER, "a scatter list has at most four buffers") };
        data.set_list(self.into_iter());
    }
}

impl<const N: usize> sealed::Sink for [Buffer; N] {
    fn give(self, data: &mut Data) {
        sealed::Source::give(self, data);
    }
}

impl<const N: usize> sealed::Returned for [Buffer; N] {
    fn take(data: &mut Data) -> Option<Self> {
        let mut buffers =
            core::array::from_fn(|taken| data.pop_one_of(N - taken).unwrap_or_default());
        buffers.reverse();
        Some(buffers)
    }
}

impl<P: Pack + Send> sealed::Source for &'static mut P {
    fn give(self, data: &mut Data) {
        data.set_source(self);
    }
}

impl<U: Unpack + Send> sealed::Sink for &'static mut U {
    const IS_PLAIN: bool = false;

    fn give(self, data: &mut Data) {
        data.set_sink(self);
    }
}

impl<T> sealed::Returned for &'static mut T {
    fn take(data: &mut Data) -> Option<Self> {
        data.take_custom()
    }
}

impl sealed::Returned for () {
    fn take(_: &mut Data) -> Option<Self> {
        Some(())
    }
}

impl sealed::Returned for u32 {
    fn take(data: &mut Data) -> Option<Self> {
        Some(data.word as u32)
    }
}

impl sealed::Returned for u64 {
    fn take(data: &mut Data) -> Option<Self> {
        Some(data.word)
    }
}
