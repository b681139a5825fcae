//! The system calls that the standard library and rustix do not wrap.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use crate::error::Errno;

/// Has a socket send through the interface with this index, which needs no privilege.
pub fn send_through(socket: &UdpSocket, is_ipv4: bool, interface: u32) -> Result<(), Errno> {
    let (level, name) = match is_ipv4 {
        true => (libc::IPPROTO_IP, libc::IP_UNICAST_IF),
        false => (libc::IPPROTO_IPV6, libc::IPV6_UNICAST_IF),
    };
    let (index, len) = (interface.to_be(), size_of::<u32>() as libc::socklen_t);
    // SAFETY: the option's value is one integer, in network byte order.
    Errno::check(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const index).cast(), len)
    })
}

/// The memory of a socket's datagrams that have not left this host.
pub fn queued_bytes(socket: &UdpSocket) -> Result<i32, Errno> {
    let mut bytes = 0;
    // SAFETY: `SIOCOUTQ`, which has the number of `TIOCOUTQ`, writes one integer.
    Errno::check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes)
}

/// The NUMA node of the CPU that this thread is on.
pub fn numa_node() -> Option<usize> {
    let (mut cpu, mut node): (libc::c_uint, libc::c_uint) = (0, 0);
    // SAFETY: it writes the two integers, and ignores its third argument.
    let status = unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut node, 0usize) };
    (status == 0).then_some(node as usize)
}
