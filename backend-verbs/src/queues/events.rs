//! The completion channel and the asynchronous events, behind one descriptor.

use core::time::Duration;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rclink::device::QpSlot;
use rclink::{Descriptor, Fault, Instant, SetupError};
use rustix::event::epoll;

use super::AT_ONCE;
use crate::error::Errno;
use crate::sys::*;

/// How often a busy program pays for a system call to look for asynchronous events.
const CHECK_PERIOD: Duration = Duration::from_millis(1);

pub enum Event {
    QpFailed(QpSlot, Fault),
    /// The QP is in its error state, and takes no more from the shared receive queue.
    LastReceiveTaken(QpSlot),
    /// Nothing that concerns one QP.
    Other,
}

pub struct Events {
    context: Context,
    epoll: OwnedFd,
    pub channel: Channel,
    next_check: Instant,
    /// Whether the device, or a queue that all QPs share, has failed.
    pub failed: bool,
}

impl Events {
    pub fn new(context: &Context) -> Result<Self, SetupError> {
        let channel = context.create_channel();
        let channel = channel.map_err(|errno| errno.during("creating the completion channel"))?;
        let epoll = watch([channel.descriptor(), context.async_descriptor()])
            .map_err(|errno| errno.during("creating the event descriptor"))?;
        let context = context.clone();
        Ok(Self { context, epoll, channel, next_check: AT_ONCE, failed: false })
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
        self.note_read_error(self.channel.drain());
    }

    pub fn next_async(&mut self) -> Option<Event> {
        let event = self.context.take_async_event();
        let AsyncEvent { kind, qp_tag } =
            event.map_err(|errno| self.note_read_error(errno)).ok()?;
        if let Some(slot) = qp_tag.map(|tag| QpSlot::new(tag as u16)) {
            return Some(match kind {
                IBV_EVENT_QP_LAST_WQE_REACHED => Event::LastReceiveTaken(slot),
                IBV_EVENT_QP_FATAL => Event::QpFailed(slot, Fault::Device),
                _ => Event::QpFailed(slot, Fault::Protocol),
            });
        }
        // A port that goes down, or loses its address, may be back before the retries run out.
        self.failed |=
            matches!(kind, IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR);
        Some(Event::Other)
    }

    /// Reads fail with `EIO` once the device has been removed.
    fn note_read_error(&mut self, errno: Errno) {
        self.failed |= !matches!(errno.0, libc::EAGAIN | libc::EINTR);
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
