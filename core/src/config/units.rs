//! The kinds of value that a setting can have.

use core::fmt::{self, Formatter};
use core::ops::RangeInclusive;
use core::time::Duration;

use super::number::{Scale, hexadecimal};
use crate::{Mtu, Threshold};

/// How values of `T` are spelt.
pub(super) trait Unit<T> {
    fn parse(&self, text: &str) -> Option<T>;
    fn print(&self, value: T, f: &mut Formatter<'_>) -> fmt::Result;
    /// Ends the sentence "It accepts ...".
    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result;
}

const COUNTS: Scale = Scale(&[("", 1), ("K", 1 << 10), ("M", 1 << 20)]);

#[rustfmt::skip]
const SIZES: Scale = Scale(&[
    ("", 1), ("B", 1),
    ("K", 1 << 10), ("KB", 1 << 10), ("KiB", 1 << 10),
    ("M", 1 << 20), ("MB", 1 << 20), ("MiB", 1 << 20),
    ("G", 1 << 30), ("GB", 1 << 30), ("GiB", 1 << 30),
    ("T", 1 << 40), ("TB", 1 << 40), ("TiB", 1 << 40),
]);

const SECOND: u128 = 1_000_000_000;

#[rustfmt::skip]
const TIMES: Scale = Scale(&[
    ("ns", 1), ("us", 1000), ("µs", 1000), ("ms", 1_000_000), ("s", SECOND), ("", SECOND),
    ("m", 60 * SECOND), ("min", 60 * SECOND),
]);

const HUNDREDTHS: Scale = Scale(&[("%", 1), ("", 100)]);

fn integer(text: &str, scale: &Scale) -> Option<u64> {
    hexadecimal(text).or_else(|| scale.parse(text))?.try_into().ok()
}

/// An integer within a range.
pub(super) enum Number {
    Count(RangeInclusive<u64>),
    /// A number of bytes.
    Size(RangeInclusive<u64>),
    /// A percentage, spelt as a fraction.
    Fraction(RangeInclusive<u64>),
}

impl<T: TryFrom<u64> + Into<u64>> Unit<T> for Number {
    fn parse(&self, text: &str) -> Option<T> {
        let (value, range) = match self {
            Self::Count(range) => (integer(text, &COUNTS)?, range),
            Self::Size(range) => (integer(text, &SIZES)?, range),
            Self::Fraction(range) => (HUNDREDTHS.parse(text)?.try_into().ok()?, range),
        };
        T::try_from(value).ok().filter(|_| range.contains(&value))
    }

    fn print(&self, value: T, f: &mut Formatter<'_>) -> fmt::Result {
        let value = value.into();
        match self {
            Self::Count(_) => write!(f, "{value}"),
            Self::Size(_) => SIZES.print(value.into(), f),
            Self::Fraction(_) => write!(f, "{}.{:02}", value / 100, value % 100),
        }
    }

    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (kind, range, remark) = match self {
            Self::Count(range) => ("whole number", range, ""),
            Self::Size(range) => ("size", range, ""),
            Self::Fraction(range) => ("fraction", range, ", in hundredths"),
        };
        let spelt = |value: u64| fmt::from_fn(move |f| self.print(value, f));
        write!(f, "a {kind} from {} to {}{remark}", spelt(*range.start()), spelt(*range.end()))
    }
}

/// Bits, printed in hexadecimal.
pub(super) struct Bits;

impl<T: TryFrom<u128> + Into<u64>> Unit<T> for Bits {
    fn parse(&self, text: &str) -> Option<T> {
        // Without its prefix, 8001 could be meant either way.
        hexadecimal(text)?.try_into().ok()
    }

    fn print(&self, value: T, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", value.into())
    }

    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "a hexadecimal number from 0x0 to {:#x}", u64::MAX >> (64 - 8 * size_of::<T>()))
    }
}

/// A duration of at least this.
pub(super) struct Time(pub Duration);

impl Unit<Duration> for Time {
    fn parse(&self, text: &str) -> Option<Duration> {
        let nanos = TIMES.parse(text)?;
        let time = Duration::new((nanos / SECOND).try_into().ok()?, (nanos % SECOND) as u32);
        (time >= self.0).then_some(time)
    }

    fn print(&self, value: Duration, f: &mut Formatter<'_>) -> fmt::Result {
        TIMES.print(value.as_nanos(), f)
    }

    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a time in ns, us, ms, s or m")?;
        if self.0.is_zero() {
            return Ok(());
        }
        f.write_str(", of at least ")?;
        self.print(self.0, f)
    }
}

/// One of some values, each with its spellings. The first spelling is printed.
pub(super) struct Choice<T: 'static>(pub &'static [(T, &'static [&'static str])]);

impl<T: Copy + PartialEq> Unit<T> for Choice<T> {
    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().find(|(_, words)| is_one_of(text, words)).map(|&(value, _)| value)
    }

    fn print(&self, value: T, f: &mut Formatter<'_>) -> fmt::Result {
        let found = self.0.iter().find(|(known, _)| *known == value);
        f.write_str(found.map_or("?", |(_, words)| words[0]))
    }

    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, (_, words))| {
            let joint = match index {
                0 => "",
                _ if index + 1 == self.0.len() => " or ",
                _ => ", ",
            };
            write!(f, "{joint}{}", words[0])
        })
    }
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// A value, or one of some words for `None`. The first word is printed.
pub(super) struct Or<U>(pub U, pub &'static [&'static str]);

impl<T, U: Unit<T>> Unit<Option<T>> for Or<U> {
    fn parse(&self, text: &str) -> Option<Option<T>> {
        if is_one_of(text, self.1) { Some(None) } else { self.0.parse(text).map(Some) }
    }

    fn print(&self, value: Option<T>, f: &mut Formatter<'_>) -> fmt::Result {
        match value {
            Some(value) => self.0.print(value, f),
            None => f.write_str(self.1[0]),
        }
    }

    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.describe(f)?;
        write!(f, ", or {}", self.1[0])
    }
}

/// A size that is an MTU.
pub(super) struct PacketSize;

impl Unit<Mtu> for PacketSize {
    fn parse(&self, text: &str) -> Option<Mtu> {
        let bytes = SIZES.parse(text)?;
        (1..).map_while(Mtu::from_code).find(|mtu| mtu.bytes() as u128 == bytes)
    }

    fn print(&self, mtu: Mtu, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", mtu.bytes())
    }

    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("256, 512, 1024, 2048 or 4096")
    }
}

/// The size at which a protocol takes over.
pub(super) struct Crossover;

impl Unit<Threshold> for Crossover {
    fn parse(&self, text: &str) -> Option<Threshold> {
        match text {
            _ if is_one_of(text, &["auto"]) => Some(Threshold::Auto),
            _ if is_one_of(text, &["inf", "never"]) => Some(Threshold::Never),
            _ => integer(text, &SIZES).map(Threshold::From),
        }
    }

    fn print(&self, threshold: Threshold, f: &mut Formatter<'_>) -> fmt::Result {
        match threshold {
            Threshold::Auto => f.write_str("auto"),
            Threshold::Never => f.write_str("inf"),
            Threshold::From(bytes) => SIZES.print(bytes.into(), f),
        }
    }

    fn describe(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a size, auto or inf")
    }
}
