//! Datagrams that cross into or out of the kernel in one system call.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::{io, mem, ptr, slice};

use rclink::Mtu;

use super::bounces::Bounces;
use crate::wire::{IP_OVERHEAD, PORT};

const CAPACITY: usize = 32;
const CACHE_LINE: usize = 64;

/// The one control message that comes with a datagram. Its data follows a header whose size is a
/// multiple of its alignment, which is where `CMSG_DATA` points.
#[repr(C)]
struct TypeOfService {
    header: libc::cmsghdr,
    value: u8,
}

/// What the kernel is pointed at.
struct Descriptors {
    headers: [libc::mmsghdr; CAPACITY],
    vectors: [libc::iovec; CAPACITY],
    addresses: [libc::sockaddr_in; CAPACITY],
    services: [TypeOfService; CAPACITY],
}

/// A queue that is filled, and then emptied. It is used either to send or to receive.
pub struct Batch {
    /// Both are boxes, kept as pointers because the descriptors point into them.
    descriptors: NonNull<Descriptors>,
    buffers: NonNull<[u8]>,
    /// The bytes in each datagram's buffer.
    stride: usize,
    start: usize,
    end: usize,
}

// SAFETY: a batch owns all that it points to.
unsafe impl Send for Batch {}

impl Batch {
    pub fn new(mtu: Mtu) -> Self {
        let stride = (mtu.bytes() + IP_OVERHEAD).next_multiple_of(CACHE_LINE);
        let buffers = NonNull::from_mut(Box::leak(vec![0_u8; CAPACITY * stride].into()));
        // SAFETY: all zeros is a valid value of these C structures.
        let descriptors =
            NonNull::from_mut(Box::leak(Box::<Descriptors>::new(unsafe { mem::zeroed() })));
        let all = descriptors.as_ptr();
        for index in 0..CAPACITY {
            // SAFETY: the descriptors are ours, and the index is within both allocations.
            unsafe {
                let buffer = buffers.cast::<u8>().add(index * stride);
                (*all).vectors[index] =
                    libc::iovec { iov_base: buffer.as_ptr().cast(), iov_len: stride };
                (*all).addresses[index].sin_family = libc::AF_INET as _;
                (*all).addresses[index].sin_port = PORT.to_be();
                let header = &raw mut (*all).headers[index].msg_hdr;
                (*header).msg_name = (&raw mut (*all).addresses[index]).cast();
                (*header).msg_namelen = size_of::<libc::sockaddr_in>() as _;
                (*header).msg_iov = &raw mut (*all).vectors[index];
                (*header).msg_iovlen = 1;
            }
        }
        Self { descriptors, buffers, stride, start: 0, end: 0 }
    }

    /// A batch that also takes each datagram's type of service.
    pub fn for_receiving(mtu: Mtu) -> Self {
        let mut batch = Self::new(mtu);
        batch.offer_services(CAPACITY);
        batch
    }

    /// Gives the first `count` headers their room for a control message. The kernel replaces the
    /// length of each that it fills.
    #[inline]
    fn offer_services(&mut self, count: usize) {
        let all = self.descriptors.as_ptr();
        for index in 0..count.min(CAPACITY) {
            // SAFETY: the descriptors are ours, and no system call is using them.
            unsafe {
                let header = &raw mut (*all).headers[index].msg_hdr;
                (*header).msg_control = (&raw mut (*all).services[index]).cast();
                (*header).msg_controllen = size_of::<TypeOfService>() as _;
            }
        }
    }

    /// That of the datagram which [`pop`](Self::pop) gave last.
    #[inline]
    pub fn latest_type_of_service(&self) -> Option<u8> {
        // SAFETY: the descriptors are ours, and only `&mut self` lets the kernel write them.
        let (all, index) = (unsafe { self.descriptors.as_ref() }, self.start.checked_sub(1)?);
        let TypeOfService { header, value } = all.services.get(index)?;
        let is_given = all.headers.get(index)?.msg_hdr.msg_controllen > 0
            && (header.cmsg_level, header.cmsg_type) == (libc::SOL_IP, libc::IP_TOS);
        is_given.then_some(*value)
    }

    pub const fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub const fn is_full(&self) -> bool {
        self.end >= CAPACITY
    }

