//! The local data of a request: where its bytes are, and the value that keeps them alive.

mod datatype;
mod owners;
mod parcel;
mod raw;

use core::any::TypeId;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

pub use datatype::{Pack, Unpack};
pub use owners::{Incoming, Nothing, OldValue, Outgoing, Owner, Returned, Sink, Source};
pub use parcel::{Elastic, Parcel};
pub use raw::{Lent, RawSlice, RawSliceMut};

use crate::collections::Slot;
use crate::features::HAS_DATATYPES;
use crate::memory::{Buffers, Lease, MAX_GATHER, copy_long, copy_message};
use crate::ops::Internal;
use crate::proto::Datatype;
use crate::{Buffer, Error};

/// Room for the largest owner, which is a scatter list.
type Room = MaybeUninit<[u64; size_of::<[Buffer; MAX_SCATTER]>().div_ceil(8)]>;

const MAX_SCATTER: usize = if HAS_DATATYPES { MAX_GATHER } else { 2 };

type MakeRoom = unsafe fn(*mut Room, usize) -> Option<NonNull<u8>>;

/// The methods of an [`Owner`] whose type has been erased. Each takes a pointer to one.
struct Methods {
    type_id: TypeId,
    is_lent: bool,
    is_datatype: bool,
    buffers: unsafe fn(*mut Room) -> *mut [Buffer],
    read: unsafe fn(*mut Room, usize, &mut [u8]),
    write: unsafe fn(*mut Room, usize, &[u8]) -> Result<(), Error>,
    finish: unsafe fn(*mut Room),
    drop: unsafe fn(*mut Room),
    /// Only [`Elastic`] data has it.
    make_room: Option<MakeRoom>,
}

impl Methods {
    const fn of<T: Owner<Role>, Role>() -> Self {
        let is_plain = !T::IS_DATATYPE && size_of::<T>() <= size_of::<Room>();
        assert!(HAS_DATATYPES || is_plain, "this data needs rclink's feature `datatypes`");
        assert!(size_of::<T>() <= size_of::<Room>(), "this data is too large to be held inline");
        assert!(align_of::<T>() <= align_of::<Room>());
        // SAFETY: each is called only with a pointer to a `T` that nothing else is using.
        unsafe {
            Self {
                type_id: TypeId::of::<T>(),
                is_lent: T::IS_LENT,
                is_datatype: T::IS_DATATYPE,
                buffers: |owner| (*owner.cast::<T>()).buffers(Internal),
                read: |owner, offset, into| (*owner.cast::<T>()).read(offset, into),
                write: |owner, offset, bytes| (*owner.cast::<T>()).write(offset, bytes),
                finish: |owner| (*owner.cast::<T>()).finish(),
                drop: |owner| owner.cast::<T>().drop_in_place(),
                make_room: match T::IS_ELASTIC {
                    true => Some(|owner, len| (*owner.cast::<T>()).make_room(len)),
                    false => None,
                },
            }
        }
    }
}

/// The bytes that a request sends, or the room that it receives into.
///
/// A device or a peer may be using parts of them, and they may be read-only. So they are reached
/// through raw pointers, and only a receive or a get writes to them.
pub struct Data {
    /// Those of the value in `owner`, while there is one.
    methods: Option<&'static Methods>,
    /// The first byte, if the data is in one piece.
    start: Option<NonNull<u8>>,
    len: usize,
    /// Its datatype has failed or unwound, and is not called again.
    is_broken: bool,
    owner: Room,
}

// SAFETY: an `Owner` is `Send`, and `start` points into what it keeps alive.
unsafe impl Send for Data {}

impl Data {
    pub const NONE: Self =
        Self { methods: None, start: None, len: 0, is_broken: false, owner: Room::uninit() };

    /// Writes [`NONE`](Self::NONE), but for its room.
    ///
    /// # Safety
    /// `this` is valid for writes.
    #[inline(always)]
    pub const unsafe fn init(this: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe {
            (&raw mut (*this).methods).write(None);
            (&raw mut (*this).start).write(None);
            (&raw mut (*this).len).write(0);
            (&raw mut (*this).is_broken).write(false);
        }
    }

