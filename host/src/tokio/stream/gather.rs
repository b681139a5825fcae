//! Cutting the slices of a vectored write into payloads.

use std::borrow::Cow;
use std::io::IoSlice;

/// What is left of some slices.
pub struct Gather<'a> {
    /// It is empty only at the end.
    current: &'a [u8],
    rest: &'a [IoSlice<'a>],
}

impl<'a> Gather<'a> {
    pub fn new(slices: &'a [IoSlice<'a>]) -> Self {
        let mut gather = Self { current: &[], rest: slices };
        gather.skip_empty();
        gather
    }

    pub const fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    /// Takes up to `most` bytes. They are copied only if they lie in several slices, so that a
    /// header and its body share a frame.
    pub fn take(&mut self, most: usize) -> Cow<'a, [u8]> {
        let mut payload = Cow::Borrowed(self.take_contiguous(most));
        while payload.len() < most && !self.is_empty() {
            let next = self.take_contiguous(most - payload.len());
            payload.to_mut().extend_from_slice(next);
        }
        payload
    }

    fn take_contiguous(&mut self, most: usize) -> &'a [u8] {
        let (taken, left) = self.current.split_at(most.min(self.current.len()));
        self.current = left;
        self.skip_empty();
        taken
    }

    fn skip_empty(&mut self) {
        while self.current.is_empty()
            && let Some(next) = self.rest.split_off_first()
        {
            self.current = next;
        }
    }
}
