//! The data that a future's operation moves.

use core::mem::take;

use crate::worker::Parcel;
use crate::{Buffer, Envelope, Error, ReceiveError, Refused, Request};

/// A job's data. Each kind is empty while a request has it.
pub enum Cargo {
    Buffer(Buffer),
    /// The source of a send, or the elastic room of a receive.
    Parcel(Parcel),
}

impl Default for Cargo {
    fn default() -> Self {
        Self::Buffer(Buffer::default())
    }
}

impl Cargo {
    pub const fn is_empty(&self) -> bool {
        match self {
            Self::Buffer(buffer) => buffer.capacity() == 0,
            Self::Parcel(parcel) => parcel.is_empty(),
        }
    }

    /// Has `start` make a request that takes its buffer. A refusal gives that back.
    pub fn start_with_buffer(
        &mut self,
        start: impl FnOnce(Buffer) -> Result<Request<Buffer>, Refused<Buffer>>,
    ) -> Result<Request<Buffer>, Error> {
        let Self::Buffer(buffer) = self else { return Err(Error::Unsupported) };
        start(take(buffer)).map_err(|Refused { error, returned }| {
            *buffer = returned;
            error
        })
    }

    /// The same, for a request that takes data of any type out of a parcel.
    pub fn start_with_parcel(
        &mut self,
        start: impl FnOnce(&mut Parcel) -> Result<Request<Buffer>, Error>,
    ) -> Result<Request<Buffer>, Error> {
        match self {
            Self::Parcel(parcel) => start(parcel),
            Self::Buffer(buffer) => {
                let mut parcel = Parcel::buffer(take(buffer));
                start(&mut parcel).inspect_err(|_| self.reclaim(parcel))
            }
        }
    }

    /// Takes back the data of a request, unless it has some already.
    pub fn reclaim(&mut self, returned: Parcel) {
        match self {
            _ if !self.is_empty() => {}
            Self::Buffer(buffer) => *buffer = returned.open().unwrap_or_default(),
            Self::Parcel(parcel) => *parcel = returned,
        }
    }

    /// Takes a message that has been received into `held`. If that is not its own data, the job
    /// has taken over the request of a dropped future.
    pub fn take_message(
        &mut self,
        mut held: Parcel,
        envelope: Envelope,
    ) -> Result<Envelope, ReceiveError> {
        match self {
            _ if self.is_empty() => self.reclaim(held),
            Self::Parcel(own) if own.is_same_type(&held) => *own = held,
            Self::Parcel(own) => own.copy_from(&held, envelope.len),
            Self::Buffer(own) => {
                let len = envelope.len.min(own.len());
                held.read(&mut own[..len]);
                if len < envelope.len {
                    return Err(ReceiveError { error: Error::Truncated, envelope: Some(envelope) });
                }
            }
        }
        Ok(envelope)
    }
}

/// Where a job's data comes from at the future's first poll, and goes back to at its end.
pub enum Home<'a> {
    None,
    Buffer(&'a mut Buffer),
    Parcel(&'a mut Parcel),
}

impl Home<'_> {
    pub fn take(&mut self) -> Cargo {
        match self {
            Self::None => Cargo::default(),
            Self::Buffer(buffer) => Cargo::Buffer(take(buffer)),
            Self::Parcel(parcel) => Cargo::Parcel(core::mem::replace(parcel, Parcel::EMPTY)),
        }
    }

    pub fn put(&mut self, cargo: Cargo) {
        match (self, cargo) {
            (Self::Buffer(home), Cargo::Buffer(buffer)) => **home = buffer,
            (Self::Parcel(home), Cargo::Parcel(parcel)) => **home = parcel,
            _ => {}
        }
    }
}