    /// The bytes that `owner` would send, if they are in one piece.
    #[inline(always)]
    pub fn piece_of<T: Source>(owner: &mut T) -> Option<&[u8]> {
        let (start, len) = if T::IS_DATATYPE { return None } else { owner.start() };
        // SAFETY: the owner keeps the bytes alive, and is borrowed for as long.
        Some(unsafe { NonNull::slice_from_raw_parts(start?, len).as_ref() })
    }

    /// Takes `owner`, in place of no data. A datatype is started.
    #[inline(always)]
    pub fn set<T: Owner<Role>, Role>(&mut self, owner: T) {
        let methods = &const { Methods::of::<T, Role>() };
        // SAFETY: `Methods::of` has checked that a `T` fits.
        let owner = unsafe { &mut *self.owner.as_mut_ptr().cast::<MaybeUninit<T>>() }.write(owner);
        let (start, len) = owner.start();
        self.start = start;
        self.len = len;
        self.methods = Some(methods);
    }

    /// Whether [`take`](Self::take) would give a `T`.
    #[inline]
    pub fn is<T: 'static>(&self) -> bool {
        self.methods.is_some_and(|methods| methods.type_id == TypeId::of::<T>())
    }

    /// Hands the owner back, if it is a `T`.
    #[inline]
    pub fn take<T: 'static>(&mut self) -> Option<T> {
        self.is::<T>().then(|| {
            self.forget();
            // SAFETY: the room held a `T`, which is not used again.
            unsafe { self.owner.as_ptr().cast::<T>().read() }
        })
    }

    /// Leaks the owner, if there is one.
    #[inline]
    pub const fn forget(&mut self) {
        self.methods = None;
        self.start = None;
    }

    /// Drops the owner, if there is one.
    #[inline]
    pub fn clear(&mut self) {
        if let Some(methods) = self.methods {
            self.forget();
            // SAFETY: the room held the methods' type, which is not used again.
            unsafe { (methods.drop)(&raw mut self.owner) };
        }
    }

    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether the data is borrowed, so that its request cannot outlast the call that lent it.
    #[inline]
    pub fn is_lent(&self) -> bool {
        self.methods.is_some_and(|methods| methods.is_lent)
    }

    /// Whether a peer may be given the key to write to it.
    #[inline]
    pub fn may_be_exposed(&self) -> bool {
        self.methods.is_none_or(|methods| !methods.is_lent && methods.make_room.is_none())
    }

    /// Has elastic data become `len` bytes long. Returns whether the data has room for that many.
    pub fn make_room(&mut self, len: usize) -> bool {
        let Some(make_room) = self.methods.and_then(|methods| methods.make_room) else {
            return len <= self.len;
        };
        // SAFETY: the room holds the methods' type.
        let start = unsafe { make_room(&raw mut self.owner, len) };
        self.start = start.or(Some(NonNull::dangling()));
        self.len = start.map_or(0, |_| len);
        start.is_some()
    }

    /// The message of `len` bytes that a receive has put in it, if it is in one piece.
    pub fn received(&self, len: usize) -> &[u8] {
        // SAFETY: the receive has ended, so it has written these bytes and nothing else will.
        self.start.map_or(&[], |start| unsafe {
            NonNull::slice_from_raw_parts(start, len.min(self.len)).as_ref()
        })
    }

    /// Whether the program's own code packs or unpacks it.
    #[inline]
    pub fn is_datatype(&self) -> bool {
        HAS_DATATYPES && self.methods.is_some_and(|methods| methods.is_datatype)
    }

    /// Whether a message of `len` bytes that is written to it can be read back.
    #[inline]
    pub fn can_return(&self, len: usize) -> bool {
        len <= self.len && !self.is_datatype()
    }

    #[inline]
    pub fn datatype(&mut self) -> Datatype {
        match (self.start, self.buffers().len()) {
            (Some(_), _) => Datatype::Contiguous,
            (None, 0) => Datatype::Packed,
            (None, count) => Datatype::Scatter(count as u8),
        }
    }

    /// The memory, if it is in one piece.
    #[inline]
    pub fn contiguous(&self) -> Option<NonNull<[u8]>> {
        self.start.map(|start| NonNull::slice_from_raw_parts(start, self.len))
    }

    /// The bytes of data that is only sent, if they are in one piece.
    #[inline]
    pub fn outgoing(&self) -> Option<&[u8]> {
        // SAFETY: the owner keeps the bytes alive, and nothing writes to data that is sent.
        self.contiguous().map(|bytes| unsafe { bytes.as_ref() })
    }

    /// The [`Buffer`]s that it consists of, which may be registered.
    #[inline]
    pub fn buffers(&mut self) -> &mut [Buffer] {
        // SAFETY: the room holds the methods' type, and the list is part of that.
        self.methods
            .map_or(&mut [], |methods| unsafe { &mut *(methods.buffers)(&raw mut self.owner) })
    }

    /// Tells a datatype that it is no longer needed.
    pub fn finish(&mut self) {
        if let Some(methods) = self.methods {
            // SAFETY: the room holds the methods' type.
            unsafe { (methods.finish)(&raw mut self.owner) };
        }
    }

    /// Fills `into` with the bytes from `offset`.
    #[inline]
    pub fn read(&mut self, offset: usize, into: &mut [u8]) {
        let len = into.len().min(self.len.saturating_sub(offset));
        match (self.start, self.methods) {
            // SAFETY: the range is within the data, and `into` is not part of that.
            (Some(start), _) if len > 0 => unsafe {
                copy_long(start.add(offset).as_ptr(), into.as_mut_ptr(), len);
            },
            // SAFETY: the room holds the methods' type.
            (None, Some(methods)) => unsafe { (methods.read)(&raw mut self.owner, offset, into) },
            _ => {}
        }
    }

    /// Whether it is one piece of at least `len` bytes.
    #[inline(always)]
    pub const fn has_room_for(&self, len: usize) -> bool {
        self.start.is_some() && len <= self.len
    }

    /// Stores `bytes` at the start of a receive's room, if it [has room](Self::has_room_for).
    #[inline(always)]
    pub fn fill(&mut self, bytes: &[u8]) {
        if let Some(start) = self.start.filter(|_| bytes.len() <= self.len) {
            // SAFETY: they fit, the room of a receive is writable, and no reference covers it.
            unsafe { copy_message(bytes, start.as_ptr()) };
        }
    }

    /// Stores as much of `bytes` at `offset` as there is room for.
    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let bytes = bytes.get(..self.len.saturating_sub(offset)).unwrap_or(bytes);
        match (self.start, self.methods) {
            _ if bytes.is_empty() || self.is_broken => {}
            // SAFETY: as in `fill`.
            (Some(start), _) => unsafe { copy_message(bytes, start.add(offset).as_ptr()) },
            (None, Some(methods)) => {
                self.is_broken = true;
                // SAFETY: the room holds the methods' type.
                unsafe { (methods.write)(&raw mut self.owner, offset, bytes) }?;
                self.is_broken = false;
            }
            (None, None) => {}
        }
        Ok(())
    }

    /// Up to `count` buffers that alias the next `len` bytes from `offset`, and their total length.
    /// They rely on `registration` if there is one, and otherwise on the owner's own.
    ///
    /// # Safety
    /// They go only to the iface, and the data is kept until that has finished with them.
    pub unsafe fn views(
        &mut self,
        offset: usize,
        len: usize,
        count: usize,
        registration: Option<Slot>,
    ) -> (Buffers, usize) {
        // SAFETY: the caller sees to it that the memory outlives this and its views.
        let whole =
            self.contiguous().map(|bytes| unsafe { Buffer::from_raw(bytes, Lease::STATIC) });
        let mut whole = whole.filter(|_| registration.is_some());
        whole.iter_mut().for_each(|whole| whole.registrations[0] = registration);
        let buffers = if whole.is_some() { whole.as_slice() } else { self.buffers() };
        let pieces = buffers.iter().map(|buffer| (buffer, buffer.raw().len()));
        let (mut views, mut total) = (Buffers::new(), 0);
        for (buffer, start, _, len) in datatype::overlaps(pieces, offset, len).take(count) {
            // SAFETY: the part is in bounds, and the caller sees to the rest.
            if views.push(unsafe { buffer.part(start, len, buffer.lease.clone()) }).is_ok() {
                total += len;
            }
        }
        (views, total)
    }
}

impl Drop for Data {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}
