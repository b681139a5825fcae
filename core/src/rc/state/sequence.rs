//! Wrapping numbers for the work requests of one endpoint.

use core::ops::{Add, Sub};

use crate::collections::Token;
use crate::device::WrId;

/// The count of work requests posted up to and including one. Those in flight span less than half
/// its range, so their order survives the wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seq(u16);

impl Seq {
    /// Whether this work request is `other`, or was posted before it.
    pub const fn is_up_to(self, other: Self) -> bool {
        other.0.wrapping_sub(self.0) as i16 >= 0
    }

    /// The id of this WR. `token_bits` has the endpoint's slot and generation, so a late completion
    /// cannot reach the next endpoint in the same slot.
    pub const fn wr_id(self, token_bits: u64) -> WrId {
        WrId::new(token_bits | self.0 as u64)
    }

    /// Undoes [`wr_id`](Self::wr_id).
    #[inline]
    pub const fn of_wr_id(id: WrId) -> (Token, Self) {
        (Token::from_bits(id.get()), Self(id.get() as u16))
    }
}

/// Three below the wrap, so that every connection crosses it at once and no bug can hide there.
impl Default for Seq {
    fn default() -> Self {
        Self(u16::MAX - 2)
    }
}

impl Add<u16> for Seq {
    type Output = Self;

    #[inline]
    fn add(self, wrs: u16) -> Self {
        Self(self.0.wrapping_add(wrs))
    }
}

impl Sub for Seq {
    type Output = u16;

    #[inline]
    fn sub(self, earlier: Self) -> u16 {
        self.0.wrapping_sub(earlier.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_distance_hold_across_the_wrap() {
        for start in [Seq(0), Seq(0x7fff), Seq::default()] {
            assert!(start.is_up_to(start));
            for distance in [1, 3, 4, 16_385] {
                let later = start + distance;
                assert!(start.is_up_to(later) && !later.is_up_to(start));
                assert_eq!(later - start, distance);
            }
        }
    }
}
