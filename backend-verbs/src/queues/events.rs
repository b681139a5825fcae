//! The completion channel and the asynchronous events, behind one descriptor.
//!
//! Each event is acknowledged as it is read, because destroying its object would otherwise block.

use core::ptr;
use core::time::Duration;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rclink::device::QpSlot;
use rclink::{Descriptor, Fault, Instant, SetupError};
use rustix::event::epoll;

use super::AT_ONCE;
use crate::error::Errno;
use crate::owned::Owned;
use crate::port::Port;
use crate::sys::*;

/// How often a busy program pays for a system call to look for asynchronous events.
const CHECK_PERIOD: Duration = Duration::from_millis(1);

pub enum AsyncEvent {
    QpFailed(QpSlot, Fault),
    /// The QP is in its error state, and takes no more from the shared receive queue.
    LastReceiveTaken(QpSlot),
    /// Nothing that concerns one QP.
    Other,
}

pub struct Events {
    library: Functions,
    context: *mut ibv_context,
    epoll: OwnedFd,
    channel: Owned<ibv_comp_channel>,
    next_check: Instant,
    /// Whether the device, or a queue that all QPs share, has failed.
    pub failed: bool,
}

impl Events {
    /// # Safety
    /// The result is dropped before `port`.
    pub unsafe fn new(port: &Port) -> Result<Self, SetupError> {
        let (library, context) = (port.library, port.context.as_ptr());
        // SAFETY: the context is open, and outlives the channel.
        let channel = unsafe {
            Owned::new(
                || (library.ibv_create_comp_channel)(context),
                library.ibv_destroy_comp_channel,
            )
        }
        .map_err(|errno| errno.during("creating the completion channel"))?;
        // SAFETY: both objects are live, and keep their descriptors open.
        let sources = unsafe {
            [(*channel.as_ptr()).fd, (*context).async_fd].map(|fd| BorrowedFd::borrow_raw(fd))
        };
        let epoll =
            watch(sources).map_err(|errno| errno.during("creating the event descriptor"))?;
        Ok(Self { library, context, epoll, channel, next_check: AT_ONCE, failed: false })
    }

    pub const fn channel(&self) -> *mut ibv_comp_channel {
        self.channel.as_ptr()
    }

    pub fn descriptor(&self) -> Descriptor {
        Descriptor::new(self.epoll.as_raw_fd())
    }

    /// Whether it is time to look for asynchronous events.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let due = now >= self.next_check;
        if due {
            self.next_check = now + CHECK_PERIOD;
        }
        due
    }

    /// Discards the channel's events before a sleep. The next check is due at once, since an
    /// asynchronous event may be what ends that sleep.
    pub fn clear_channel(&mut self) {
        self.next_check = AT_ONCE;
        let (mut cq, mut cq_context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and so is a queue until its events are acknowledged.
        unsafe {
            while (self.library.ibv_get_cq_event)(self.channel(), &mut cq, &mut cq_context) == 0 {
                (self.library.ibv_ack_cq_events)(cq, 1);
            }
        }
        self.note_read_error();
    }

    pub fn next_async(&mut self) -> Option<AsyncEvent> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open.
        if unsafe { (self.library.ibv_get_async_event)(self.context, &mut event) } != 0 {
            self.note_read_error();
            return None;
        }
        // SAFETY: it is called only for events about a QP, which lives until the acknowledgement.
        let slot = || QpSlot::new(unsafe { (*event.element.qp).qp_context }.addr() as u16);
        let meaning = match event.event_type {
            IBV_EVENT_QP_FATAL => AsyncEvent::QpFailed(slot(), Fault::Device),
            IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                AsyncEvent::QpFailed(slot(), Fault::Protocol)
            }
            IBV_EVENT_QP_LAST_WQE_REACHED => AsyncEvent::LastReceiveTaken(slot()),
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => {
                self.failed = true;
                AsyncEvent::Other
            }
            // A port that goes down may come back before the QPs' retries run out.
            _ => AsyncEvent::Other,
        };
        // SAFETY: the event was just read, and is acknowledged once.
        unsafe { (self.library.ibv_ack_async_event)(&mut event) };
        Some(meaning)
    }

    /// Reads fail with `EIO` once the device has been removed.
    fn note_read_error(&mut self) {
        self.failed |= !matches!(Errno::last().0, libc::EAGAIN | libc::EINTR);
    }

    pub fn close(self) -> Result<(), Errno> {
        self.channel.destroy()
    }
}

/// Makes `sources` non-blocking, and gives a descriptor that is readable while either is.
fn watch(sources: [BorrowedFd<'_>; 2]) -> Result<OwnedFd, Errno> {
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for source in sources {
        rustix::io::ioctl_fionbio(source, true)?;
        epoll::add(&epoll, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    }
    Ok(epoll)
}
