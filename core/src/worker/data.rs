//! The local data of a request.

use core::any::TypeId;
use core::ptr::NonNull;

use super::datatype::overlaps;
use super::{Pack, Unpack};
use crate::memory::{Buffers, MAX_GATHER, copy_message};
use crate::proto::Datatype;
use crate::{Buffer, Error};

/// The program's own datatype.
#[derive(Clone, Copy, Debug)]
pub enum Custom {
    Pack(NonNull<dyn Pack>),
    Unpack(NonNull<dyn Unpack>),
}

/// Buffers, or a datatype, or neither.
///
/// The buffers may stand for a slice that a blocking call has lent, which can be read-only, and a
/// device or a peer may be using parts of them. So they are never made into slices, and only a
/// receive or a get writes to them.
#[derive(Debug, Default)]
pub struct Data {
    buffers: heapless::Vec<Buffer, MAX_GATHER>,
    /// The bytes that it has, or has room for.
    len: usize,
    custom: Option<Custom>,
    /// The type behind `custom`, if that is to be handed back.
    custom_type: Option<TypeId>,
    needs_finish: bool,
    /// It is borrowed, so leaking it would not make it safe.
    is_lent: bool,
    /// The old value of an atomic.
    pub(super) word: u64,
}

// SAFETY: a datatype that is given is `Send`. One that is lent is gone again before the call that
// borrows the worker returns.
unsafe impl Send for Data {}

impl Data {
    #[inline(always)]
    pub(super) const fn len(&self) -> usize {
        self.len
    }

    pub(super) const fn is_lent(&self) -> bool {
        self.is_lent
    }

    #[inline]
    pub(super) fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The buffer, if the data is in one piece.
    #[inline(always)]
    pub(super) fn contiguous(&mut self) -> Option<&mut Buffer> {
        if let [buffer] = &mut *self.buffers { Some(buffer) } else { None }
    }

    #[inline]
    pub(super) fn datatype(&self) -> Datatype {
        match self.buffers.len() {
            0 => Datatype::Packed,
            1 => Datatype::Contiguous,
            count => Datatype::Scatter(count as u8),
        }
    }

    /// Makes `buffer` the data of a new request.
    #[inline(always)]
    pub(super) fn set(&mut self, buffer: Buffer) {
        self.len = buffer.len();
        // SAFETY: a new request's list is empty, and if it were not this would only leak. Saying
        // so lets the push go without a check.
        unsafe { self.buffers.set_len(0) };
        let _ = self.buffers.push(buffer);
    }

    /// Makes up to [`MAX_GATHER`] buffers the data of a new request.
    pub(super) fn set_list(&mut self, buffers: impl Iterator<Item = Buffer>) {
        self.buffers = buffers.take(MAX_GATHER).collect();
        self.len = self.buffers.iter().fold(0, |len, buffer| len.saturating_add(buffer.len()));
    }

    /// Takes the last buffer, if there are `count`.
    #[inline(always)]
    pub(super) fn pop_one_of(&mut self, count: usize) -> Option<Buffer> {
        if self.buffers.len() == count { self.buffers.pop() } else { None }
    }

    /// # Safety
    /// Until [`clear`](Self::clear), `bytes` can be read, and written if this is to be.
    #[inline]
    pub(super) unsafe fn lend(&mut self, bytes: NonNull<[u8]>) {
        self.is_lent = true;
        // SAFETY: the buffer never leaves here, and is used only as the caller allows.
        self.set(unsafe { Buffer::from_raw(bytes, crate::memory::Lease::STATIC) });
    }

    /// # Safety
    /// Until [`clear`](Self::clear), `custom` is valid and nothing else uses it. If it has a
    /// `type_id`, it came from a `&'static mut` to that type, which is `Send`.
    pub(super) unsafe fn start_custom(&mut self, custom: Custom, type_id: Option<TypeId>) {
        // SAFETY: the caller's promise.
        self.len = unsafe {
            match custom {
                Custom::Pack(mut source) => source.as_mut().start(),
                Custom::Unpack(mut sink) => sink.as_mut().start(),
            }
        };
        (self.custom, self.custom_type, self.needs_finish) = (Some(custom), type_id, true);
    }

    /// Makes `source` the data of a new request, to be handed back.
    pub(super) fn set_source<P: Pack + Send>(&mut self, source: &'static mut P) {
        let custom = Custom::Pack(NonNull::from(source as &mut dyn Pack));
        // SAFETY: the reference is exclusive and lasts for ever, and `P` is `Send`.
        unsafe { self.start_custom(custom, Some(TypeId::of::<P>())) };
    }

    /// Makes `sink` the data of a new request, to be handed back.
    pub(super) fn set_sink<U: Unpack + Send>(&mut self, sink: &'static mut U) {
        let custom = Custom::Unpack(NonNull::from(sink as &mut dyn Unpack));
        // SAFETY: as for a source.
        unsafe { self.start_custom(custom, Some(TypeId::of::<U>())) };
    }

