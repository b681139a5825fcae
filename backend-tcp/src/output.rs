//! Writing frames to a socket, and keeping what it does not take.

use std::ptr::NonNull;

use rclink::device::{MAX_LONG_HEAD, MAX_LONG_PAYLOAD, read_shared};
use rustix::io::Errno;

use crate::frame::{HEADER_LEN, Header};
use crate::socket::Socket;

/// A batch is written once it has this many bytes, which is about what Linux sends as one packet.
const BATCH_BYTES: usize = 60 << 10;
/// The most work requests that an iface posts as one.
pub const MAX_POSTED: usize = 2;

/// What the socket made of the latest write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// It took everything.
    #[default]
    Open,
    /// It is full, and nothing more is taken until it has room for much.
    Blocked,
    /// The connection has ended.
    Broken,
}

#[derive(Debug, Default)]
pub struct Output {
    /// Its capacity holds all that can wait, so it never grows.
    buffer: Vec<u8>,
    /// How much of the buffer has been written.
    start: usize,
    /// The bytes that the kernel has taken in all.
    written: u64,
    flow: Flow,
}

impl Output {
    /// For messages of up to `segment` bytes.
    pub fn new(segment: usize) -> Self {
        let longest = (MAX_POSTED * segment).max(MAX_LONG_HEAD + MAX_LONG_PAYLOAD);
        // Each message has a header, and a ping may follow it.
        let buffer = Vec::with_capacity(BATCH_BYTES + longest + 2 * MAX_POSTED * HEADER_LEN);
        Self { buffer, ..Self::default() }
    }

    pub const fn flow(&self) -> Flow {
        self.flow
    }

    pub const fn written(&self) -> u64 {
        self.written
    }

    /// The position in the stream of the next frame.
    pub const fn taken(&self) -> u64 {
        self.written + (self.buffer.len() - self.start) as u64
    }

    pub const fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub const fn is_batch_full(&self) -> bool {
        self.buffer.len() >= BATCH_BYTES
    }

    pub fn push(&mut self, header: Header) {
        self.buffer.extend(header.to_bytes());
    }

    /// Adds a message of `len` bytes, which `fill` writes. If that unwinds, nothing is added.
    pub fn push_message(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        struct Undo<'a>(&'a mut Vec<u8>, usize);

        impl Drop for Undo<'_> {
            fn drop(&mut self) {
                self.0.truncate(self.1);
            }
        }

        let before = self.buffer.len();
        self.push(Header::Message(len));
        let body = self.buffer.len();
        self.buffer.resize(body + len, 0);
        let mut undo = Undo(&mut self.buffer, before);
        fill(&mut undo.0[body..]);
        undo.1 = body + len;
    }

    /// Writes a long message behind what is waiting, in one system call, and keeps what is left.
    ///
    /// # Safety
    /// `payload` is valid for reads.
    pub unsafe fn write_long(&mut self, socket: &Socket, head: &[u8], payload: NonNull<[u8]>) {
        self.push(Header::Long { head: head.len(), payload: payload.len() });
        self.buffer.extend_from_slice(head);
        // SAFETY: the caller's promise.
        let sent = unsafe { socket.send_with(&self.buffer[self.start..], payload) };
        let done = self.count(sent);
        let kept = self.buffer.len();
        self.buffer.resize(kept + payload.len() - done, 0);
        // SAFETY: the caller's promise, for the part that the kernel has not taken.
        unsafe { read_shared(payload.cast::<u8>().add(done).as_ptr(), &mut self.buffer[kept..]) };
        self.open_if_empty();
    }

    /// Writes what is waiting, as far as the socket takes it.
    pub fn write(&mut self, socket: &Socket) {
        self.count(socket.send(&self.buffer[self.start..]));
        self.open_if_empty();
    }

    /// Accounts for a write of what was waiting, and gives how many bytes beyond that it took.
    fn count(&mut self, sent: Result<usize, Errno>) -> usize {
        let len;
        (len, self.flow) = match sent {
            Ok(len) => (len, Flow::Blocked),
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => (0, Flow::Blocked),
            Err(_) => (0, Flow::Broken),
        };
        let beyond = len.saturating_sub(self.buffer.len() - self.start);
        self.written += len as u64;
        self.start += len - beyond;
        if self.start == self.buffer.len() {
            self.buffer.clear();
            self.start = 0;
        }
        beyond
    }

    const fn open_if_empty(&mut self) {
        if self.is_empty() {
            self.flow = Flow::Open;
        }
    }
}
