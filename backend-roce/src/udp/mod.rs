//! A link over an unprivileged UDP socket.

#[allow(unsafe_code)]
mod batch;
#[allow(unsafe_code)]
mod bounces;
#[allow(unsafe_code)]
mod interfaces;
mod nics;
mod process;

use std::fmt;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;

use rclink::{Descriptor, Mtu, SetupError, SetupErrorKind};
use rustix::io::Errno;
use rustix::net::sockopt;

use self::batch::Batch;
use self::bounces::Bounces;
use crate::wire::{ECN_CAPABLE, Ecn, ICRC_LEN, PORT, mtu_within, seal};
use crate::{Bounce, Link, LinkInfo, Seed, invalid};

const STEP: &str = "opening a UDP link";
/// What the socket's buffers are asked to hold. `net.core.rmem_max` and `wmem_max` cap it.
const SOCKET_BUFFER: usize = 2 << 20;
const MAX_WINDOW: usize = 128;

/// A [`Link`] on UDP port 4791 of one local address. Each device needs an address of its own.
///
/// The ICRC covers the IP header's id, which a socket cannot see. So the link sends right ICRCs,
/// with an id that it knows to be zero, but **does not check those that it receives**. UDP's
/// checksum protects packets from another socket. A NIC sends none, which leaves Ethernet's.
pub struct Udp {
    socket: UdpSocket,
    info: LinkInfo,
    incoming: Batch,
    outgoing: Batch,
    bounces: Bounces,
    /// The last system call emptied the socket, so another at once would be wasted.
    was_emptied: bool,
    /// The process that bound the socket.
    creator: u32,
}

impl Udp {
    /// Binds to `address`. The MTU is the largest that its interface has room for.
    ///
    /// # Errors
    /// If the address is not this host's, or has a RoCE device already.
    pub fn bind(address: Ipv4Addr) -> Result<Self, SetupError> {
        if address.is_unspecified() || address.is_multicast() || address.is_broadcast() {
            return Err(invalid(STEP, "name one address of this host, which peers can reach"));
        }
        let socket = UdpSocket::bind((address, PORT))
            .map_err(|error| failure(Errno::from_io_error(&error).unwrap_or(Errno::IO)))?;
        if !address.is_loopback() && nics::has_gid(nics::DEVICES.as_ref(), address) {
            let remedy =
                "its NIC has RoCE on, and keeps these packets from sockets; use the verbs backend";
            return Err(SetupError::new(SetupErrorKind::Unavailable, STEP, remedy));
        }
        let ip_mtu = interfaces::mtu_of(address, &socket).map_err(failure)?;
        let too_small = invalid(STEP, "raise the interface's MTU to 316 or more");
        let mtu = mtu_within(ip_mtu).ok_or(too_small.with_value(ip_mtu as u64, "bytes"))?;
        let granted = configure(&socket).map_err(failure)?;
        Ok(Self {
            bounces: Bounces::new(&socket, granted).map_err(failure)?,
            socket,
            info: describe(address, mtu, granted),
            incoming: Batch::for_receiving(mtu),
            outgoing: Batch::new(mtu),
            was_emptied: false,
            creator: std::process::id(),
        })
    }

    /// Binds to a free address in 127.0.0.0/8, which only this host reaches.
    ///
    /// # Errors
    /// If something holds the port on every address, as Soft-RoCE does.
    pub fn bind_local() -> Result<Self, SetupError> {
        let mut seed = Seed::from_os()?;
        let mut attempt = || {
            // This leaves alone the first and last ranges, where the well-known addresses are.
            let [a, b, c, _] = seed.draw().to_le_bytes();
            Self::bind(Ipv4Addr::new(127, a.clamp(1, 254), b, c))
        };
        attempt().or_else(|_| attempt()).or_else(|_| attempt())
    }

    /// The IPv4 addresses of this host's interfaces that are up.
    ///
    /// # Errors
    /// If the system does not list them.
    pub fn addresses() -> Result<Vec<Ipv4Addr>, SetupError> {
        let interfaces = interfaces::list().map_err(failure)?;
        Ok(interfaces.into_iter().map(|interface| interface.address).collect())
    }
}

