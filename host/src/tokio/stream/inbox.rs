//! The bytes of a stream that have arrived, and have not been read.

use std::collections::VecDeque;

use tokio::io::ReadBuf;

use super::limits::MAX_SPARE_BYTES;

/// Frames share chunks of this length, so that a peer cannot make each byte cost an allocation.
const CHUNK: usize = 8 << 10;

/// Chunks that have been read, for any of a worker's streams to fill again. If they were freed, the
/// allocator would give their pages back after each window, and faults would take most of the time.
#[derive(Debug, Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_else(|| Vec::with_capacity(CHUNK))
    }

    fn put(&mut self, mut chunk: Vec<u8>) {
        if self.0.len() < MAX_SPARE_BYTES / CHUNK {
            chunk.clear();
            self.0.push(chunk);
        }
    }
}

/// It gives up each chunk once that has been read, so an idle stream holds none.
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

    pub fn push(&mut self, mut bytes: &[u8], spares: &mut Spares) {
        while !bytes.is_empty() {
            match self.chunks.back_mut().filter(|last| last.len() < CHUNK) {
                Some(last) => {
                    let (fitting, rest) = bytes.split_at(bytes.len().min(CHUNK - last.len()));
                    last.extend_from_slice(fitting);
                    bytes = rest;
                }
                None => self.chunks.push_back(spares.take()),
            }
        }
    }

    /// Moves as much as fits into `into`, and gives how much that was.
    pub fn read(&mut self, into: &mut ReadBuf<'_>, spares: &mut Spares) -> usize {
        let room = into.remaining();
        while let Some(first) = self.chunks.front().filter(|_| into.remaining() > 0) {
            let len = into.remaining().min(first.len() - self.offset);
            into.put_slice(&first[self.offset..][..len]);
            self.offset += len;
            if let Some(chunk) = self.chunks.pop_front_if(|first| first.len() == self.offset) {
                spares.put(chunk);
                self.offset = 0;
            }
        }
        room - into.remaining()
    }
}
