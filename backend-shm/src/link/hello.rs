//! The one message that a device sends to each peer, with the files that the peer will map.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{self, Errno};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{Channels, Name, socket};
use crate::memory::{Process, Remote, process_of_same_user};
use crate::ring::{Doorbell, Shape};
use crate::segment::{Rights, Segment, Shared};

/// Of all that is shared. A later layout goes only to a peer whose address offers it.
pub const VERSION: u8 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Hello {
    name: [u8; 16],
    /// Where the sender keeps its name, or 0 if the kernel is not to copy its memory.
    name_address: u64,
    ring_lines: u32,
    version: u16,
    has_barrier: u16,
}

/// What a device shows of itself.
#[derive(Debug)]
pub struct Host<'a> {
    pub shape: Shape,
    pub has_barrier: bool,
    pub doorbell: &'a Segment,
    pub table: &'a Segment,
    pub heap: &'a Segment,
}

/// What a peer has shown of itself.
#[derive(Debug)]
pub struct Peer {
    pub channels: Channels,
    pub doorbell: Shared<Doorbell>,
    pub memory: Remote,
    /// A heavy barrier reaches its process.
    pub has_barrier: bool,
}

/// `name` must stay where it is for as long as the device is open.
pub fn send(
    socket: &OwnedFd,
    name: &Name,
    host: &Host<'_>,
    channels: &Channels,
    kernel_copies: bool,
) -> io::Result<()> {
    let hello = Hello {
        name: name.0,
        name_address: if kernel_copies { name.0.as_ptr().expose_provenance() as u64 } else { 0 },
        ring_lines: host.shape.lines() as u32,
        version: VERSION.into(),
        has_barrier: host.has_barrier.into(),
    };
    let files = [&channels.segment, host.doorbell, host.table, host.heap].map(AsFd::as_fd);
    socket::send(socket, hello.as_bytes(), &files)
}

/// Fails with `AGAIN` if the hello has not come yet, and `MFILE` if it must wait for descriptors.
pub fn receive(socket: &OwnedFd, kernel_copies: bool) -> io::Result<(Name, Peer)> {
    let id = process_of_same_user(socket).ok_or(Errno::ACCESS)?;
    let mut hello = Hello::new_zeroed();
    let files = socket::receive(socket, hello.as_mut_bytes())?.map(Segment::adopt);
    let ([Some(rings), Some(doorbell), Some(table), Some(heap)], Some(shape), true) =
        (files, Shape::from_lines(hello.ring_lines.into()), hello.version == VERSION.into())
    else {
        return Err(Errno::PROTO);
    };
    let process = (kernel_copies && id != 0 && hello.name_address != 0).then_some(Process::new(
        id,
        hello.name,
        hello.name_address,
    ));
    let peer = Peer {
        memory: Remote::new(&table, &rings, heap, process).ok_or(Errno::PROTO)?,
        channels: Channels::adopt(rings, shape),
        doorbell: Shared::map(&doorbell, Rights::ReadWrite)?,
        has_barrier: hello.has_barrier != 0,
    };
    Ok((Name(hello.name), peer))
}
