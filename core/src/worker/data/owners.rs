//! The types that a request can take as its data.

#[cfg(feature = "alloc")]
use alloc::{boxed::Box, vec::Vec};
use core::ptr::NonNull;

use super::{Pack, RawSlice, RawSliceMut, Unpack};
use crate::memory::MAX_GATHER;
use crate::ops::Internal;
use crate::{Buffer, Error, ReadOnlyBuffer, Word};

/// What a non-blocking send or put takes, as it is, and hands back at its end.
///
/// | Data | Types |
/// |---|---|
/// | In one piece | [`Buffer`], [`ReadOnlyBuffer`], `&'static [u8]`, [`RawSlice`]; with the feature `alloc`, `Vec<u8>`, `Box<[u8]>` and `Arc<[u8]>`; with `bytes`, `Bytes` and `BytesMut` |
/// | A header and a payload | a pair of those, either of which can also be a short `[u8; N]` |
/// | A scatter list | an array of up to four [`Buffer`]s |
/// | The program's own | a `&'static mut` to a [`Pack`] |
///
/// It cannot be borrowed for less, since the request could be forgotten. Use a
/// [scope](crate::Worker::scope) for that.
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
pub trait Source: Returned + Owner<Outgoing> {}

/// What a non-blocking receive or get takes: the writable forms of a [`Source`], with
/// `&'static mut [u8]`, [`RawSliceMut`] and [`Unpack`] in the place of their counterparts. Its
/// length is the room that it offers, and does not change.
///
/// ```compile_fail,E0277
/// # use rclink::{Tag, Worker, transport::IfaceOps};
/// fn overwrite(worker: &mut Worker<impl IfaceOps>, constant: &'static [u8]) {
///     let _ = worker.start_receive(Tag(1), constant);
/// }
/// ```
pub trait Sink: Returned + Owner<Incoming> {}

/// What a [`Request`](crate::Request) hands back: a [`Source`], a [`Sink`], an atomic's old value,
/// or nothing.
pub trait Returned: 'static {}

impl<T: Owner<Outgoing>> Source for T {}
impl<T: Owner<Incoming>> Sink for T {}
impl<T: 'static> Returned for T {}

/// The role of data that is only read.
#[derive(Debug)]
pub enum Outgoing {}
/// The role of data that is written.
#[derive(Debug)]
pub enum Incoming {}
/// The role of the word that an atomic fetches.
#[derive(Debug)]
pub enum OldValue {}

/// A value that keeps a request's bytes alive. No other crate can name it.
///
/// # Safety
/// The memory that `start` gives lies outside the value, and is valid until the value is used in
/// any other way. It is writable, unless the role is [`Outgoing`].
pub unsafe trait Owner<Role>: Send + 'static {
    const IS_LENT: bool = false;
    const IS_DATATYPE: bool = false;
    const IS_ELASTIC: bool = false;

    /// The first byte, if the data is in one piece, and the length. Data that is not in one piece
    /// is reached through `read` and `write`.
    fn start(&mut self) -> (Option<NonNull<u8>>, usize);
    /// A bound on [`Source`] lets other crates call these methods, and the buffers may be read-only.
    fn buffers(&mut self, _: Internal) -> &mut [Buffer] {
        &mut []
    }
    fn read(&mut self, _offset: usize, _into: &mut [u8]) {}
    fn write(&mut self, _offset: usize, _bytes: &[u8]) -> Result<(), Error> {
        Ok(())
    }
    fn finish(&mut self) {}
    /// Memory for `len` bytes in place of that which `start` gave, if the data is elastic.
    fn make_room(&mut self, _len: usize) -> Option<NonNull<u8>> {
        None
    }
}

/// Bytes in one piece, which can be a header or a payload.
pub trait Piece: Send + 'static {
    fn bytes(&self) -> &[u8];
}

/// A piece that can be written.
pub trait PieceMut: Piece {
    fn bytes_mut(&mut self) -> &mut [u8];
}

/// Implements `Piece` and `Owner` for types whose bytes stay where they are when the value moves.
macro_rules! pieces {
    ($($(#[$cfg:meta])* [$($generics:tt)*] $type:ty $(as $writable:ident)?;)*) => {$(
        $(#[$cfg])*
        const _: () = {
            impl<$($generics)*> Piece for $type {
                #[inline]
                fn bytes(&self) -> &[u8] {
                    &self[..]
                }
            }

            // SAFETY: the bytes lie behind a pointer, and the value keeps them alive.
            unsafe impl<$($generics)*> Owner<Outgoing> for $type {
                #[inline]
                fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
                    (Some(NonNull::from(&self[..]).cast()), self.len())
                }
            }

            pieces!(@ $type $(as $writable)?);
        };
    )*};
    (@ $type:ty) => {};
    (@ $type:ty as writable) => {
        impl PieceMut for $type {
            #[inline]
            fn bytes_mut(&mut self) -> &mut [u8] {
                self
            }
        }

        // SAFETY: as for a source, and the value has the bytes to itself.
        unsafe impl Owner<Incoming> for $type {
            #[inline]
            fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
                let bytes = NonNull::from(&mut self[..]);
                (Some(bytes.cast()), bytes.len())
            }
        }
    };
}

