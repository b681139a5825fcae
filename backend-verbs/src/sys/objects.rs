//! The objects of an open device.
//!
//! They can be dropped in any order. Each keeps the context open, and the library refuses to
//! destroy any other object that one still uses, so a wrong order only leaks.

use core::mem;
use core::ptr::{self, NonNull};
use std::os::fd::BorrowedFd;

use super::handle::{Destroy, Handle};
use super::*;
use crate::error::Errno;

pub struct Owned<T> {
    // The fields are in the order in which they must be dropped.
    handle: Handle<T>,
    context: Context,
}

pub type Channel = Owned<ibv_comp_channel>;

impl<T> Owned<T> {
    /// # Safety
    /// `create` returns null, or a new object of `context` that `destroy` takes.
    unsafe fn new(
        context: &Context,
        create: impl FnOnce() -> *mut T,
        destroy: Destroy<T>,
    ) -> Result<Self, Errno> {
        // SAFETY: the caller's promise, and the context stays open.
        Ok(Self { handle: unsafe { Handle::new(create, destroy) }?, context: context.clone() })
    }

    #[inline]
    pub const fn as_ptr(&self) -> *mut T {
        self.handle.as_ptr()
    }

    /// Ends the object, or hands it back. A device's removal has ended it already, though the
    /// library then refuses to free its own part.
    pub fn release(self, channel: &Channel) -> Result<(), (Self, Errno)> {
        let Self { handle, context } = self;
        match handle.try_destroy() {
            Ok(()) => {}
            Err((handle, Errno(libc::EIO))) if channel.is_removed() => mem::forget(handle),
            Err((handle, errno)) => return Err((Self { handle, context }, errno)),
        }
        Ok(())
    }

    /// Destroys it, or leaks it.
    pub fn destroy(self) -> Result<(), Errno> {
        self.handle.try_destroy().map_err(|(handle, errno)| {
            mem::forget(handle);
            errno
        })
    }
}

impl Context {
    pub fn allocate_pd(&self) -> Result<Owned<ibv_pd>, Errno> {
        let library = self.library();
        // SAFETY: the context is open.
        unsafe {
            Owned::new(self, || (library.ibv_alloc_pd)(self.as_ptr()), library.ibv_dealloc_pd)
        }
    }

    pub fn create_channel(&self) -> Result<Channel, Errno> {
        let Functions { ibv_create_comp_channel: create, ibv_destroy_comp_channel, .. } =
            *self.library();
        // SAFETY: the context is open.
        unsafe { Owned::new(self, || create(self.as_ptr()), ibv_destroy_comp_channel) }
    }
}

impl Channel {
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).fd) }
    }

    pub fn create_cq(&self, entries: i32) -> Result<Owned<ibv_cq>, Errno> {
        let (context, library) = (self.context.as_ptr(), self.context.library());
        let vector = self.context.completion_vector();
        // SAFETY: the context and the channel are live.
        unsafe {
            let create = || {
                (library.ibv_create_cq)(context, entries, ptr::null_mut(), self.as_ptr(), vector)
            };
            Owned::new(&self.context, create, library.ibv_destroy_cq)
        }
    }

    /// Takes and acknowledges every event, and gives the error that follows the last. The
    /// descriptor must not block.
    pub fn drain(&self) -> Errno {
        let library = self.context.library();
        let (mut cq, mut cq_context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and so is a queue until its events are acknowledged.
        unsafe {
            while (library.ibv_get_cq_event)(self.as_ptr(), &mut cq, &mut cq_context) == 0 {
                (library.ibv_ack_cq_events)(cq, 1);
            }
        }
        Errno::last()
    }

    /// Whether the kernel has destroyed every object made after this one. When a device is
    /// removed, calls fail with `EIO` at once, while it may still be writing; then its objects go,
    /// newest first.
    #[cold]
    pub fn is_removed(&self) -> bool {
        self.drain() == Errno(libc::EIO)
    }
}

/// A completion queue, with its provider's calls at hand.
pub struct Cq {
    pub object: Owned<ibv_cq>,
    poll: PollCq,
    notify: NotifyCq,
}

impl Cq {
    pub fn new(object: Owned<ibv_cq>) -> Result<Self, Errno> {
        let ibv_context_ops { poll_cq, req_notify_cq, .. } = object.context.provider();
        let (poll, notify) = poll_cq.zip(req_notify_cq).ok_or(Errno(libc::EOPNOTSUPP))?;
        Ok(Self { object, poll, notify })
    }

    /// How many of `entries` it filled, or a negative number.
    #[inline]
    pub fn poll(&self, entries: &mut [ibv_wc]) -> i32 {
        // SAFETY: the queue is live, and the cast can only lower the room.
        unsafe {
            (self.poll)(self.object.as_ptr(), entries.len() as u16 as i32, entries.as_mut_ptr())
        }
    }

    /// Asks for one event on the channel, at the next entry that is added.
    pub fn request_notification(&self) -> Result<(), Errno> {
        let solicited_only = 0;
        // SAFETY: the queue is live.
        Errno::check(unsafe { (self.notify)(self.object.as_ptr(), solicited_only) })
    }
}

