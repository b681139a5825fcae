//! Completion queues and counters.

use std::collections::VecDeque;
use std::ffi::{CString, c_int};
use std::ptr::null_mut;

use rclink::{Envelope, Error, Peer};

use crate::abi::*;
use crate::domain::EndpointId;
use crate::endpoint::UNTAGGED;
use crate::errno::Errno;

/// Why an operation has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Worker(Error),
    Provider(Errno),
}

impl Failure {
    pub fn errno(self) -> c_int {
        match self {
            Self::Worker(error) => Errno::from(error).0,
            Self::Provider(Errno(errno)) => errno,
        }
    }

    pub fn text(self) -> String {
        match self {
            Self::Worker(error) => error.to_string(),
            Self::Provider(Errno(FI_ENOKEY)) => "the target has no region with this key".into(),
            Self::Provider(Errno(errno)) => std::io::Error::from_raw_os_error(errno).to_string(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Worker(error)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// Each smaller format is the start of this one.
    pub entry: fi_cq_tagged_entry,
    pub failure: Option<Failure>,
    /// The bytes of a message that did not fit.
    pub overflow: usize,
    pub source: Option<(EndpointId, Peer)>,
}

impl Completion {
    #[inline]
    pub const fn new(op_context: Context, flags: u64) -> Self {
        let entry =
            fi_cq_tagged_entry { op_context, flags, len: 0, buf: null_mut(), data: 0, tag: 0 };
        Self { entry, failure: None, overflow: 0, source: None }
    }

    #[inline]
    pub fn with_status(self, status: Result<(), impl Into<Failure>>) -> Self {
        Self { failure: status.err().map(Into::into), ..self }
    }

    /// Describes a message, of which up to `room` bytes have been taken.
    #[inline]
    pub fn with_message(mut self, endpoint: EndpointId, envelope: Envelope, room: usize) -> Self {
        self.entry.len = envelope.len.min(room);
        self.overflow = envelope.len - self.entry.len;
        self.entry.tag = envelope.tag.0 & !UNTAGGED;
        if let Some(data) = envelope.data {
            self.entry.flags |= FI_REMOTE_CQ_DATA;
            self.entry.data = data.into();
        }
        Self { source: Some((endpoint, envelope.source)), ..self }
    }
}

/// It grows as it must, so it never overruns.
#[derive(Debug, Default)]
pub struct Queue {
    pub completions: VecDeque<Completion>,
    /// That of the last error entry that was read.
    pub last_failure: Option<Failure>,
    /// What `fi_cq_strerror` last returned.
    pub error_text: CString,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    pub successes: u64,
    pub errors: u64,
}

impl Counter {
    #[inline]
    pub const fn count(&mut self, has_succeeded: bool) {
        let total = if has_succeeded { &mut self.successes } else { &mut self.errors };
        *total = total.wrapping_add(1);
    }
}
