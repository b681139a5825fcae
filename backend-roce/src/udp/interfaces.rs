//! This host's network interfaces.

use std::ffi::{CStr, CString};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use rustix::io::Errno;

/// One IPv4 address of an interface that is up.
pub struct Interface {
    pub address: Ipv4Addr,
    name: CString,
}

fn check(status: libc::c_int) -> Result<(), Errno> {
    let errno = || Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    if status == 0 { Ok(()) } else { Err(errno()) }
}

pub fn list() -> Result<Vec<Interface>, Errno> {
    let (mut first, mut interfaces) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list is read as getifaddrs(3) describes it, and freed once, after its last use.
    unsafe {
        check(libc::getifaddrs(&mut first))?;
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let family = entry.ifa_addr.as_ref().map(|address| address.sa_family.into());
            if family == Some(libc::AF_INET) && entry.ifa_flags & libc::IFF_UP as u32 != 0 {
                let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                let address = Ipv4Addr::from_bits(u32::from_be(address.s_addr));
                interfaces.push(Interface { address, name: CStr::from_ptr(entry.ifa_name).into() });
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(interfaces)
}

/// The IP MTU of the interface that has `address`.
pub fn mtu_of(address: Ipv4Addr, socket: &UdpSocket) -> Result<usize, Errno> {
    let has_it = |interface: &Interface| {
        interface.address == address || (interface.address.is_loopback() && address.is_loopback())
    };
    let interface = list()?.into_iter().find(has_it).ok_or(Errno::ADDRNOTAVAIL)?;
    // SAFETY: all zeros is a valid request.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    let name = interface.name.as_bytes().iter().take(libc::IFNAMSIZ - 1);
    request.ifr_name.iter_mut().zip(name).for_each(|(to, &from)| *to = from as _);
    // SAFETY: the request has the type that this ioctl takes, which fills in its MTU.
    unsafe {
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request))?;
        Ok(request.ifr_ifru.ifru_mtu as usize)
    }
}