pieces! {
    [] &'static [u8];
    [const N: usize] &'static [u8; N];
    [] RawSlice;
    [] &'static mut [u8] as writable;
    [] RawSliceMut as writable;
    #[cfg(feature = "alloc")] [] Vec<u8> as writable;
    #[cfg(feature = "alloc")] [] Box<[u8]> as writable;
    #[cfg(all(feature = "alloc", target_has_atomic = "ptr"))] [] alloc::sync::Arc<[u8]>;
    #[cfg(feature = "bytes")] [] bytes::Bytes;
    #[cfg(feature = "bytes")] [] bytes::BytesMut as writable;
}

/// Implements `Piece` and `PieceMut` alone.
macro_rules! writable_pieces {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> Piece for $type {
            fn bytes(&self) -> &[u8] {
                self
            }
        }

        impl<$($generics)*> PieceMut for $type {
            fn bytes_mut(&mut self) -> &mut [u8] {
                self
            }
        }
    )*};
}

writable_pieces! {
    [] Buffer;
    [const N: usize] [u8; N];
}

// SAFETY: a buffer owns writable bytes behind a pointer.
unsafe impl<Role> Owner<Role> for Buffer {
    #[inline]
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (Some(self.raw().cast()), self.len())
    }

    fn buffers(&mut self, _: Internal) -> &mut [Buffer] {
        core::slice::from_mut(self)
    }
}

impl Piece for ReadOnlyBuffer {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: its bytes lie behind a pointer, and data of this role is only read.
unsafe impl Owner<Outgoing> for ReadOnlyBuffer {
    #[inline]
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (Some(self.0.raw().cast()), self.len())
    }

    fn buffers(&mut self, _: Internal) -> &mut [Buffer] {
        core::slice::from_mut(&mut self.0)
    }
}

// SAFETY: as for one buffer. A list of several is written only while no device uses it.
unsafe impl<Role, const N: usize> Owner<Role> for [Buffer; N] {
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        const { assert!(N <= MAX_GATHER, "a scatter list has at most four buffers") };
        let start = self.first().filter(|_| N == 1).map(|buffer| buffer.raw().cast());
        (start, self.iter().fold(0, |len, buffer| len.saturating_add(buffer.len())))
    }

    fn buffers(&mut self, _: Internal) -> &mut [Buffer] {
        self
    }

    fn read(&mut self, offset: usize, into: &mut [u8]) {
        (&self.each_ref().map(Piece::bytes)[..]).pack(offset, into);
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        (&mut self.each_mut().map(PieceMut::bytes_mut)[..]).unpack(offset, bytes)
    }
}

// SAFETY: it gives no memory.
unsafe impl<H: Piece, P: Piece> Owner<Outgoing> for (H, P) {
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (None, self.0.bytes().len() + self.1.bytes().len())
    }

    fn read(&mut self, offset: usize, into: &mut [u8]) {
        (&[self.0.bytes(), self.1.bytes()][..]).pack(offset, into);
    }
}

// SAFETY: it gives no memory.
unsafe impl<H: PieceMut, P: PieceMut> Owner<Incoming> for (H, P) {
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        Owner::<Outgoing>::start(self)
    }

    fn read(&mut self, offset: usize, into: &mut [u8]) {
        Owner::<Outgoing>::read(self, offset, into);
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        (&mut [self.0.bytes_mut(), self.1.bytes_mut()][..]).unpack(offset, bytes)
    }
}

// SAFETY: it gives no memory.
unsafe impl<P: Pack + Send> Owner<Outgoing> for &'static mut P {
    const IS_DATATYPE: bool = true;

    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (None, P::start(self))
    }

    fn read(&mut self, offset: usize, into: &mut [u8]) {
        self.pack(offset, into);
    }

    fn finish(&mut self) {
        P::finish(self);
    }
}

// SAFETY: it gives no memory.
unsafe impl<U: Unpack + Send> Owner<Incoming> for &'static mut U {
    const IS_DATATYPE: bool = true;

    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (None, U::start(self))
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.unpack(offset, bytes)
    }

    fn finish(&mut self) {
        U::finish(self);
    }
}

// SAFETY: it gives no memory.
unsafe impl<W: Word> Owner<OldValue> for W {
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (None, size_of::<u64>())
    }

    fn write(&mut self, _offset: usize, bytes: &[u8]) -> Result<(), Error> {
        *self = W::truncate(bytes.try_into().map_or(0, u64::from_ne_bytes));
        Ok(())
    }
}

/// The data of a request that has none.
#[derive(Debug)]
pub enum Nothing {}

// SAFETY: it gives no memory.
unsafe impl Owner<Nothing> for () {
    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (None, 0)
    }
}
