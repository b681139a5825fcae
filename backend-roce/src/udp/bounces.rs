//! The packets that the network has sent back, from the socket's error queue.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem};

use rustix::io::Errno;

use crate::{Bounce, BounceCause};

/// The most that are kept. A packet whose bounce is dropped is sent again, and bounces again.
const CAPACITY: usize = 256;
/// Less than the kernel charges to the receive buffer for any datagram.
const LEAST_CHARGE: usize = 256;

pub struct Bounces {
    found: VecDeque<Bounce>,
    /// A call on the socket has failed, which is how the kernel says that its error queue has news.
    has_news: bool,
    /// The most datagrams that can have come before those found, and are still to be received.
    ahead: usize,
    /// The most datagrams that the socket holds.
    socket_capacity: usize,
}

impl Bounces {
    /// Has the kernel queue the errors of `socket`, which it otherwise does only for a connected one.
    pub fn new(socket: &UdpSocket, receive_buffer: usize) -> Result<Self, Errno> {
        let on: libc::c_int = 1;
        let (value, len) = ((&raw const on).cast(), size_of_val(&on) as _);
        // SAFETY: the option is an `int`, of which these are the address and the size.
        let status = unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_IP, libc::IP_RECVERR, value, len)
        };
        if status != 0 {
            return Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO));
        }
        let (found, socket_capacity) =
            (VecDeque::with_capacity(CAPACITY), receive_buffer / LEAST_CHARGE);
        Ok(Self { found, has_news: false, ahead: 0, socket_capacity })
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty() && !self.has_news
    }

    pub const fn note_failure(&mut self) {
        self.has_news = true;
    }

    /// Adds a packet that this host has no route for.
    pub fn note_unroutable(&mut self, peer: Ipv4Addr, packet: &[u8]) {
        if self.found.len() < CAPACITY {
            self.found.extend(Bounce::of(peer, packet, BounceCause::NoRoute));
        }
    }

    /// A datagram has been received, or the socket has been found empty.
    #[inline]
    pub const fn note_received(&mut self, has_datagram: bool) {
        self.ahead = if has_datagram { self.ahead.saturating_sub(1) } else { 0 };
    }

    /// Reads the error queue if that is due, and returns whether it did.
    #[inline]
    pub fn collect(&mut self, socket: &UdpSocket) -> bool {
        let is_due = self.has_news && self.found.is_empty();
        if is_due {
            self.ahead = self.socket_capacity;
            self.has_news = (0..CAPACITY).all(|_| self.read_error(socket));
        }
        is_due
    }

    /// The next bounce, once all that came before it has been received.
    #[inline]
    pub fn take(&mut self) -> Option<Bounce> {
        if self.ahead == 0 { self.found.pop_front() } else { None }
    }

    /// Returns `false` if the queue is empty.
    #[cold]
    fn read_error(&mut self, socket: &UdpSocket) -> bool {
        let (mut packet, mut control) = ([0_u8; 12], [0_u64; 16]);
        let mut vector =
            libc::iovec { iov_base: packet.as_mut_ptr().cast(), iov_len: packet.len() };
        // SAFETY: all zeros is a valid value of these C structures.
        let (mut peer, mut header): (libc::sockaddr_in, libc::msghdr) = unsafe { mem::zeroed() };
        header.msg_name = (&raw mut peer).cast();
        header.msg_namelen = size_of_val(&peer) as _;
        header.msg_iov = &raw mut vector;
        header.msg_iovlen = 1;
        header.msg_control = control.as_mut_ptr().cast();
        header.msg_controllen = size_of_val(&control) as _;
        let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
        // SAFETY: the header describes buffers of ours, which outlive the call.
        let len = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, flags) };
        let Ok(len) = usize::try_from(len) else { return false };
        // SAFETY: the kernel has filled in the control messages, and one of this level and type
        // starts with this structure.
        let error = unsafe {
            // The type of service comes first.
            let mut message = libc::CMSG_FIRSTHDR(&header);
            let is_other = |it: &libc::cmsghdr| {
                it.cmsg_level != libc::SOL_IP || it.cmsg_type != libc::IP_RECVERR
            };
            while message.as_ref().is_some_and(is_other) {
                message = libc::CMSG_NXTHDR(&header, message);
            }
            let data = || libc::CMSG_DATA(message).cast::<libc::sock_extended_err>();
            (!message.is_null()).then(|| data().read_unaligned().ee_errno)
        };
        let is_closed = error == Some(libc::ECONNREFUSED as u32);
        let cause = if is_closed { BounceCause::PortClosed } else { BounceCause::NoRoute };
        let peer = Ipv4Addr::from_bits(u32::from_be(peer.sin_addr.s_addr));
        self.found.extend(packet.get(..len).and_then(|packet| Bounce::of(peer, packet, cause)));
        true
    }
}
