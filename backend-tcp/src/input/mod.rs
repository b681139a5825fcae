//! Cutting what a socket delivers into frames.

use rclink::device::{MAX_LONG_HEAD, Piece};

use crate::frame::{HEADER_LEN, Header};

/// The room for one read, beside that for a message which has come in part.
const READ_BYTES: usize = 64 << 10;
/// A read that is likely to meet a payload which can go straight to its place takes only this much.
const SHORT_READ_BYTES: usize = 512;

/// What comes next in the stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Message(&'a [u8]),
    /// The head of a long message, and a piece of its payload behind that.
    Piece(&'a [u8]),
    Ping,
    Pong,
    /// The peer has broken the format. Nothing more can be read.
    Malformed,
}

/// A long message whose payload is arriving.
#[derive(Debug)]
struct Long {
    head: [u8; MAX_LONG_HEAD],
    head_len: usize,
    /// The bytes of the payload that have been delivered, and those that have not.
    delivered: usize,
    left: usize,
}

#[derive(Debug, Default)]
pub struct Input {
    /// The unread bytes start at least `MAX_LONG_HEAD` in, so that a head fits in front of them.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    segment: usize,
    long: Option<Long>,
    /// Which piece the latest frame was, if it was one.
    piece: Option<Piece>,
    /// The latest payload was large, and was read straight to its place.
    is_direct: bool,
}

impl Input {
    /// For a peer whose messages have up to `segment` bytes.
    pub fn new(segment: usize) -> Self {
        let buffer = vec![0; MAX_LONG_HEAD + HEADER_LEN + segment + READ_BYTES];
        Self { buffer, start: MAX_LONG_HEAD, end: MAX_LONG_HEAD, segment, ..Self::default() }
    }

    /// Has `read` add to the unread bytes, which hold no whole frame. Gives what that returns.
    pub fn fill<E>(
        &mut self,
        read: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        if self.start == self.end || self.buffer.len() - self.end < READ_BYTES / 2 {
            self.buffer.copy_within(self.start..self.end, MAX_LONG_HEAD);
            self.end -= self.start - MAX_LONG_HEAD;
            self.start = MAX_LONG_HEAD;
        }
        let limit = if self.is_direct { self.end + SHORT_READ_BYTES } else { self.buffer.len() };
        let len = read(&mut self.buffer[self.end..limit])?;
        self.is_direct = false;
        self.end += len;
        Ok(len)
    }

    /// The next header and what follows it, once all is here that must come before a frame is given.
    /// The header is `None` if it is malformed.
    fn peek(&self) -> Option<(Option<Header>, &[u8])> {
        let (header, rest) = self.buffer[self.start..self.end].split_first_chunk()?;
        let header = Header::parse(*header, self.segment);
        let needed = match header {
            Some(Header::Message(len)) => len,
            Some(Header::Long { head, .. }) => head + 1,
            _ => 0,
        };
        Some((header, rest.get(..needed)?))
    }

    /// Whether [`next`](Self::next) has something to give.
    pub fn has_frame(&self) -> bool {
        if self.long.is_some() { self.start < self.end } else { self.peek().is_some() }
    }

    /// The next frame, if that is a message which has come whole.
    pub fn peek_message(&self) -> Option<&[u8]> {
        match self.long.is_none().then(|| self.peek())?? {
            (Some(Header::Message(_)), message) => Some(message),
            _ => None,
        }
    }

    /// Passes over the message that [`peek_message`](Self::peek_message) gave.
    pub const fn skip_message(&mut self, len: usize) {
        self.start += HEADER_LEN + len;
    }

    pub fn next(&mut self) -> Option<Frame<'_>> {
        self.piece = None;
        if self.long.is_some() {
            return self.next_piece();
        }
        let (Some(header), _) = self.peek()? else { return Some(Frame::Malformed) };
        self.start += HEADER_LEN;
        let body = self.start;
        match header {
            Header::Ping => Some(Frame::Ping),
            Header::Pong => Some(Frame::Pong),
            Header::Message(len) => {
                self.start += len;
                Some(Frame::Message(&self.buffer[body..self.start]))
            }
            Header::Long { head: head_len, payload } => {
                self.start += head_len;
                let mut head = [0; MAX_LONG_HEAD];
                head[..head_len].copy_from_slice(&self.buffer[body..self.start]);
                self.long = Some(Long { head, head_len, delivered: 0, left: payload });
                self.next_piece()
            }
        }
    }

    fn next_piece(&mut self) -> Option<Frame<'_>> {
        let long = self.long.as_ref().filter(|_| self.start < self.end)?;
        let len = long.left.min(self.end - self.start);
        let first = self.start - long.head_len;
        self.buffer[first..self.start].copy_from_slice(&long.head[..long.head_len]);
        self.piece = Some(Piece::new(long.delivered, len, long.left - len));
        self.start += len;
        self.count_payload(len);
        Some(Frame::Piece(&self.buffer[first..self.start]))
    }

    pub const fn piece(&self) -> Option<Piece> {
        self.piece
    }

    /// Has `read` take up to so many bytes of the present payload from the socket, past the buffer.
    pub fn bypass(&mut self, read: impl FnOnce(usize) -> usize) -> usize {
        let Some(long) = self.long.as_ref().filter(|_| self.start == self.end) else { return 0 };
        self.is_direct = long.delivered + long.left >= READ_BYTES;
        let len = read(long.left);
        self.count_payload(len);
        len
    }

    fn count_payload(&mut self, len: usize) {
        if let Some(long) = &mut self.long {
            long.delivered += len;
            long.left -= len;
        }
        self.long.take_if(|long| long.left == 0);
    }
}

#[cfg(test)]
mod tests;
