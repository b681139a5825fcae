//! What the choice of a protocol depends on, other than the size and the peer.

use crate::memory::MemoryKind;

/// An operation whose protocol depends on its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Operation {
    /// A tagged or an active message.
    Send,
    /// A tagged message whose send ends only once it has been matched.
    SynchronousSend,
    /// A put.
    Put,
    /// A get.
    Get,
}

impl Operation {
    /// Every operation.
    pub const ALL: &[Self] = &[Self::Send, Self::SynchronousSend, Self::Put, Self::Get];

    /// Its name in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Send => "tag_send",
            Self::SynchronousSend => "tag_send_sync",
            Self::Put => "put",
            Self::Get => "get",
        }
    }
}

/// How the local data is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Datatype {
    /// In one piece.
    Contiguous,
    /// In this many buffers.
    Scatter(u8),
    /// Behind [`Pack`](crate::Pack) or [`Unpack`](crate::Unpack).
    Packed,
}

flags! {
    /// Protocols that one operation has found it cannot use.
    pub(crate) struct Restrictions: u8 {
        /// The peer's unexpected queue has no room for the payload.
        const NO_EAGER = 1 << 0;
        /// The memory could not be registered.
        const NO_REGISTERING = 1 << 1;
        /// One of the two sides lacks the feature `rndv`.
        const NO_RENDEZVOUS = 1 << 2;
    }
}

/// What is being done, and with what memory. Start from [`Selector::new`], and assign fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Selector {
    /// The operation.
    pub operation: Operation,
    /// The layout of its data.
    pub datatype: Datatype,
    /// The kind of its memory.
    pub memory: MemoryKind,
    /// Whether it joins a stream, so that its cost is the time that it adds, not the time that it
    /// takes. That is so of a request that starts while others to its peer are running.
    pub pipelined: bool,
    /// Whether the data is lent by a blocking call or a scope. It is then never exposed to the peer.
    pub is_lent: bool,
    pub(crate) restrictions: Restrictions,
}

impl Selector {
    /// A single operation on unregistered memory that its request owns, such as a vector.
    pub const fn new(operation: Operation) -> Self {
        Self {
            operation,
            datatype: Datatype::Contiguous,
            memory: MemoryKind::Unregistered,
            pipelined: false,
            is_lent: false,
            restrictions: Restrictions::empty(),
        }
    }

    /// All of it, and the device that serves it, in one word.
    #[inline]
    pub(crate) const fn key(self, device: u8) -> Key {
        let (class, count) = match self.datatype {
            Datatype::Contiguous => (0, 1),
            Datatype::Scatter(count) => (1, count),
            Datatype::Packed => (2, 0),
        };
        let flags =
            self.restrictions.bits() << 2 | (self.is_lent as u8) << 1 | self.pipelined as u8;
        let (operation, memory) = (self.operation as u8, self.memory as u8);
        Key(u64::from_le_bytes([operation, flags, class, memory, device, count, 0, 0]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(u64);
