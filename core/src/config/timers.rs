//! InfiniBand's five-bit encodings of the two transport timers.

use core::time::Duration;

/// An acknowledgement timeout: 4.096 µs times a power of two, or never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AckTimeout(u8);

impl AckTimeout {
    const UNIT_NANOS: u64 = 4096;
    const NEVER: Self = Self(0);

    /// The encoding nearest to `timeout` by ratio. `None`, or one too long to encode, is never.
    pub fn nearest(timeout: Option<Duration>) -> Self {
        /// The square root of 2, where rounding a logarithm turns upward, as a fraction of 2^16.
        const SQRT_2: u128 = 92_682;
        let nanos = timeout.unwrap_or(Duration::MAX).as_nanos();
        (1..32)
            .find(|code| nanos < ((u128::from(Self::UNIT_NANOS) << code) * SQRT_2) >> 16)
            .map_or(Self::NEVER, Self)
    }

    /// The code for a queue pair's `timeout` attribute.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The time that the code stands for, or `None` for never.
    pub const fn duration(self) -> Option<Duration> {
        match self {
            Self::NEVER => None,
            Self(code) => Some(Duration::from_nanos(Self::UNIT_NANOS << code)),
        }
    }
}

/// The delay that a receiver with no buffer asks of a sender: 10 µs to 655.36 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// The encoding nearest to `delay`. A tie takes the longer.
    pub fn nearest(delay: Duration) -> Self {
        let midpoint = |step| u128::from(Self::nanos(step) + Self::nanos(step + 1)) / 2;
        Self((1..32).find(|&step| delay.as_nanos() < midpoint(step)).unwrap_or(0))
    }

    /// The delay with the low five bits of `code`, as a peer's NAK carries it.
    pub const fn from_code(code: u8) -> Self {
        Self(code & 0x1f)
    }

    /// The code for a queue pair's `min_rnr_timer` attribute.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The time that the code stands for.
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.as_nanos() as u64)
    }

    /// The same time in nanoseconds, which takes no division.
    pub const fn as_nanos(self) -> u32 {
        Self::nanos(if self.0 == 0 { 32 } else { self.0 }) as u32
    }

    /// In units of 10 µs the steps run 1, 2, 3, 4, 6, 8, 12 and so on. Code 0 is the 32nd.
    const fn nanos(step: u8) -> u64 {
        10_000 * if step == 1 { 1 } else { (2 + step as u64 % 2) << (step / 2 - 1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RNR_MICROS: [u64; 32] = [
        10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920, 2560, 3840, 5120,
        7680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880, 163_840, 245_760,
        327_680, 491_520, 655_360,
    ];

    #[test]
    fn ack_timeouts_round_to_the_nearest_power_of_two() {
        let code = |nanos| AckTimeout::nearest(Some(Duration::from_nanos(nanos))).code();
        for exact in 1..32 {
            let nanos = 4096u64 << exact;
            assert_eq!(code(nanos), exact);
            assert_eq!(code(nanos * 141 / 100), exact);
            assert_eq!(code(nanos * 142 / 100), (exact + 1) % 32);
            assert_eq!(AckTimeout(exact).duration(), Some(Duration::from_nanos(nanos)));
        }
        assert_eq!(code(0), 1);
        assert_eq!(code(1_000_000_000), 18);
        assert_eq!(code(u64::MAX), 0);
        assert_eq!(AckTimeout::nearest(None).duration(), None);
    }

    #[test]
    fn rnr_delays_round_to_the_nearest_table_value_and_ties_go_up() {
        let code = |nanos| usize::from(RnrTimer::nearest(Duration::from_nanos(nanos)).code());
        for (index, micros) in RNR_MICROS.into_iter().enumerate() {
            let delay = Duration::from_micros(micros);
            assert_eq!(code(micros * 1000), (index + 1) % 32);
            assert_eq!(RnrTimer::nearest(delay).duration(), delay);
            assert_eq!(RnrTimer::from_code(index as u8 + 1).duration(), delay);
        }
        for (index, pair) in RNR_MICROS.windows(2).enumerate() {
            let tie = (pair[0] + pair[1]) * 500;
            assert_eq!(code(tie - 1), index + 1);
            assert_eq!(code(tie), (index + 2) % 32);
        }
        assert_eq!(code(0), 1);
        assert_eq!(code(1_000_000), 13);
        assert_eq!(RnrTimer::nearest(Duration::MAX).code(), 0);
    }
}
