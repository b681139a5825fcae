//! The operations of fi_atomic(3), on each type.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::*;
use crate::errno::{Errno, Result, ensure};

/// The three families of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicKind {
    Update,
    Fetch,
    Compare,
}

impl AtomicKind {
    pub const ALL: [Self; 3] = [Self::Update, Self::Fetch, Self::Compare];
}

/// An operation that is valid for its type and its call.
#[derive(Clone, Copy, Debug)]
pub struct AtomicOp {
    pub kind: AtomicKind,
    pub datatype: c_int,
    pub op: c_int,
}

/// Evaluates `$body` with `$number` as the type for a datatype, or gives `None`. Rust has no `long double`.
macro_rules! with_type {
    ($datatype:expr, $number:ident => $body:expr) => {
        with_type!(@ $datatype, $number, $body;
            FI_INT8 i8, FI_UINT8 u8, FI_INT16 i16, FI_UINT16 u16, FI_INT32 i32, FI_UINT32 u32,
            FI_INT64 i64, FI_UINT64 u64, FI_INT128 i128, FI_UINT128 u128, FI_FLOAT f32, FI_DOUBLE f64,
            FI_FLOAT_COMPLEX [f32; 2], FI_DOUBLE_COMPLEX [f64; 2])
    };
    (@ $datatype:expr, $number:ident, $body:expr; $($name:ident $type:ty),*) => {
        match $datatype {
            $($name => {
                type $number = $type;
                Some($body)
            })*
            _ => None,
        }
    };
}

trait Number: Copy + PartialEq + FromBytes + IntoBytes + Immutable {
    const ZERO: Self;
    const ONE: Self;

    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;

    /// Whether it is less than `other`. Complex numbers have no order.
    fn is_below(self, _other: Self) -> Option<bool> {
        None
    }

    /// The result of an operation on bits, which only integers have.
    fn bitwise(self, _op: c_int, _operand: Self, _mask: Self) -> Option<Self> {
        None
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;

            fn sum(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            fn is_below(self, other: Self) -> Option<bool> {
                Some(self < other)
            }

            fn bitwise(self, op: c_int, operand: Self, mask: Self) -> Option<Self> {
                match op {
                    FI_BOR => Some(self | operand),
                    FI_BAND => Some(self & operand),
                    FI_BXOR => Some(self ^ operand),
                    FI_MSWAP => Some(operand & mask | self & !mask),
                    _ => None,
                }
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            fn sum(self, other: Self) -> Self {
                self + other
            }

            fn product(self, other: Self) -> Self {
                self * other
            }

            fn is_below(self, other: Self) -> Option<bool> {
                Some(self < other)
            }
        }

        /// A complex number: its real part, and then its imaginary one.
        impl Number for [$type; 2] {
            const ZERO: Self = [0.0, 0.0];
            const ONE: Self = [1.0, 0.0];

            fn sum(self, other: Self) -> Self {
                [self[0] + other[0], self[1] + other[1]]
            }

            fn product(self, other: Self) -> Self {
                [self[0] * other[0] - self[1] * other[1], self[0] * other[1] + self[1] * other[0]]
            }
        }
    )*};
}

integers!(i8 u8 i16 u16 i32 u32 i64 u64 i128 u128);
floats!(f32 f64);

/// The target's new value, or `None` if the type has no such operation.
fn apply<N: Number>(op: c_int, old: N, operand: N, compared: N) -> Option<N> {
    let truth = |is_true| if is_true { N::ONE } else { N::ZERO };
    let swap_if = |does_swap| if does_swap { operand } else { old };
    let (is_old_true, is_operand_true) = (old != N::ZERO, operand != N::ZERO);
    Some(match op {
        FI_MIN => swap_if(operand.is_below(old)?),
        FI_MAX => swap_if(old.is_below(operand)?),
        FI_SUM => old.sum(operand),
        FI_PROD => old.product(operand),
        FI_LOR => truth(is_old_true || is_operand_true),
        FI_LAND => truth(is_old_true && is_operand_true),
        FI_LXOR => truth(is_old_true != is_operand_true),
        FI_ATOMIC_READ => old,
        FI_ATOMIC_WRITE => operand,
        FI_CSWAP => swap_if(compared == old),
        FI_CSWAP_NE => swap_if(compared != old),
        FI_CSWAP_LE => swap_if(compared.is_below(old)? || compared == old),
        FI_CSWAP_LT => swap_if(compared.is_below(old)?),
        FI_CSWAP_GE => swap_if(old.is_below(compared)? || compared == old),
        FI_CSWAP_GT => swap_if(old.is_below(compared)?),
        _ => old.bitwise(op, operand, compared)?,
    })
}

