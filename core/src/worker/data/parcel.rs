//! Data of any type that a future holds while no request has it.

use core::mem::{replace, swap, take};
use core::ptr::NonNull;

use super::{Data, Incoming, Outgoing, Owner, Source};
use crate::Buffer;

/// Room for a message that is found only once the message's length is known. `rclink_host` has one,
/// which allocates a `Vec`.
///
/// The room need not be initialised. So it is never exposed to a peer, which could claim to have
/// filled it, and a receive that succeeds has written all of it.
///
/// # Safety
/// The memory that `make_room` gives lies outside the value. It is writable for `len` bytes until
/// the value is used in any other way.
pub unsafe trait Elastic: Send + 'static {
    /// Gives room for `len` bytes, unless that is too many. It is called in the middle of
    /// `progress`, so it must not panic.
    fn make_room(&mut self, len: usize) -> Option<NonNull<u8>>;
}

/// An [`Elastic`] as a request's data.
struct Stretching<E>(E);

// SAFETY: it gives no memory at first, and then what `Elastic` vouches for.
unsafe impl<E: Elastic> Owner<Incoming> for Stretching<E> {
    const IS_ELASTIC: bool = true;

    fn start(&mut self) -> (Option<NonNull<u8>>, usize) {
        (Some(NonNull::dangling()), 0)
    }

    fn make_room(&mut self, len: usize) -> Option<NonNull<u8>> {
        self.0.make_room(len)
    }
}

/// The data of a request, outside the request.
pub struct Parcel {
    data: Data,
    /// It is a datatype that has been started, and not finished.
    needs_finish: bool,
}

impl Parcel {
    pub const EMPTY: Self = Self { data: Data::NONE, needs_finish: false };

    fn new<T: Owner<Role>, Role>(owner: T) -> Self {
        let mut parcel = Self::EMPTY;
        parcel.data.set(owner);
        parcel.needs_finish = T::IS_DATATYPE;
        parcel
    }

    pub fn outgoing(source: impl Source) -> Self {
        Self::new::<_, Outgoing>(source)
    }

    pub fn buffer(room: Buffer) -> Self {
        Self::new::<_, Incoming>(room)
    }

    pub fn elastic(room: impl Elastic) -> Self {
        Self::new(Stretching(room))
    }

    /// Takes the data of a request that has ended, and leaves it an empty buffer to hand back.
    pub(in crate::worker) fn unload(data: &mut Data, needs_finish: bool) -> Self {
        let mut parcel = Self::buffer(Buffer::default());
        swap(&mut parcel.data, data);
        parcel.needs_finish = needs_finish;
        parcel
    }

    /// Moves the data into a new request, and returns whether that must finish it.
    pub(in crate::worker) fn load(&mut self, data: &mut Data) -> bool {
        *data = replace(&mut self.data, Data::NONE);
        take(&mut self.needs_finish)
    }

    pub const fn is_empty(&self) -> bool {
        self.data.methods.is_none()
    }

    /// Whether it has some room, or can make some.
    pub fn can_receive(&self) -> bool {
        self.data.len > 0 || self.data.methods.is_some_and(|methods| methods.make_room.is_some())
    }

    pub fn is_same_type(&self, other: &Self) -> bool {
        let type_id = |parcel: &Self| parcel.data.methods.map(|methods| methods.type_id);
        type_id(self) == type_id(other)
    }

    /// As [`Data::make_room`].
    pub fn make_room(&mut self, len: usize) -> bool {
        self.data.make_room(len)
    }

    /// Copies out the start of a message that has been received into it.
    pub fn read(&mut self, into: &mut [u8]) {
        self.data.read(0, into);
    }

    /// Stores the part of a message that begins at `offset`, as far as there is room.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        // Only a datatype can fail, and a future receives into none.
        let _ = self.data.write(offset, bytes);
    }

    /// Stores the message that has been received into `other`.
    pub fn copy_from(&mut self, other: &Self, len: usize) {
        self.write(0, other.data.received(len));
    }

    /// Gives the owner back, if it is a `T`.
    pub fn open<T: 'static>(mut self) -> Option<T> {
        self.finish();
        self.data.take()
    }

    fn finish(&mut self) {
        if take(&mut self.needs_finish) {
            self.data.finish();
        }
    }

    pub fn open_elastic<E: Elastic>(self) -> Option<E> {
        self.open().map(|Stretching(room)| room)
    }
}

/// Each start of a datatype gets one finish, also if no request ever had it.
impl Drop for Parcel {
    fn drop(&mut self) {
        self.finish();
    }
}