    /// The headers from `start` on.
    fn headers(&mut self) -> *mut libc::mmsghdr {
        // SAFETY: the descriptors are ours, and `start` is at most their number.
        unsafe {
            (&raw mut (*self.descriptors.as_ptr()).headers).cast::<libc::mmsghdr>().add(self.start)
        }
    }

    /// Adds the datagram that `fill` writes, and returns whether there was room.
    #[inline]
    pub fn push(&mut self, to: Ipv4Addr, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        if self.is_full() || len > self.stride {
            return false;
        }
        let (all, index) = (self.descriptors.as_ptr(), self.end);
        // SAFETY: the descriptors and their buffers are ours, and this one has `len` bytes.
        unsafe {
            fill(slice::from_raw_parts_mut((*all).vectors[index].iov_base.cast(), len));
            (*all).vectors[index].iov_len = len;
            (*all).addresses[index].sin_addr.s_addr = to.to_bits().to_be();
        }
        self.end += 1;
        true
    }

    /// Sends all that the socket has room for. One that it refuses for another reason is lost.
    pub fn send(&mut self, socket: &UdpSocket, bounces: &mut Bounces) {
        let mut has_failed = false;
        while !self.is_empty() {
            let count = (self.end - self.start) as _;
            // SAFETY: that many headers describe buffers and addresses of ours.
            let sent = unsafe {
                libc::sendmmsg(socket.as_raw_fd(), self.headers(), count, libc::MSG_DONTWAIT as _)
            };
            let error = (sent < 0).then(io::Error::last_os_error);
            if error.as_ref().is_some_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return;
            }
            self.start += sent.max(0) as usize;
            if !self.is_empty() {
                bounces.note_failure();
            }
            // A first failure may be the report of an earlier datagram's bounce.
            has_failed = match error {
                Some(error) if has_failed => {
                    self.drop_first(&error, bounces);
                    false
                }
                error => error.is_some(),
            };
        }
        self.start = 0;
        self.end = 0;
    }

    #[cold]
    fn drop_first(&mut self, error: &io::Error, bounces: &mut Bounces) {
        use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable};
        let is_unroutable =
            matches!(error.kind(), HostUnreachable | NetworkDown | NetworkUnreachable);
        // SAFETY: the descriptors are ours, and `start` is below `end`.
        let len = unsafe { (*self.descriptors.as_ptr()).vectors[self.start].iov_len };
        let (peer, datagram) = self.take_first(len);
        if is_unroutable {
            bounces.note_unroutable(peer, datagram);
        }
    }

    /// Replaces its datagrams with those that wait in the socket. Returns `false` if the socket
    /// gave an error instead, which says nothing of what waits.
    pub fn receive(&mut self, socket: &UdpSocket) -> bool {
        self.start = 0;
        self.offer_services(self.end);
        let (count, flags) = (CAPACITY as _, libc::MSG_DONTWAIT as _);
        // SAFETY: every header describes a buffer and an address of ours.
        let received = unsafe {
            libc::recvmmsg(socket.as_raw_fd(), self.headers(), count, flags, ptr::null_mut())
        };
        self.end = usize::try_from(received).unwrap_or(0);
        received >= 0 || io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
    }

    /// The next datagram that was received, and its source. One that was cut short is empty.
    #[inline]
    pub fn pop(&mut self) -> Option<(Ipv4Addr, &[u8])> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: the descriptors are ours, and `start` is below `end`.
        let header = unsafe { &(*self.descriptors.as_ptr()).headers[self.start] };
        let is_whole = header.msg_hdr.msg_flags & libc::MSG_TRUNC == 0;
        Some(self.take_first(if is_whole { header.msg_len as usize } else { 0 }))
    }

    /// Removes the first datagram, and gives the address of its other end and `len` of its bytes.
    #[inline]
    fn take_first(&mut self, len: usize) -> (Ipv4Addr, &[u8]) {
        let (all, index, len) = (self.descriptors.as_ptr(), self.start, len.min(self.stride));
        self.start += 1;
        // SAFETY: the descriptors are ours, and each buffer has `stride` initialised bytes.
        unsafe {
            let other = Ipv4Addr::from_bits(u32::from_be((*all).addresses[index].sin_addr.s_addr));
            (other, slice::from_raw_parts((*all).vectors[index].iov_base.cast(), len))
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: both came from boxes, and are not used again.
        drop(unsafe {
            (Box::from_raw(self.descriptors.as_ptr()), Box::from_raw(self.buffers.as_ptr()))
        });
    }
}
