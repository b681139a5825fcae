//! Sockets in the abstract namespace, which leave nothing behind.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{self, Errno};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType,
};
use rustix::rand::{GetRandomFlags, getrandom};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The files that come with a hello.
pub const FILES: usize = 2;

/// The name of a device, which no other ever has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub [u8; 16]);

impl Name {
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
        Ok(Self(bytes))
    }

    fn address(self) -> io::Result<SocketAddrUnix> {
        let name = heapless::format!(39; "rclink-{:032x}", u128::from_be_bytes(self.0));
        let name = name.map_err(|_| Errno::NAMETOOLONG)?;
        SocketAddrUnix::new_abstract_name(name.as_bytes())
    }

    pub fn listen(self) -> io::Result<OwnedFd> {
        let socket = new_socket()?;
        net::bind(&socket, &self.address()?)?;
        listen(&socket)?;
        Ok(socket)
    }

    /// Whether no device here has this name. The kernel looks for the listener before it refuses a
    /// socket that is connected already. So asking disturbs neither that nor another who asks.
    pub fn is_vacant(self) -> bool {
        pair().and_then(|(socket, _other)| net::connect(socket, &self.address()?))
            == Err(Errno::CONNREFUSED)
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

pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

/// Callers are shown the process and the user of the latest such call. The calls that wait are kept.
pub fn listen(socket: &OwnedFd) -> io::Result<()> {
    net::listen(socket, i32::MAX)
}

pub fn accept(listener: &OwnedFd) -> io::Result<OwnedFd> {
    net::accept_with(listener, FLAGS)
}

/// Ends the connection, or the listening. Closing would not, while a forked child holds a copy.
pub fn shut_down(socket: &OwnedFd) {
    let _ = net::shutdown(socket, Shutdown::Both);
}

pub fn send(socket: &OwnedFd, bytes: &[u8]) -> io::Result<()> {
    net::send(socket, bytes, SendFlags::NOSIGNAL).map(drop)
}

pub fn send_with(socket: &OwnedFd, bytes: &[u8], files: [BorrowedFd<'_>; FILES]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Takes the next message without its files, and returns its whole length, which is 0 at the end.
pub fn receive(socket: &OwnedFd, bytes: &mut [u8]) -> io::Result<usize> {
    past_reset(|| net::recv(socket, &mut *bytes, RecvFlags::TRUNC)).map(|(_, len)| len)
}

/// As [`receive`], but gives the files too, and leaves the message in the socket.
pub fn peek(
    socket: &OwnedFd,
    bytes: &mut [u8],
) -> io::Result<(usize, heapless::Vec<OwnedFd, FILES>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC | RecvFlags::PEEK;
    let room = &mut [IoSliceMut::new(bytes)];
    let received = past_reset(|| net::recvmsg(socket, room, &mut control, flags))?;
    let mut files = heapless::Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            rights.for_each(|file| _ = files.push(file));
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) && !files.is_full() {
        return Err(Errno::MFILE);
    }
    Ok((received.bytes, files))
}

/// An end that closes with messages unread causes one error, ahead of the messages that it sent.
fn past_reset<T>(mut receive: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match io::retry_on_intr(&mut receive) {
        Err(Errno::CONNRESET) => io::retry_on_intr(receive),
        received => received,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_vacant_to_all_who_ask_at_once_and_its_listener_hears_none_of_them() {
        let name = Name::random().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| assert!((0..5000).all(|_| name.is_vacant())));
            }
        });
        let listener = name.listen().unwrap();
        assert!(!name.is_vacant());
        assert_eq!(accept(&listener).unwrap_err(), Errno::AGAIN);
    }
}
