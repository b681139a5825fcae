//! A peer that is made of sockets and files, and shares no code with the backend.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rclink::transport::Endpoint;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::prelude::*;

/// Where the control words end, and the lines begin.
const LINES_AT: u64 = 384;
pub const LINES: u64 = 1024;

/// The size of a ring: control words, lines, and an eighth more, in whole pages.
pub fn stride() -> u64 {
    (LINES_AT + (LINES + LINES / 8) * 64).next_multiple_of(rustix::param::page_size() as u64)
}

/// The bytes of a file from some offset on.
#[derive(Clone, Copy)]
pub struct Place<'a>(pub &'a File, pub u64);

impl Place<'_> {
    pub fn at(self, offset: u64) -> Self {
        Self(self.0, self.1 + offset)
    }

    /// The line of a ring at which the record of this position starts.
    pub fn line(self, position: u64) -> Self {
        self.at(LINES_AT + position % LINES * 64)
    }

    pub fn word(self) -> u64 {
        let mut word = [0; 8];
        self.0.read_exact_at(&mut word, self.1).unwrap();
        u64::from_le_bytes(word)
    }

    pub fn write(self, layout: &str) {
        self.0.write_all_at(&bytes(layout), self.1).unwrap();
    }

    #[track_caller]
    pub fn holds(self, layout: &str) {
        let mut actual = bytes(layout);
        self.0.read_exact_at(&mut actual, self.1).unwrap();
        fit(&actual, layout);
    }
}

/// What comes with a greeting, in this order.
pub struct Files {
    /// The doorbells, the directory, the rings and the heap.
    pub shared: File,
    pub table: File,
}

/// Where the doorbell of writers and the directory lie in the shared file.
pub const WRITERS_AT: u64 = 2176;
pub const DIRECTORY_AT: u64 = 4352;
/// Where the stranger keeps its ring.
const RING_AT: u64 = 1 << 20;

pub struct Stranger {
    pub node: Node,
    pub endpoint: Endpoint,
    /// The node's greeting, its files, and the socket on which they came.
    pub greeting: Vec<u8>,
    pub theirs: Files,
    pub socket: OwnedFd,
    pub ours: Files,
    /// A device whose name is vacant has gone, and its peers free their rings to it.
    _listener: OwnedFd,
}

impl Stranger {
    pub fn new() -> Self {
        Self::with(&config(|_| {}))
    }

    /// Connects its QP 3, at button 133, to the node's QP 2, at button 1.
    pub fn with(config: &Config) -> Self {
        Self::facing(Rig::new(backend::Shm).node(config))
    }

    /// The node keeps to a flow-control window, as it does on every other backend.
    pub fn with_window(config: &Config) -> Self {
        let rig = Rig::new(backend::Shm);
        rig.account_for_messages();
        Self::facing(rig.node(config))
    }

    fn facing(mut node: Node) -> Self {
        let [_, endpoint] = [(); 2].map(|()| node.create_endpoint().unwrap());
        let name = [(); 2].map(|()| RandomState::new().hash_one(0).to_le_bytes());
        let (name, listener) = (hex(name.as_flattened()), socket());
        net::bind(&listener, &socket_name(&name)).unwrap();
        net::listen(&listener, 1).unwrap();

        let packed = node.address(endpoint).unwrap().to_bytes();
        let free = fit(&packed, &address("02000000 01000000", &"??".repeat(16)));
        let (limits, their_name) = free.split_at(2);
        let own = fill(&address("03000000 85000000", &name), limits);
        node.connect(endpoint, &Address::from_bytes(&own).unwrap()).unwrap();
        let socket = net::accept_with(&listener, SocketFlags::CLOEXEC).unwrap();
        let (greeting, theirs) = receive(&socket);
        assert_eq!(greeting[..16], *their_name);

        let ours = Files { shared: file(RING_AT + stride()), table: file(64 * 8) };
        Place(&ours.shared, DIRECTORY_AT + 3 * 8).write("0000100000000000");
        // Its ring is open, on its link 9, for the reader QP 2.
        Place(&ours.shared, RING_AT).write("01 00 090000 020000");
        // No kernel copies, 1024 lines, version 5, no barrier, and link 9.
        let own = format!("{name} 0000000000000000 00040000 0500 0000 0900000000000000");
        let user = u64::from(rustix::process::geteuid().as_raw()).to_le_bytes();
        send(&socket, &[&bytes(&own)[..], &[0; 24], &user].concat(), &ours);
        let mut stranger =
            Self { node, endpoint, greeting, theirs, socket, ours, _listener: listener };
        stranger.ring();
        stranger
    }

    /// The ring that the stranger writes.
    pub fn out(&self) -> Place<'_> {
        Place(&self.ours.shared, RING_AT)
    }

    /// The ring that the node writes.
    pub fn back(&self) -> Place<'_> {
        Place(&self.theirs.shared, Place(&self.theirs.shared, DIRECTORY_AT + 2 * 8).word())
    }

    /// Presses button 1, and lets the node act.
    pub fn ring(&mut self) {
        Place(&self.theirs.shared, 0).write("0100000000000000 0200000000000000");
        self.node.settle();
    }

    /// Writes a record, and rings.
    pub fn publish(&mut self, position: u64, layout: &str) {
        self.out().line(position).write(layout);
        self.ring();
    }
}

/// The MTU and the read depth are free, since they have no effect here.
fn address(qp_and_button: &str, name: &str) -> String {
    let user = hex(&rustix::process::geteuid().as_raw().to_le_bytes());
    format!(
        "'A' 03 01 ?? 00040000
         {qp_and_button}  # the button takes the place of the first PSN
         ?? 0000
         03 15            # shared memory, 21 bytes
         05 {user} {name} # the version of all that is shared comes first"
    )
}

fn socket() -> OwnedFd {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .unwrap()
}

fn socket_name(name: &str) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("rclink-{name}").as_bytes()).unwrap()
}

fn file(len: u64) -> File {
    let file = fs::memfd_create(c"stranger", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
    let file = File::from(file.unwrap());
    file.set_len(len).unwrap();
    fs::fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    file
}

fn send(socket: &OwnedFd, greeting: &[u8], files: &Files) {
    let files = [&files.shared, &files.table].map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(greeting)], &mut control, SendFlags::NOSIGNAL).unwrap();
}

fn receive(socket: &OwnedFd) -> (Vec<u8>, Files) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
    let (mut control, mut greeting) = (RecvAncillaryBuffer::new(&mut space), [0; 99]);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let received = net::recvmsg(socket, &mut [IoSliceMut::new(&mut greeting)], &mut control, flags);
    let Some(RecvAncillaryMessage::ScmRights(files)) = control.drain().next() else {
        panic!("the greeting has no files");
    };
    let [shared, table] = Vec::from_iter(files.map(File::from)).try_into().unwrap();
    (greeting[..received.unwrap().bytes].to_vec(), Files { shared, table })
}