/// Returns the size of the receive buffer.
fn configure(socket: &UdpSocket) -> Result<usize, Errno> {
    // On a socket that is not connected, this also makes every packet's id zero.
    sockopt::set_ip_mtu_discover(socket, sockopt::Ipv4PathMtuDiscovery::DO)?;
    sockopt::set_ip_tos(socket, ECN_CAPABLE)?;
    sockopt::set_ip_recvtos(socket, true)?;
    sockopt::set_socket_send_buffer_size(socket, SOCKET_BUFFER)?;
    sockopt::set_socket_recv_buffer_size(socket, SOCKET_BUFFER)?;
    sockopt::socket_recv_buffer_size(socket)
}

fn describe(address: Ipv4Addr, mtu: Mtu, receive_buffer: usize) -> LinkInfo {
    let mut info = LinkInfo::new(address, mtu);
    // The kernel charges a packet for its allocation, and the peer is likely to be set up as we are.
    info.window = (receive_buffer / (2 * mtu.bytes() + 1024)).clamp(2, MAX_WINDOW) as u16;
    info.process = process::own_word();
    let performance = &mut info.performance;
    // Fitted to `rclink perf` over loopback, on a 2.6 GHz Xeon.
    performance.latency_ns = 2_400;
    performance.overhead_ns = 1_700;
    let packet = mtu.bytes() as u32;
    let rate = packet * 1000 / (performance.overhead_ns + packet / 6);
    performance.bandwidth_mb_s = rate;
    performance.copy_mb_s = 10_000;
    performance.rma_mb_s = rate;
    performance.own_memory_mb_s = rate;
    performance.registration_ns = 100;
    info
}

fn failure(errno: Errno) -> SetupError {
    use SetupErrorKind::{Device, Exhausted, Unavailable};
    let (kind, remedy) = match errno {
        Errno::ADDRINUSE => (
            Unavailable,
            "port 4791 is taken there, by another device or by Soft-RoCE; give each device an address of its own",
        ),
        Errno::ADDRNOTAVAIL => (Unavailable, "no interface that is up has that address"),
        Errno::MFILE | Errno::NFILE => (Exhausted, "raise `ulimit -n`"),
        _ => (Device, "the system refused the socket"),
    };
    SetupError::new(kind, STEP, remedy).with_os_error(errno.raw_os_error())
}

impl Link for Udp {
    fn info(&self) -> LinkInfo {
        self.info
    }

    #[inline]
    fn transmit(&mut self, peer: Ipv4Addr, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        if self.outgoing.is_full() {
            self.flush();
        }
        self.outgoing.push(peer, len + ICRC_LEN, |datagram| {
            fill(datagram.get_mut(..len).unwrap_or_default());
            seal(self.info.address, peer, datagram);
        })
    }

    #[inline]
    fn flush(&mut self) {
        if !self.outgoing.is_empty() {
            self.outgoing.send(&self.socket, &mut self.bounces);
        }
    }

    #[inline]
    fn receive(&mut self, take: impl FnOnce(Ipv4Addr, &[u8])) -> bool {
        if self.incoming.is_empty() && !std::mem::take(&mut self.was_emptied) {
            if !self.incoming.receive(&self.socket) {
                self.bounces.note_failure();
                return true;
            }
            self.was_emptied = !self.incoming.is_empty() && !self.incoming.is_full();
        }
        self.bounces.note_received(!self.incoming.is_empty());
        let Some((source, datagram)) = self.incoming.pop() else { return false };
        if let Some((packet, _unchecked)) = datagram.split_last_chunk::<ICRC_LEN>() {
            take(source, packet);
        }
        true
    }

    #[inline]
    fn is_marked(&self) -> bool {
        self.incoming.latest_type_of_service().map(Ecn::of) == Some(Ecn::Marked)
    }

    #[inline]
    fn take_bounce(&mut self) -> Option<Bounce> {
        if self.bounces.collect(&self.socket) {
            // Only a look from now on shows that nothing came before them.
            self.was_emptied = false;
        }
        self.bounces.take()
    }

    fn has_exited(&self, peer: Ipv4Addr, process: u64) -> bool {
        process::has_exited(process, peer, self.info.process)
    }

    fn descriptor(&self) -> Option<Descriptor> {
        Some(Descriptor::new(self.socket.as_raw_fd()))
    }

    fn is_inherited(&self) -> bool {
        self.creator != std::process::id()
    }

    fn is_busy(&self) -> bool {
        !self.incoming.is_empty() || !self.outgoing.is_empty() || !self.bounces.is_empty()
    }
}

impl fmt::Debug for Udp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Udp({})", self.info.address)
    }
}
