//! Atomic operations: what they are, and what they make of a word.

use super::Word;

/// An atomic operation with its operands. The word's type gives the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "uct_atomic_op_t")]
pub enum Atomic<W> {
    /// Adds, wrapping.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
    /// Stores the operand.
    Swap(W),
    /// Stores `new` if the word equals `expected`.
    CompareSwap {
        /// What the word must be. The old value equals this if the store happened.
        expected: W,
        /// What it then becomes.
        new: W,
    },
}

flags! {
    /// A set of atomic operations.
    pub struct AtomicKinds: u8 {
        /// [`Atomic::Add`].
        const ADD = 1 << 0;
        /// [`Atomic::And`].
        const AND = 1 << 1;
        /// [`Atomic::Or`].
        const OR = 1 << 2;
        /// [`Atomic::Xor`].
        const XOR = 1 << 3;
        /// [`Atomic::Swap`].
        const SWAP = 1 << 4;
        /// [`Atomic::CompareSwap`].
        const COMPARE_SWAP = 1 << 5;
    }
}

/// Who performs the atomic operations on a region. A NIC's atomics are not atomic against a
/// CPU's, so a region has one or the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum AtomicMode {
    /// The device does. The region's owner can load and store words, but not update them.
    Device,
    /// A CPU does. A device takes part only if its atomics are a CPU's.
    Cpu,
}

/// An [`Atomic`] of either width, as a device receives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AtomicRequest {
    operation: Atomic<u64>,
    width: u8,
}

impl<W: Word> From<Atomic<W>> for AtomicRequest {
    fn from(atomic: Atomic<W>) -> Self {
        Self { operation: atomic.map(Into::into), width: size_of::<W>() as u8 }
    }
}

impl<W> Atomic<W> {
    /// The same operation, on operands of another type.
    pub(crate) fn map<V>(self, convert: impl Fn(W) -> V) -> Atomic<V> {
        match self {
            Self::Add(operand) => Atomic::Add(convert(operand)),
            Self::And(operand) => Atomic::And(convert(operand)),
            Self::Or(operand) => Atomic::Or(convert(operand)),
            Self::Xor(operand) => Atomic::Xor(convert(operand)),
            Self::Swap(operand) => Atomic::Swap(convert(operand)),
            Self::CompareSwap { expected, new } => {
                Atomic::CompareSwap { expected: convert(expected), new: convert(new) }
            }
        }
    }
}

impl AtomicRequest {
    /// The operation, with its operands zero-extended.
    pub const fn operation(self) -> Atomic<u64> {
        self.operation
    }

    /// The width in bytes: 4 or 8.
    pub const fn width(self) -> usize {
        self.width as usize
    }

    /// Which operation it is.
    pub const fn kind(self) -> AtomicKinds {
        match self.operation {
            Atomic::Add(_) => AtomicKinds::ADD,
            Atomic::And(_) => AtomicKinds::AND,
            Atomic::Or(_) => AtomicKinds::OR,
            Atomic::Xor(_) => AtomicKinds::XOR,
            Atomic::Swap(_) => AtomicKinds::SWAP,
            Atomic::CompareSwap { .. } => AtomicKinds::COMPARE_SWAP,
        }
    }

    /// What the operation makes of `old`, before truncation to the width.
    pub(crate) const fn apply(self, old: u64) -> u64 {
        match self.operation {
            Atomic::Add(operand) => old.wrapping_add(operand),
            Atomic::And(operand) => old & operand,
            Atomic::Or(operand) => old | operand,
            Atomic::Xor(operand) => old ^ operand,
            Atomic::Swap(operand) => operand,
            Atomic::CompareSwap { expected, new } if old == expected => new,
            Atomic::CompareSwap { .. } => old,
        }
    }
}