/// Replaces the number at `place` by what `change` makes of it, and gives the old one.
///
/// An aligned one of up to 8 bytes is changed by the CPU's own atomics, since an MPI may use those on the
/// same memory. For any other, the domain's lock keeps the atomics apart. Nothing is stored unless it changes.
///
/// # Safety
/// `place` is valid for reads, and for writes if `change` changes anything.
unsafe fn update<N: Number>(place: NonNull<u8>, change: impl Fn(N) -> N) -> N {
    macro_rules! atomically {
        ($atomic:ty, $word:ty) => {{
            let number = |word: $word| N::read_from_bytes(word.as_bytes()).unwrap_or(N::ZERO);
            let changed = |word| {
                <$word>::read_from_bytes(change(number(word)).as_bytes())
                    .ok()
                    .filter(|&new| new != word)
            };
            // SAFETY: the caller's promise, and the place is aligned.
            let word = unsafe { <$atomic>::from_ptr(place.cast().as_ptr()) };
            number(word.fetch_update(SeqCst, SeqCst, changed).unwrap_or_else(|old| old))
        }};
    }
    match (size_of::<N>(), place.addr().get() % size_of::<N>()) {
        (1, _) => atomically!(AtomicU8, u8),
        (2, 0) => atomically!(AtomicU16, u16),
        (4, 0) => atomically!(AtomicU32, u32),
        (8, 0) => atomically!(AtomicU64, u64),
        // SAFETY: the caller's promise.
        _ => unsafe {
            let old = place.cast::<N>().read_unaligned();
            if change(old).as_bytes() != old.as_bytes() {
                place.cast::<N>().write_unaligned(change(old));
            }
            old
        },
    }
}

impl AtomicOp {
    /// # Errors
    /// `FI_EOPNOTSUPP` for a type, an operation or a call that do not go together.
    pub fn new(kind: AtomicKind, datatype: c_int, op: c_int) -> Result<Self> {
        let suits_call = match kind {
            AtomicKind::Update => op < FI_CSWAP && op != FI_ATOMIC_READ,
            AtomicKind::Fetch => op < FI_CSWAP,
            AtomicKind::Compare => op >= FI_CSWAP,
        };
        let suits_type = with_type!(datatype, N => apply(op, N::ZERO, N::ZERO, N::ZERO).is_some());
        ensure(suits_call && suits_type.ok_or(Errno(FI_EOPNOTSUPP))?, FI_EOPNOTSUPP)?;
        Ok(Self { kind, datatype, op })
    }

    /// The bytes of one element.
    pub fn width(self) -> usize {
        with_type!(self.datatype, N => size_of::<N>()).unwrap_or(1)
    }

    /// The bytes of its operands, its values to compare and its results, for a target of `len` bytes.
    pub fn lengths(self, len: usize) -> [usize; 3] {
        let has = [
            self.op != FI_ATOMIC_READ,
            self.kind == AtomicKind::Compare,
            self.kind != AtomicKind::Update,
        ];
        has.map(|has| if has { len } else { 0 })
    }

    /// What the target's registration must grant.
    pub fn access(self) -> u64 {
        match self.kind {
            AtomicKind::Update => FI_REMOTE_WRITE,
            _ if self.op == FI_ATOMIC_READ => FI_REMOTE_READ,
            _ => FI_REMOTE_READ | FI_REMOTE_WRITE,
        }
    }

    /// Performs it on each element of the `len` bytes at `place`. The slices have its [`lengths`](Self::lengths).
    ///
    /// # Safety
    /// Those bytes are valid for its [`access`](Self::access).
    pub unsafe fn perform(
        self,
        place: NonNull<u8>,
        len: usize,
        (operands, compared): (&[u8], &[u8]),
        old: &mut [u8],
    ) {
        with_type!(self.datatype, N => for at in (0..len).step_by(size_of::<N>()) {
            let range = at..at + size_of::<N>();
            let [operand, compared] = [operands, compared].map(|values| {
                values.get(range.clone()).and_then(|bytes| N::read_from_bytes(bytes).ok()).unwrap_or(N::ZERO)
            });
            let change = |value| apply(self.op, value, operand, compared).unwrap_or(value);
            // SAFETY: the caller's promise.
            let value = unsafe { update(place.add(at), change) };
            old.get_mut(range).into_iter().for_each(|result| result.copy_from_slice(value.as_bytes()));
        });
    }
}
