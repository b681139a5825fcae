//! Data that the program lays out itself.

use crate::Error;

/// Data that the program serialises on demand. A `&[&[u8]]` is one: a list of any length.
///
/// Only bytes are sent, so the receiver may use any layout. If `pack` unwinds, the request is
/// cancelled.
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
        offset -= start;
        done += part;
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
