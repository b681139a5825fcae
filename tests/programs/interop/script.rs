//! What the two programs agree on. tests/interop/script.h says the same in C.

use std::sync::LazyLock;

use rclink::transport::AmId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ucx,
    Rclink,
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Short,
    Bcopy,
    Zcopy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    Short,
    ShortIov,
    Bcopy,
    Zcopy,
}

pub const LAYOUTS: [Layout; 4] = [Layout::Short, Layout::ShortIov, Layout::Bcopy, Layout::Zcopy];

/// Bytes that each side exposes.
pub const AREA: usize = 1 << 18;
/// Messages before the other side replies.
pub const BURST: usize = 16;
pub const ADDS: u64 = 50;

// No two bytes are alike, and the sums carry and wrap.
pub const FIRST_WORD: u64 = 0xf1e2_d3c4_b5a6_9788;
pub const ADDEND: u64 = 0x0102_0304_0506_0708;
pub const SWAPPED: u64 = 0x1122_3344_5566_7788;

/// Places in the noise at which a pattern can start.
const SEEDS: usize = 65_521;
/// Untouched bytes before each transfer.
const GAP: usize = 3;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut state = 1u32;
    let mut next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    (0..AREA + SEEDS).map(|_| next()).collect()
});

/// The longest messages that a side can send.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_short: usize,
    pub max_segment: usize,
}

impl Side {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ucx => "ucx",
            Self::Rclink => "rclink",
        }
    }

    /// The first `len` bytes of its pattern number `n`.
    pub fn pattern(self, n: usize, len: usize) -> &'static [u8] {
        &NOISE[(2 * n + self as usize) * 7919 % SEEDS..][..len]
    }

    /// Its message number `n`. A layout's lengths are the longest, the shortest, and then any.
    pub fn message(self, limits: Limits, n: usize) -> (Layout, AmId, &'static [u8]) {
        let layout = LAYOUTS[n % LAYOUTS.len()];
        let min = if layout == Layout::Short { 8 } else { 0 };
        let max = if layout < Layout::Bcopy { limits.max_short } else { limits.max_segment };
        let len = match n / LAYOUTS.len() % 32 {
            0 => max,
            1 => min,
            _ => min + ((n * 2_654_435_761) >> 8) % (max - min + 1),
        };
        let id = AmId::new(((n + n / AmId::COUNT) % AmId::COUNT) as u8).unwrap();
        (layout, id, self.pattern(n, len))
    }
}

/// The form, offset and length of each put or get.
pub fn transfers() -> impl Iterator<Item = (Form, usize, usize)> {
    use Form::{Bcopy, Short, Zcopy};
    let forms = [Short, Short, Bcopy, Bcopy, Bcopy, Zcopy, Zcopy, Zcopy];
    let lens = [1, 61, 1, 4097, 8192, 65, 4096, 200_003];
    forms.into_iter().zip(lens).scan(0, |end, (form, len)| {
        *end += GAP + len;
        Some((form, *end - len, len))
    })
}
