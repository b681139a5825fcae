//! Sockets in the abstract namespace, which leave nothing behind.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{self, Errno};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::rand::{GetRandomFlags, getrandom};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The files that come with a hello.
pub const FILES: usize = 4;

/// The name of a device, which no other ever has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(pub [u8; 16]);

impl Name {
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
        Ok(Self(bytes))
    }

    fn address(self) -> io::Result<SocketAddrUnix> {
        let name = format!("rclink-{:032x}", u128::from_be_bytes(self.0));
        SocketAddrUnix::new_abstract_name(name.as_bytes())
    }

    pub fn listen(self) -> io::Result<OwnedFd> {
        let socket = new_socket()?;
        net::bind(&socket, &self.address()?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    /// Whether no device here has this name. Unlike a call, asking does not disturb one that has.
    pub fn is_vacant(self) -> bool {
        new_socket().and_then(|socket| net::bind(socket, &self.address()?)).is_ok()
    }

    /// Succeeds at once, whether or not the device is being polled.
    pub fn call(self) -> io::Result<OwnedFd> {
        let socket = new_socket()?;
        net::connect(&socket, &self.address()?)?;
        Ok(socket)
    }
}

fn new_socket() -> io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

pub fn accept(listener: &OwnedFd) -> io::Result<OwnedFd> {
    net::accept_with(listener, FLAGS)
}

pub fn send(socket: &OwnedFd, bytes: &[u8], files: &[BorrowedFd<'_>; FILES]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Receives what [`send`] sent, which must fill `bytes` exactly. It stays in the socket if the
/// process has no room for its files.
pub fn receive(socket: &OwnedFd, bytes: &mut [u8]) -> io::Result<[OwnedFd; FILES]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let expected = bytes.len();
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC | RecvFlags::PEEK;
    let received = net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    let mut files = heapless::Vec::<_, FILES>::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            rights.for_each(|file| _ = files.push(file));
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) && !files.is_full() {
        return Err(Errno::MFILE);
    }
    net::recv(socket, &mut [0], RecvFlags::empty())?;
    files.into_array().ok().filter(|_| received.bytes == expected).ok_or(Errno::PROTO)
}

/// Makes the other end readable. If that fails, it is readable already or gone.
pub fn send_wakeup(socket: &OwnedFd) {
    let _ = net::send(socket, &[0], SendFlags::NOSIGNAL);
}

/// Discards wake-ups, and returns whether the other end has closed.
pub fn has_hung_up(socket: &OwnedFd) -> bool {
    // A peer that sends wake-ups without end must not keep us here.
    for _ in 0..1024 {
        match net::recv(socket, &mut [0], RecvFlags::empty()) {
            Err(Errno::AGAIN) => break,
            Ok((1.., _)) | Err(Errno::INTR | Errno::NOMEM) => {}
            _ => return true,
        }
    }
    false
}
