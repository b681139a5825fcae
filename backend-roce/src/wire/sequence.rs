//! Packet sequence numbers, which wrap at 24 bits.

use core::ops::{Add, Sub};

use rclink::device::Psn;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seq(u32);

impl Seq {
    const MASK: u32 = 0xff_ffff;

    pub const fn new(bits: u32) -> Self {
        Self(bits & Self::MASK)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    pub const fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }

    /// Whether it is in the half of all numbers that lies behind `other`.
    pub fn is_before(self, other: Self) -> bool {
        self - other > Self::MASK / 2
    }
}

impl From<Psn> for Seq {
    fn from(psn: Psn) -> Self {
        Self(psn.get())
    }
}

impl Add<u32> for Seq {
    type Output = Self;

    fn add(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }
}

/// The packets from `earlier` up to `self`, counting forward.
impl Sub for Seq {
    type Output = u32;

    fn sub(self, earlier: Self) -> u32 {
        Self::new(self.0.wrapping_sub(earlier.0)).0
    }
}
