//! Numbers with suffixes, read exactly: nothing is rounded, and nothing wraps.

use core::fmt::{self, Formatter};

/// Suffixes and what each multiplies by, in rising order. The first of equals is printed.
pub(super) struct Scale(pub &'static [(&'static str, u128)]);

impl Scale {
    /// The value of `text`, if that is a whole number.
    pub(super) fn parse(&self, text: &str) -> Option<u128> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, suffix) = (&text[..end], text[end..].trim_start());
        let &(_, factor) = self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(suffix))?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let scaled = digits(whole.chars().chain(fraction.chars()), 10)?.checked_mul(factor)?;
        let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        scaled.is_multiple_of(divisor).then(|| scaled / divisor)
    }

    /// Prints `value` with the largest suffix that leaves a whole number.
    pub(super) fn print(&self, value: u128, f: &mut Formatter<'_>) -> fmt::Result {
        let mut best = self.0[0];
        for &(suffix, factor) in self.0 {
            if best.1 < factor && factor <= value && value.is_multiple_of(factor) {
                best = (suffix, factor);
            }
        }
        write!(f, "{}{}", value / best.1, best.0)
    }
}

/// The value of hexadecimal `text` that starts with `0x`.
pub(super) fn hexadecimal(text: &str) -> Option<u128> {
    let rest = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    digits(rest.chars(), 16).filter(|_| !rest.is_empty())
}

fn digits(mut text: impl Iterator<Item = char>, radix: u32) -> Option<u128> {
    text.try_fold(0u128, |value, digit| {
        value.checked_mul(radix.into())?.checked_add(digit.to_digit(radix)?.into())
    })
}
