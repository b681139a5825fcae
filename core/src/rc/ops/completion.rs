//! How an operation ended.

use crate::memory::{Buffers, MAX_GATHER};
use crate::{Buffer, Error};

/// The end of an operation: its status, the buffers it took, and what it fetched.
#[derive(Debug)]
#[must_use = "the operation may have failed"]
pub struct Outcome<'a> {
    pub(crate) status: Result<(), Error>,
    pub(crate) user_data: u64,
    pub(crate) fetched: &'a [u8],
    pub(crate) buffers: heapless::Vec<Buffer, MAX_GATHER>,
}

impl<'a> Outcome<'a> {
    /// Whether it succeeded.
    ///
    /// # Errors
    /// [`Error::ConnectionLost`] or [`Error::Canceled`]. It may have taken effect all the same.
    pub const fn status(&self) -> Result<(), Error> {
        self.status
    }

    /// What [`set_user_data`](super::EndpointOps::set_user_data) attached, or zero.
    pub const fn user_data(&self) -> u64 {
        self.user_data
    }

    /// The bytes that `get_short` or `get_bcopy` fetched. For other operations they are empty.
    ///
    /// # Errors
    /// As for [`status`](Self::status).
    pub fn bytes(&self) -> Result<&'a [u8], Error> {
        self.status.map(|()| self.fetched)
    }

    /// The old value that `atomic_fetch` found, or the word that a get of 4 or 8 bytes fetched.
    ///
    /// # Errors
    /// As for [`status`](Self::status), or
    /// [`Invalid::NothingFetched`](crate::Invalid::NothingFetched) for any other operation.
    pub fn value(&self) -> Result<u64, Error> {
        match *self.bytes()? {
            [a, b, c, d] => Ok(u32::from_ne_bytes([a, b, c, d]).into()),
            ref bytes => Ok(u64::from_ne_bytes(
                bytes.try_into().map_err(|_| crate::Invalid::NothingFetched)?,
            )),
        }
    }

    /// The first buffer that the operation took, whether or not it succeeded.
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffers.into_iter().next()
    }

    /// All the buffers that the operation took, in order, whether or not it succeeded.
    pub fn into_buffers(self) -> Buffers {
        Buffers(self.buffers)
    }
}
