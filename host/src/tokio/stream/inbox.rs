//! The bytes of a stream that have arrived, and have not been read.

use std::collections::VecDeque;

use tokio::io::ReadBuf;

/// Short frames share a chunk, so that a peer cannot make each byte cost an allocation.
const MIN_CHUNK: usize = 2048;

/// Each chunk is freed once it has been read, so an idle stream holds none.
#[derive(Debug, Default)]
pub struct Inbox {
    /// All but the last are full.
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first has been read.
    offset: usize,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        if let Some(last) = self.chunks.back_mut() {
            let (fitting, rest) = bytes.split_at(bytes.len().min(last.capacity() - last.len()));
            last.extend_from_slice(fitting);
            bytes = rest;
        }
        if !bytes.is_empty() {
            let mut chunk = Vec::with_capacity(bytes.len().max(MIN_CHUNK));
            chunk.extend_from_slice(bytes);
            self.chunks.push_back(chunk);
        }
    }

    /// Moves as much as fits into `into`, and gives how much that was.
    pub fn read(&mut self, into: &mut ReadBuf<'_>) -> usize {
        let room = into.remaining();
        while let Some(first) = self.chunks.front().filter(|_| into.remaining() > 0) {
            let len = into.remaining().min(first.len() - self.offset);
            into.put_slice(&first[self.offset..][..len]);
            self.offset += len;
            if self.offset == first.len() {
                self.chunks.pop_front();
                self.offset = 0;
            }
        }
        room - into.remaining()
    }
}
