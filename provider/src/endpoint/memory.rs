//! An operation's local memory.

use rclink::{RawSlice, RawSliceMut};
use zerocopy::FromZeros;

use crate::abi::*;
use crate::errno::{Errno, INVALID, Result, ensure};

/// The longest list of buffers that an operation takes.
pub const MAX_PARTS: usize = 4;

/// A list of the program's buffers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts<'a> {
    list: &'a [iovec],
    len: usize,
}

impl<'a> Parts<'a> {
    /// # Safety
    /// Each buffer is valid until the operation ends, or with `FI_INJECT` until its call does. One that
    /// is received into is writable, and nothing else uses it.
    #[inline]
    pub unsafe fn new(list: &'a [iovec]) -> Result<Self> {
        ensure(list.len() <= MAX_PARTS, FI_EINVAL)?;
        let add = |sum: usize, part: &iovec| {
            sum.checked_add(part.iov_len).filter(|_| part.iov_len == 0 || !part.iov_base.is_null())
        };
        let len = list.iter().try_fold(0, add).filter(|&len| len <= isize::MAX as usize);
        Ok(Self { list, len: len.ok_or(INVALID)? })
    }

    #[inline]
    pub const fn len(self) -> usize {
        self.len
    }

    /// The only buffer, if there are not several.
    #[inline]
    pub fn single(self) -> Option<iovec> {
        match *self.list {
            [] => Some(iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }),
            [only] => Some(only),
            _ => None,
        }
    }

    /// The bytes, if they are in one piece.
    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: the promise made to `new`.
        self.single().map(|only| unsafe { bytes_of(only) })
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        // SAFETY: the promise made to `new`.
        self.list.iter().for_each(|&part| bytes.extend_from_slice(unsafe { bytes_of(part) }));
    }
}

/// # Safety
/// The buffer is valid for reads throughout `'a`. It may be null if it is empty.
#[inline]
unsafe fn bytes_of<'a>(buffer: iovec) -> &'a [u8] {
    match buffer.iov_len {
        0 => &[],
        // SAFETY: the caller's promise.
        len => unsafe { std::slice::from_raw_parts(buffer.iov_base, len) },
    }
}

/// The one piece of memory that the worker gets: the program's buffer, or else a copy.
#[derive(Debug)]
pub struct Memory {
    piece: iovec,
    staging: Option<Box<Staging>>,
}

#[derive(Debug)]
struct Staging {
    bytes: Vec<u8>,
    /// Where the bytes go once they have come.
    destinations: Vec<iovec>,
}

impl Memory {
    /// For a buffer that the program has given to an operation as [`Parts`], or a part of one.
    #[inline]
    pub const fn in_place(piece: iovec) -> Self {
        Self { piece, staging: None }
    }

    #[inline]
    pub fn outgoing(parts: Parts<'_>, must_copy: bool) -> Result<Self> {
        let in_place = parts.single().filter(|_| !must_copy).map(Self::in_place);
        in_place.map_or_else(|| Self::gathered(parts), Ok)
    }

    #[inline]
    pub fn incoming(parts: Parts<'_>) -> Result<Self> {
        parts.single().map(Self::in_place).map_or_else(|| Self::to_scatter(parts), Ok)
    }

    #[cold]
    fn to_scatter(parts: Parts<'_>) -> Result<Self> {
        let bytes = u8::new_vec_zeroed(parts.len).map_err(|_| Errno(FI_ENOMEM))?;
        Ok(Self::staged(bytes, parts.list.to_vec()))
    }

    #[cold]
    fn gathered(parts: Parts<'_>) -> Result<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(parts.len).map_err(|_| Errno(FI_ENOMEM))?;
        parts.append_to(&mut bytes);
        Ok(Self::staged(bytes, Vec::new()))
    }

    #[cold]
    fn staged(bytes: Vec<u8>, destinations: Vec<iovec>) -> Self {
        let mut staging = Box::new(Staging { bytes, destinations });
        let piece = iovec { iov_base: staging.bytes.as_mut_ptr(), iov_len: staging.bytes.len() };
        Self { piece, staging: Some(staging) }
    }

    #[inline]
    pub const fn len(&self) -> usize {
        self.piece.iov_len
    }

    /// Where the program's memory starts.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        let first = self.staging.as_ref().and_then(|staging| staging.destinations.first());
        first.unwrap_or(&self.piece).iov_base
    }

    /// # Safety
    /// The request that gets this is taken before `self` is dropped.
    #[inline]
    pub unsafe fn source(&self) -> RawSlice {
        // SAFETY: the caller's promise, and that made for the parts.
        unsafe { RawSlice::new(self.piece.iov_base, self.piece.iov_len) }
    }

    /// # Safety
    /// As for [`source`](Self::source), and the memory is incoming.
    #[inline]
    pub unsafe fn sink(&self) -> RawSliceMut {
        // SAFETY: the caller's promise, and that made for the parts.
        unsafe { RawSliceMut::new(self.piece.iov_base, self.piece.iov_len) }
    }

    /// Hands the first `len` bytes of incoming memory to the program.
    #[inline]
    pub fn deliver(self, len: usize) {
        if let Some(staging) = self.staging {
            staging.scatter(len);
        }
    }
}

impl Staging {
    #[cold]
    fn scatter(&self, len: usize) {
        let mut rest = &self.bytes[..len];
        for destination in self.destinations.iter().filter(|it| it.iov_len > 0) {
            let part;
            (part, rest) = rest.split_at(rest.len().min(destination.iov_len));
            // SAFETY: the promise made for the parts, whose operation has not been reported yet.
            unsafe { destination.iov_base.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        }
    }
}