impl Owned<ibv_pd> {
    /// Registers `memory`, which keys then address from `iova`.
    ///
    /// # Safety
    /// The device may use `memory` as `rights` allow, until the result is destroyed.
    pub unsafe fn register(
        &self,
        memory: NonNull<[u8]>,
        iova: u64,
        rights: u32,
    ) -> Result<Owned<ibv_mr>, Errno> {
        let Functions { ibv_reg_mr_iova2: register, ibv_dereg_mr, .. } = *self.context.library();
        let start = memory.as_ptr().cast();
        // SAFETY: the domain is live, and the caller vouches for the memory.
        unsafe {
            let create = || register(self.as_ptr(), start, memory.len(), iova, rights);
            Owned::new(&self.context, create, ibv_dereg_mr)
        }
    }

    /// A memory window of type 2.
    pub fn create_window(&self) -> Result<Owned<ibv_mw>, Errno> {
        let ibv_context_ops { alloc_mw, dealloc_mw, .. } = self.context.provider();
        let (create, destroy) = alloc_mw.zip(dealloc_mw).ok_or(Errno(libc::EOPNOTSUPP))?;
        // SAFETY: the domain is live.
        unsafe { Owned::new(&self.context, || create(self.as_ptr(), IBV_MW_TYPE_2), destroy) }
    }

    /// A shared receive queue whose buffers have one SGE each.
    pub fn create_srq(&self, depth: u32) -> Result<Owned<ibv_srq>, Errno> {
        let mut request = ibv_srq_init_attr::default();
        request.attr.max_wr = depth;
        request.attr.max_sge = 1;
        let Functions { ibv_create_srq: create, ibv_destroy_srq, .. } = *self.context.library();
        // SAFETY: the domain is live.
        unsafe {
            Owned::new(&self.context, || create(self.as_ptr(), &mut request), ibv_destroy_srq)
        }
    }
}

impl Owned<ibv_mr> {
    /// The local key and the remote one.
    pub fn keys(&self) -> (u32, u32) {
        // SAFETY: the region is live.
        unsafe { ((*self.as_ptr()).lkey, (*self.as_ptr()).rkey) }
    }
}

impl Owned<ibv_mw> {
    pub fn key(&self) -> u32 {
        // SAFETY: the window is live.
        unsafe { (*self.as_ptr()).rkey }
    }

    /// Records the key of a bind that has been posted. Providers name the window by it in the next.
    pub fn set_key(&mut self, rkey: u32) {
        // SAFETY: the window is live, and the manual leaves this field to the program.
        unsafe { (*self.as_ptr()).rkey = rkey };
    }
}

/// Where a QP finds its receive buffers.
#[derive(Clone, Copy)]
pub enum ReceiveSource<'a> {
    Shared(&'a Owned<ibv_srq>),
    Own { depth: u32 },
}

/// What all the QPs of a device are made on.
#[derive(Clone, Copy)]
pub struct QpParents<'a> {
    pub pd: &'a Owned<ibv_pd>,
    pub send_cq: &'a Cq,
    pub receive_cq: &'a Cq,
    pub receives: ReceiveSource<'a>,
}

impl QpParents<'_> {
    /// Gives a QP whose events carry `tag`, and what it was granted.
    pub fn create_qp(
        self,
        cap: ibv_qp_cap,
        tag: usize,
    ) -> Result<(Owned<ibv_qp>, ibv_qp_cap), Errno> {
        let mut request = ibv_qp_init_attr {
            qp_context: ptr::without_provenance_mut(tag),
            send_cq: self.send_cq.object.as_ptr(),
            recv_cq: self.receive_cq.object.as_ptr(),
            srq: match self.receives {
                ReceiveSource::Shared(srq) => srq.as_ptr(),
                ReceiveSource::Own { .. } => ptr::null_mut(),
            },
            cap,
            qp_type: IBV_QPT_RC,
            sq_sig_all: 0,
        };
        let (context, pd) = (&self.pd.context, self.pd.as_ptr());
        let Functions { ibv_create_qp: create, ibv_destroy_qp, .. } = *context.library();
        // SAFETY: the domain and the queues are live.
        let qp = unsafe { Owned::new(context, || create(pd, &mut request), ibv_destroy_qp) }?;
        Ok((qp, request.cap))
    }
}

impl Owned<ibv_qp> {
    pub fn number(&self) -> u32 {
        // SAFETY: the QP is live.
        unsafe { (*self.as_ptr()).qp_num }
    }

    /// Moves it to `attributes.qp_state`, with the other attributes that `mask` names.
    pub fn modify(&self, mut attributes: ibv_qp_attr, mask: u32) -> Result<(), Errno> {
        if self.handle.is_inherited() {
            return Err(Errno(libc::EPERM));
        }
        let (modify, mask) = (self.context.library().ibv_modify_qp, mask | IBV_QP_STATE);
        // SAFETY: the QP is live.
        Errno::check(unsafe { modify(self.as_ptr(), &mut attributes, mask.cast_signed()) })
    }

    /// Moves it to a state that takes no attributes: reset or error.
    pub fn enter(&self, qp_state: ibv_qp_state) -> Result<(), Errno> {
        self.modify(ibv_qp_attr { qp_state, ..Default::default() }, 0)
    }
}
