//! The messages that workers exchange. All fields are little-endian, and nothing is padded.
//!
//! The version is in the [`WorkerAddress`](super::WorkerAddress). Where UCX has the same message,
//! the id is UCX's.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::collections::{Slot, Token};
use crate::device::{AtomicRequest, DeviceKey, MemoryKeys};
use crate::memory::RemoteKey;
use crate::ops::AmId;
use crate::{Access, AtomicMode};

pub const ONLY: AmId = AmId::of::<2>();
pub const FIRST: AmId = AmId::of::<3>();
pub const MIDDLE: AmId = AmId::of::<4>();
pub const LAST: AmId = AmId::of::<5>();
pub const SYNC_ONLY: AmId = AmId::of::<6>();
pub const ANNOUNCE: AmId = AmId::of::<9>();
pub const ANSWER: AmId = AmId::of::<10>();
pub const INVITE: AmId = AmId::of::<11>();
pub const DATA: AmId = AmId::of::<12>();
pub const DELIVERED: AmId = AmId::of::<16>();
pub const ATOMIC: AmId = AmId::of::<20>();
pub const ATOMIC_REPLY: AmId = AmId::of::<21>();
pub const CREDIT: AmId = AmId::of::<24>();
pub const WITHDRAW: AmId = AmId::of::<25>();
pub const FAREWELL: AmId = AmId::of::<26>();
pub const ACTIVE_ONLY: AmId = AmId::of::<27>();
pub const ABORT: AmId = AmId::of::<28>();

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident = $size:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        // The smallest segment has 63 bytes for a message.
        static_assertions::const_assert!($size < 63);
    )*};
}

layouts! {
    /// A request of the side that made it, which the other side only hands back.
    RequestId = 8 {
        bits: U64,
    }

    /// Exposed memory. Its length is that of the transfer.
    Window = 13 {
        is_present: u8,
        key: U32,
        address: U64,
    }

    /// `ONLY` and `ACTIVE_ONLY`: a whole message follows.
    Only = 8 {
        tag: U64,
    }

    /// `SYNC_ONLY`: a whole message follows, and its sender awaits an `ANSWER`.
    SyncOnly = 16 {
        tag: U64,
        sender: RequestId,
    }

    /// `FIRST`: the start of a message follows. Its sender's request is also the message's id.
    First = 25 {
        tag: U64,
        len: U64,
        sender: RequestId,
        /// 0 tagged, 1 synchronous, 2 active.
        class: u8,
    }

    /// `MIDDLE` and `LAST`, by the message's id, and `DATA`, by the receiver's request: bytes follow.
    Fragment = 16 {
        id: RequestId,
        offset: U64,
    }

    /// `ANNOUNCE`: a message whose data waits for an `INVITE`, or for a get and an `ANSWER`.
    Announce = 39 {
        message: First,
        offers_put: u8,
        window: Window,
    }

    /// `INVITE`: send `len` bytes, by puts and `DELIVERED` if there is a window, or as `DATA`. If
    /// the announcement had a window too, the receiver gets the rest, and then answers.
    Invite = 37 {
        sender: RequestId,
        receiver: RequestId,
        len: U64,
        window: Window,
    }

    /// `ANSWER` and `ATOMIC_REPLY`: the end of a request.
    Answer = 17 {
        request: RequestId,
        /// The message was withdrawn, or the atomic was refused.
        is_refusal: u8,
        value: U64,
    }

    /// `WITHDRAW`: forget this message if it has not been matched, and refuse it with an `ANSWER`.
    Withdraw = 16 {
        tag: U64,
        sender: RequestId,
    }

    /// `CREDIT`: this much more of the store is free.
    Credit = 8 {
        messages: U32,
        cells: U32,
    }

    /// `ATOMIC`: perform this with the CPU, and send an `ATOMIC_REPLY`.
    Atomic = 40 {
        request: RequestId,
        address: U64,
        operand: U64,
        expected: U64,
        key: U32,
        registration: U16,
        width: u8,
        /// Add, and, or, xor, swap and compare-swap, from 0.
        opcode: u8,
    }
}

impl RequestId {
    #[inline]
    pub(super) fn new(token: Token) -> Self {
        Self { bits: token.to_bits().into() }
    }

    #[inline]
    pub(super) fn token(self) -> Token {
        Token::from_bits(self.bits.get())
    }
}

impl PartialEq for RequestId {
    fn eq(&self, other: &Self) -> bool {
        self.bits == other.bits
    }
}

impl Atomic {
    /// The operation's fields, with no target yet.
    pub(super) fn of(request: AtomicRequest) -> Self {
        use crate::Atomic::{Add, And, CompareSwap, Or, Swap, Xor};
        let (opcode, operand, expected) = match request.operation() {
            Add(operand) => (0, operand, 0),
            And(operand) => (1, operand, 0),
            Or(operand) => (2, operand, 0),
            Xor(operand) => (3, operand, 0),
            Swap(operand) => (4, operand, 0),
            CompareSwap { expected, new } => (5, new, expected),
        };
        let (operand, expected, width) = (operand.into(), expected.into(), request.width() as u8);
        Self { opcode, operand, expected, width, ..Self::default() }
    }

    pub(super) fn operation(&self) -> Option<AtomicRequest> {
        use crate::Atomic::{Add, And, CompareSwap, Or, Swap, Xor};
        let (new, expected) = (self.operand.get(), self.expected.get());
        let operations =
            [Add(new), And(new), Or(new), Xor(new), Swap(new), CompareSwap { expected, new }];
        let operation = *operations.get(usize::from(self.opcode))?;
        match self.width {
            4 => Some(operation.map(|word| word as u32).into()),
            8 => Some(operation.into()),
            _ => None,
        }
    }
}

impl Window {
    pub(super) fn of(exposure: Option<RemoteKey>) -> Self {
        exposure.map_or_else(Self::default, |key| {
            let target = key.target(false);
            Self { is_present: 1, key: target.key.get().into(), address: target.address.into() }
        })
    }

    /// The key to its first `len` bytes, if it is present.
    pub(super) fn key(self, len: usize, access: Access) -> Option<RemoteKey> {
        let (address, len, key) = (self.address.get(), len as u64, DeviceKey::new(self.key.get()));
        let key = RemoteKey::new(
            address,
            len,
            MemoryKeys::new(key, key),
            access,
            AtomicMode::Device,
            Slot::FIRST,
        );
        (self.is_present != 0 && address.checked_add(len).is_some()).then_some(key)
    }
}
