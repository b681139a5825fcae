//! A connected stream socket, and what the kernel knows of its connection. No call waits.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, sockopt};

use crate::fork::Uninherited;

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

#[derive(Debug)]
pub struct Socket {
    descriptor: Uninherited,
    /// Otherwise it is a Unix socket, whose peer has each byte as soon as it is written.
    is_tcp: bool,
}

impl Socket {
    pub fn new(descriptor: OwnedFd) -> Self {
        let is_tcp = sockopt::set_tcp_nodelay(&descriptor, true).is_ok();
        Self { descriptor: Uninherited::new(descriptor), is_tcp }
    }

    /// Has the kernel take `bytes` of the peer's without this program reading any.
    ///
    /// `SO_RCVBUF` would turn autotuning off, and is capped at about 400 KiB. Since Linux 4.18, raising
    /// `SO_RCVLOWAT` grows the buffer to fit instead, and lowering it again leaves the buffer so.
    pub fn make_room(&self, bytes: usize) {
        for mark in [libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX), 1] {
            let (socket, len) = (self.as_fd().as_raw_fd(), size_of_val(&mark) as libc::socklen_t);
            let value = (&raw const mark).cast();
            // SAFETY: the option is one `int`. If it fails, the buffer keeps the system's size.
            unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len) };
        }
    }

    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        net::send(self, bytes, SEND_FLAGS)
    }

    /// Sends `bytes` and then `more`, in one system call.
    ///
    /// # Safety
    /// `more` is valid for reads.
    pub unsafe fn send_with(&self, bytes: &[u8], more: NonNull<[u8]>) -> Result<usize> {
        let mut parts = [NonNull::from(bytes), more]
            .map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
        // SAFETY: zeros are a valid `msghdr`, and the kernel only reads the parts. `more` may be a
        // region that others write, so no slice is made of it.
        let len = unsafe {
            let mut message = std::mem::zeroed::<libc::msghdr>();
            message.msg_iov = parts.as_mut_ptr();
            message.msg_iovlen = 2;
            libc::sendmsg(self.as_fd().as_raw_fd(), &message, SEND_FLAGS.bits().cast_signed())
        };
        let errno = |_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
        usize::try_from(len).map_err(errno)
    }

    pub fn receive(&self, into: &mut [u8]) -> Result<usize> {
        net::recv(self, into, RecvFlags::DONTWAIT).map(|(len, _)| len)
    }

    /// # Safety
    /// `into` is valid for writes, and no reference covers it.
    pub unsafe fn receive_raw(&self, into: NonNull<[u8]>) -> usize {
        // SAFETY: the caller's promise. The memory may be a region that other threads read, or be
        // uninitialised, so no slice is made of it.
        let len = unsafe {
            libc::recv(
                self.as_fd().as_raw_fd(),
                into.as_ptr().cast(),
                into.len(),
                libc::MSG_DONTWAIT,
            )
        };
        // The end of the connection shows again in the next ordinary read.
        usize::try_from(len).unwrap_or(0)
    }

    /// Ends the connection. Closing would not, while a child that is being spawned has a copy.
    pub fn shut_down(&self) {
        let _ = net::shutdown(self, Shutdown::Both);
    }

    /// How many of the bytes that were written the peer's kernel has not acknowledged.
    pub fn unacknowledged(&self) -> u64 {
        let mut bytes: libc::c_int = 0;
        if self.is_tcp {
            // SAFETY: on a socket this is SIOCOUTQ, which writes one `int`. It fails only for a
            // listening one.
            unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        }
        bytes.unsigned_abs().into()
    }

    /// For how long the peer's kernel has been silent, if TCP has asked it again and again in vain: by
    /// retransmitting, or by probing a closed window. One whose program does not read still answers.
    pub fn silence(&self) -> Option<Duration> {
        let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
        let mut len = size_of_val(&info) as libc::socklen_t;
        let (socket, place) = (self.as_fd().as_raw_fd(), info.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid `tcp_info`. If it
        // fails, the zeros say that nothing is unanswered.
        let info = unsafe {
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len);
            info.assume_init()
        };
        let silence = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
        // A kernel that is short of memory drops a segment but answers it, which leaves the count as it is.
        let is_unanswered = info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
        // Linux answers at most two probes a second, so one may be ignored while the next is on its way.
        ((info.tcpi_retransmits >= 2 && is_unanswered) || info.tcpi_probes >= 3)
            .then_some(Duration::from_millis(silence.into()))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.0.as_fd()
    }
}
