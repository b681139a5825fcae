//! The sockets and files of a shared-memory device, made by hand.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

pub type Name = [u8; 16];

/// A file that both sides map. This side goes through the kernel, and so needs no `unsafe`.
pub struct Pages(File);

impl Pages {
    pub fn new(len: u64, seals: SealFlags) -> Self {
        let file = fs::memfd_create(c"stranger", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let file = File::from(file.unwrap());
        file.set_len(len).unwrap();
        fs::fcntl_add_seals(&file, seals).unwrap();
        Self(file)
    }

    /// Past the end there are zeros.
    pub fn read<const N: usize>(&self, at: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.read_at(&mut bytes, at).unwrap();
        bytes
    }

    /// Does nothing if the seals forbid it.
    pub fn write(&self, at: u64, bytes: &[u8]) {
        self.try_write(at, bytes);
    }

    pub fn try_write(&self, at: u64, bytes: &[u8]) -> bool {
        self.0.write_all_at(bytes, at).is_ok()
    }

    pub fn shrink(&self) {
        let _ = self.0.set_len(0);
    }
}

fn socket() -> OwnedFd {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap()
}

fn address(name: Name) -> SocketAddrUnix {
    let name = format!("rclink-{:032x}", u128::from_be_bytes(name));
    SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()
}

pub fn listen(name: Name) -> OwnedFd {
    let listener = socket();
    net::bind(&listener, &address(name)).unwrap();
    net::listen(&listener, 4).unwrap();
    listener
}

/// Takes a device's call, and the two files of its greeting.
pub fn answer(listener: &OwnedFd) -> (OwnedFd, [Pages; 2]) {
    let socket = net::accept_with(listener, SocketFlags::CLOEXEC).unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0; 64])], &mut control, flags).unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else {
        panic!("the greeting has no files");
    };
    (socket, [(); 2].map(|()| Pages(files.next().unwrap().into())))
}

pub fn call(name: Name) -> OwnedFd {
    let socket = socket();
    net::connect(&socket, &address(name)).unwrap();
    socket
}

/// The victim may have hung up.
pub fn say(socket: &OwnedFd, message: &[u8]) {
    let _ = net::send(socket, message, SendFlags::NOSIGNAL);
}

pub fn greet(socket: &OwnedFd, greeting: &[u8], files: &[&Pages]) {
    let files = Vec::from_iter(files.iter().map(|pages| pages.0.as_fd()));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(greeting)], &mut control, SendFlags::NOSIGNAL).unwrap();
}
