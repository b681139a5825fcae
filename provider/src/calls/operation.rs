//! What the many calls of each operation have in common.

use super::{list, own};
use crate::abi::*;
use crate::domain::Shared;
use crate::endpoint::{Call, Endpoint, Parts, Side};
use crate::errno::{Result, ensure};
use crate::vector::Address;

/// The flags that a call of the `msg` form may give to anything that it transmits.
pub const TRANSMIT_FLAGS: u64 = crate::info::TX_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA;

/// Where a call's flags come from.
#[derive(Clone, Copy)]
pub enum Flags {
    /// The endpoint's defaults, with this remote CQ data.
    Default(Option<u64>),
    /// Those of an `inject` call, with this remote CQ data.
    Inject(Option<u64>),
    /// The call's own, of which only the `allowed` are valid.
    Given { flags: u64, allowed: u64, data: u64 },
}

#[derive(Clone, Copy)]
pub struct Arguments {
    pub endpoint: *mut fid_ep,
    pub parts: (*const iovec, usize),
    pub address: u64,
    pub context: Context,
    pub flags: Flags,
}

impl Arguments {
    /// Checks the arguments, and has `start` start the operation on the `side` of the endpoint that this picks.
    ///
    /// # Safety
    /// They are those of a caller that keeps to the manual.
    #[inline(always)]
    pub unsafe fn run<R>(
        self,
        side: impl FnOnce(&Endpoint) -> &Side,
        start: impl FnOnce(&mut Endpoint, &mut Shared, Call<'_>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the caller's promise.
        let handle = unsafe { own(self.endpoint) }?;
        // SAFETY: likewise.
        let parts = unsafe { Parts::new(list(self.parts.0, self.parts.1)?) }?;
        handle.with(
            #[inline(always)]
            move |endpoint, shared| {
                let call = self.to_call(parts, side(endpoint))?;
                start(endpoint, shared, call)
            },
        )
    }

    #[inline(always)]
    fn to_call<'a>(self, parts: Parts<'a>, side: &Side) -> Result<Call<'a>> {
        let with_data = |flags, data: Option<u64>| {
            data.map_or((flags, 0), |data| (flags | FI_REMOTE_CQ_DATA, data))
        };
        let (flags, data) = match self.flags {
            Flags::Default(data) => with_data(side.default_flags, data),
            Flags::Inject(data) => with_data(FI_INJECT, data),
            Flags::Given { flags, allowed, data } => {
                ensure(flags & !allowed == 0, FI_EBADFLAGS).and(Ok((flags, data)))?
            }
        };
        let is_silent = matches!(self.flags, Flags::Inject(_));
        Ok(Call {
            parts,
            address: Address(self.address),
            context: self.context,
            flags,
            data,
            is_silent,
        })
    }
}

#[inline(always)]
pub const fn transmit_side(endpoint: &Endpoint) -> &Side {
    &endpoint.setup.transmit
}

#[inline(always)]
pub const fn receive_side(endpoint: &Endpoint) -> &Side {
    &endpoint.setup.receive
}

/// Defines calls that each put their arguments in order for one function. They differ in constants,
/// which fold away because each has a closure of its own with that function inlined.
macro_rules! calls {
    ($($name:ident($($argument:tt: $type:ty),*) => $body:expr;)*) => {$(
        unsafe extern "C" fn $name($($argument: $type),*) -> isize {
            // SAFETY: the caller keeps to the manual.
            super::started(#[inline(always)] move || unsafe { $body })
        }
    )*};
}

/// The [`Arguments`] of a call that has one buffer, a list of them, or a struct.
macro_rules! arguments {
    ($endpoint:ident, [$start:ident, $len:ident], $address:ident, $context:expr, $flags:expr) => {
        arguments!(
            $endpoint,
            (&iovec { iov_base: $start, iov_len: $len }, 1),
            $address,
            $context,
            $flags
        )
    };
    ($endpoint:ident, $message:ident, $flags:ident within $allowed:expr) => {
        arguments!(
            $endpoint,
            ($message.msg_iov, $message.iov_count),
            $message.addr,
            $message.context,
            Flags::Given { flags: $flags, allowed: $allowed, data: $message.data }
        )
    };
    ($endpoint:ident, $parts:expr, $address:expr, $context:expr, $flags:expr) => {
        Arguments {
            endpoint: $endpoint,
            parts: $parts,
            address: $address,
            context: $context,
            flags: $flags,
        }
    };
}

pub(super) use {arguments, calls};
