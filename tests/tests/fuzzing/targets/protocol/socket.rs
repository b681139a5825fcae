//! The stranger's end of a TCP device's socket, which frames its messages, not always truthfully.
//!
//! It is a Unix socket that keeps the bounds of each write. So the script decides where every read of
//! the device ends, and a run repeats exactly.

use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::stranger::{DATA, EAGER_MIDDLE, GET_REPLY, PUT};
use crate::targets::Input;

const MESSAGE_FRAME: u32 = 1;
const LONG_FRAME: u32 = 2;
const PING: u32 = 3;
const PONG: u32 = 4;
const LONG: u8 = 31;

pub struct Socket {
    descriptor: OwnedFd,
    /// What goes in front of the next frame, in the same write.
    held: Vec<u8>,
    /// What the worker has written, from the start of a frame.
    heard: Vec<u8>,
    /// Its writes since this was last taken, each of which needs a poll of the device.
    pub writes: usize,
}

fn header(kind: u32, len: u64) -> [u8; 4] {
    (kind << 28 | (len as u32 % (1 << 28))).to_le_bytes()
}

/// The length of the id and the header of a message that may be long.
fn head_len(message: &[u8]) -> Option<usize> {
    match *message.first()? {
        EAGER_MIDDLE => Some(9),
        DATA => Some(19),
        PUT => Some(15),
        GET_REPLY => Some(26),
        _ => None,
    }
}

impl Socket {
    /// Gives the device's end too.
    pub fn pair() -> (Self, OwnedFd) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (descriptor, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
        (Self { descriptor, held: Vec::new(), heard: Vec::new(), writes: 0 }, theirs)
    }

    /// Frames a message.
    pub fn send(&mut self, input: &mut Input<'_>, message: &[u8]) {
        let head = head_len(message).filter(|&head| head < message.len() && !input.one_in(4));
        let mut frame = match head {
            Some(head) => {
                let payload = input.near((message.len() - head) as u64);
                let len = input.near(1 + head as u64) << 20 | payload;
                [&header(LONG_FRAME, len)[..], &[LONG], message].concat()
            }
            None => {
                let len = message.len() as u64;
                let len = if input.one_in(8) { input.near(len) } else { len };
                [&header(MESSAGE_FRAME, len), message].concat()
            }
        };
        if input.one_in(48) {
            input.damage(&mut frame);
        }
        self.held.append(&mut frame);
        // A read straight to a payload's place would drop the rest of its write, so that ends here.
        if head.is_none() && input.one_in(8) {
            return;
        }
        let cuts = if head.is_some() { input.below(4) } else { input.pick(&[0, 0, 0, 1]) };
        for _ in 0..cuts {
            self.write(input.below(self.held.len() + 1));
        }
        self.write(self.held.len());
    }

    /// Sends what is no message, or hangs up.
    pub fn meddle(&mut self, input: &mut Input<'_>) {
        match input.below(8) {
            0..3 => self.held.extend(header(PING, input.near(0))),
            3..5 => self.held.extend(header(PONG, input.near(0))),
            5..7 => self.held.extend(input.bytes(255)),
            _ => _ = net::shutdown(&self.descriptor, net::Shutdown::Write),
        }
        self.write(self.held.len());
    }

    /// What the socket does not take is lost, which is one more way to break the format.
    fn write(&mut self, len: usize) {
        // An empty write would read as the end of the stream.
        if len > 0 {
            let _ = net::send(&self.descriptor, &self.held[..len], SendFlags::NOSIGNAL);
            self.held.drain(..len);
            self.writes += 1;
        }
    }

    /// Takes the worker's next message, out of its LONG if it has one.
    pub fn poll(&mut self, input: &mut Input<'_>) -> Option<Vec<u8>> {
        if self.heard.is_empty() {
            // A write is at most a batch and a fragment, and has only whole frames.
            self.heard.reserve(64 << 10);
            let room = rustix::buffer::spare_capacity(&mut self.heard);
            net::recv(&self.descriptor, room, RecvFlags::empty()).ok()?;
        }
        let word = u32::from_le_bytes(*self.heard.first_chunk()?);
        let (kind, len) = (word >> 28, word as usize % (1 << 28));
        let len = if kind == LONG_FRAME { (len >> 20) + len % (1 << 20) } else { len };
        let mut message = Vec::from_iter(self.heard.drain(..4 + len).skip(4));
        match kind {
            MESSAGE_FRAME | PING => {}
            LONG_FRAME => {
                assert_eq!(message.remove(0), LONG);
                input.reach("LONG");
            }
            PONG => input.reach("pong"),
            _ => panic!("the device has written a frame of kind {kind}"),
        }
        Some(message)
    }
}