    /// Hands a source or a sink back, if it is a `T`.
    pub(super) fn take_custom<T>(&mut self) -> Option<&'static mut T> {
        self.finish();
        self.custom_type.take_if(|stored| *stored == TypeId::of::<T>())?;
        let mut custom = match self.custom.take()? {
            Custom::Pack(source) => source.cast(),
            Custom::Unpack(sink) => sink.cast(),
        };
        // SAFETY: a pointer stored with this type's id came from a `&'static mut T`.
        Some(unsafe { custom.as_mut() })
    }

    #[inline(always)]
    pub(super) const fn needs_finish(&self) -> bool {
        self.needs_finish
    }

    /// Tells a datatype, once, that it is no longer needed.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        if self.needs_finish {
            self.finish_custom();
        }
    }

    #[cold]
    fn finish_custom(&mut self) {
        self.needs_finish = false;
        let custom = self.custom;
        // A lent one is out of reach meanwhile, in case it unwinds.
        self.custom = custom.filter(|_| self.custom_type.is_some());
        // SAFETY: the promise made to `start_custom`.
        unsafe {
            match custom {
                Some(Custom::Pack(mut source)) => source.as_mut().finish(),
                Some(Custom::Unpack(mut sink)) => sink.as_mut().finish(),
                None => {}
            }
        }
        self.custom = custom;
    }

    /// Drops everything.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        if !self.buffers.is_empty() {
            self.buffers.clear();
        }
        (self.len, self.is_lent) = (0, false);
        self.finish();
        self.custom = None;
    }

    /// Gives up buffers that a device may still touch. Empty ones are handed back instead.
    pub(super) fn leak(&mut self) {
        self.buffers.iter_mut().for_each(|buffer| core::mem::forget(core::mem::take(buffer)));
    }

    /// Fills `into` with the bytes from `offset`.
    #[inline]
    pub(super) fn read(&mut self, offset: usize, into: &mut [u8]) {
        if let Some(Custom::Pack(mut source)) = self.custom {
            // SAFETY: the promise made to `start_custom`.
            return unsafe { source.as_mut() }.pack(offset, into);
        }
        for (buffer, start, at, len) in self.parts(offset, into.len()) {
            // SAFETY: the part lies within both, and the buffer's bytes are not the transport's.
            unsafe {
                let from = buffer.raw().cast::<u8>().add(start).as_ptr();
                into.as_mut_ptr().add(at).copy_from_nonoverlapping(from, len);
            }
        }
    }

    /// Stores `bytes` at the start, if the data is one buffer with room for them all.
    #[inline(always)]
    pub(super) fn fill(&mut self, bytes: &[u8]) -> bool {
        let room = self.contiguous().map(|buffer| buffer.raw());
        let Some(room) = room.filter(|room| bytes.len() <= room.len()) else { return false };
        // SAFETY: they fit, and no reference covers the buffer.
        unsafe { copy_message(bytes, room.cast().as_ptr()) };
        true
    }

    /// Stores as much of `bytes` at `offset` as there is room for.
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let bytes = bytes.get(..self.len.saturating_sub(offset)).unwrap_or(bytes);
        if let (Some(Custom::Unpack(mut sink)), [_, ..]) = (self.custom, bytes) {
            // One that fails or unwinds is left with no room, and so is not called again.
            let room = core::mem::take(&mut self.len);
            // SAFETY: the promise made to `start_custom`.
            return unsafe { sink.as_mut() }.unpack(offset, bytes).map(|()| self.len = room);
        }
        for (buffer, start, at, len) in self.parts(offset, bytes.len()) {
            // SAFETY: the part lies within both, and no reference covers the buffer.
            unsafe {
                let to = buffer.raw().cast::<u8>().add(start).as_ptr();
                to.copy_from_nonoverlapping(bytes.as_ptr().add(at), len);
            }
        }
        Ok(())
    }

    /// Up to `count` buffers that alias the next `len` bytes from `offset`, and their total length.
    ///
    /// # Safety
    /// They go only to the iface, and the data is kept until that has finished with them.
    pub(super) unsafe fn views(&self, offset: usize, len: usize, count: usize) -> (Buffers, usize) {
        let (mut views, mut total) = (Buffers::new(), 0);
        for (buffer, start, _, len) in self.parts(offset, len).take(count) {
            // SAFETY: the part is in bounds, and the caller sees to the rest.
            if views.push(unsafe { buffer.view(start, len) }).is_ok() {
                total += len;
            }
        }
        (views, total)
    }

    #[inline]
    fn parts(
        &self,
        offset: usize,
        len: usize,
    ) -> impl Iterator<Item = (&Buffer, usize, usize, usize)> {
        overlaps(self.buffers.iter().map(|buffer| (buffer, buffer.raw().len())), offset, len)
    }
}

impl Drop for Data {
    fn drop(&mut self) {
        self.finish();
    }
}
