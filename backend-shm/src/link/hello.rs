//! What goes over a link's socket: a hello from each device with its files, and then wake-ups.
//!
//! Linux counts the descriptors in flight over all of a user's processes, and refuses more than
//! `ulimit -n` of them. Peers that do not poll can hold that many. So a hello can go without its
//! files, and the receiver then opens them through `/proc` and sends a receipt. If it answers with
//! no receipt, the sender keeps trying to pass them.
//!
//! A device sends its files only to one that it has a QP for. Until then the caller cannot read its
//! directory, so it sends a query to learn whether the QP that it waits for still exists.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rclink::device::QpNumber;
use rustix::io::{self, Errno};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::owner::Owner;
use super::socket::{self, FILES, Name};
use super::user::User;
use crate::front::Doorbells;
use crate::memory::{Heap, Process, Remote};
use crate::ring::Shape;
use crate::segment::{Rights, Segment, Shared};

/// Of all that is shared. A later layout goes only to a peer whose address offers it.
pub const VERSION: u8 = 5;

pub const WAKEUP: u8 = 0;
pub const RECEIPT: u8 = 1;
/// The three bytes of a QP's number follow it.
const QUERY: u8 = 2;
pub const QP_EXISTS: u8 = 3;
pub const QP_DESTROYED: u8 = 4;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Hello {
    name: [u8; 16],
    /// Where the sender keeps its name, or 0 if the kernel is not to copy its memory.
    name_address: u64,
    ring_lines: u32,
    version: u16,
    has_barrier: u16,
    serial: u64,
    /// Where the sender has its files open, and which they are.
    descriptors: [u32; FILES],
    inodes: [u64; FILES],
    /// As in the sender's address. It shows when that user changes, and proves nothing.
    user: User,
    padding: u32,
}

/// Counts a device's links, so that a peer can tell the rings of one from those of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(pub u64);

/// What a device shows of itself.
#[derive(Debug)]
pub struct Host {
    pub shape: Shape,
    pub has_barrier: bool,
    pub kernel_copies: bool,
    pub heap: Arc<Heap>,
    pub table: Segment,
}

/// What a peer has shown of itself.
#[derive(Debug)]
pub struct Peer {
    pub shape: Shape,
    pub doorbells: Shared<Doorbells>,
    pub memory: Remote,
    /// A heavy barrier reaches its process.
    pub has_barrier: bool,
}

/// A hello that has been read.
#[derive(Debug)]
pub struct Greeting {
    pub name: Name,
    pub user: User,
    pub serial: Serial,
    /// Unless its files were not wanted, or could not be had.
    pub peer: Option<Peer>,
    /// The files were opened through `/proc`.
    pub wants_receipt: bool,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a poll must not allocate")]
pub enum Message {
    Wakeup,
    Receipt,
    Query(QpNumber),
    QpExists,
    QpDestroyed,
    Hello(Greeting),
}

impl Host {
    /// Sends a hello. `name` must stay where it is for as long as the device is open.
    pub fn greet(
        &self,
        socket: &OwnedFd,
        name: &Name,
        user: User,
        serial: Serial,
        passes_files: bool,
    ) -> io::Result<()> {
        let files = [&self.heap.segment, &self.table].map(AsFd::as_fd);
        let name_address = name.0.as_ptr().expose_provenance() as u64;
        let [shared, table] = files.map(rustix::fs::fstat);
        let hello = Hello {
            name: name.0,
            name_address: if self.kernel_copies { name_address } else { 0 },
            ring_lines: self.shape.lines() as u32,
            version: VERSION.into(),
            has_barrier: self.has_barrier.into(),
            serial: serial.0,
            descriptors: files.map(|file| file.as_raw_fd().cast_unsigned()),
            inodes: [shared?.st_ino, table?.st_ino],
            user,
            padding: 0,
        };
        match passes_files {
            true => socket::send_with(socket, hello.as_bytes(), files),
            false => socket::send(socket, hello.as_bytes()),
        }
    }
}

/// Asks whether the other device still has this QP.
pub fn send_query(socket: &OwnedFd, number: QpNumber) -> io::Result<()> {
    let [low, middle, high, _] = number.get().to_le_bytes();
    socket::send(socket, &[QUERY, low, middle, high])
}

/// Takes the next message, but not its files. Fails with `AGAIN` if there is none yet.
pub fn receive(socket: &OwnedFd) -> io::Result<Message> {
    let mut hello = Hello::new_zeroed();
    let len = socket::receive(socket, hello.as_mut_bytes())?;
    hello.parse(len)
}

/// As [`receive`], and maps a hello's files. While the process lacks descriptors or address space
/// for those, the hello stays in the socket.
pub fn receive_with_files(
    socket: &OwnedFd,
    owner: Owner,
    kernel_copies: bool,
) -> io::Result<Message> {
    let mut hello = Hello::new_zeroed();
    let (len, passed) = socket::peek(socket, hello.as_mut_bytes())?;
    let mut message = hello.parse(len)?;
    if let Message::Hello(greeting) = &mut message {
        let is_bare = passed.is_empty();
        let open = |index: usize| owner.open(hello.descriptors[index], hello.inodes[index]);
        let files = match is_bare {
            true => open(0).and_then(|shared| Ok([shared, open(1)?])),
            false => passed.into_array().map_err(|_| Errno::PROTO),
        };
        greeting.peer = match files {
            Err(errno) if is_bare && errno != Errno::MFILE => None,
            files => Some(hello.adopt(files?, owner, kernel_copies)?),
        };
        greeting.wants_receipt = is_bare && greeting.peer.is_some();
    }
    socket::receive(socket, &mut [0]).map(|_| message)
}

impl Hello {
    /// What a message of `len` bytes is, which has been read into this.
    fn parse(&self, len: usize) -> io::Result<Message> {
        match (len, self.name[0]) {
            (0, _) => Err(Errno::PIPE),
            (1, WAKEUP) => Ok(Message::Wakeup),
            (1, RECEIPT) => Ok(Message::Receipt),
            (4, QUERY) => {
                let [_, low, middle, high, ..] = self.name;
                Ok(Message::Query(QpNumber::new(u32::from_le_bytes([low, middle, high, 0]))))
            }
            (1, QP_EXISTS) => Ok(Message::QpExists),
            (1, QP_DESTROYED) => Ok(Message::QpDestroyed),
            _ if len == size_of::<Self>() && self.version == VERSION.into() => {
                let (name, user, serial) = (Name(self.name), self.user, Serial(self.serial));
                Ok(Message::Hello(Greeting {
                    name,
                    user,
                    serial,
                    peer: None,
                    wants_receipt: false,
                }))
            }
            _ => Err(Errno::PROTO),
        }
    }

    fn adopt(
        &self,
        files: [OwnedFd; FILES],
        owner: Owner,
        kernel_copies: bool,
    ) -> io::Result<Peer> {
        let ([Some(shared), Some(table)], Some(shape)) =
            (files.map(Segment::adopt), Shape::from_lines(self.ring_lines.into()))
        else {
            return Err(Errno::PROTO);
        };
        let may_copy = kernel_copies && owner.0 != 0 && self.name_address != 0;
        let process = may_copy.then_some(Process::new(owner.0, self.name, self.name_address));
        let process = process.and_then(Process::if_readable);
        Ok(Peer {
            shape,
            doorbells: Shared::map(&shared, Rights::ReadWrite)?,
            memory: Remote::new(&table, shared, process)?,
            has_barrier: self.has_barrier != 0,
        })
    }
}
