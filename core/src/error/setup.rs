//! Errors from opening, connecting and registering.

use core::fmt;

use super::Error;
use crate::features::HAS_ERROR_TEXT;

/// The class of a [`SetupError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(target_os = "none", repr(u32))]
pub enum SetupErrorKind {
    /// A setting or an argument is wrong.
    Invalid,
    /// The device cannot do what was asked.
    Unsupported,
    /// A library, a device or a port is missing or down.
    Unavailable,
    /// A limit of the configuration, the device or the process has been reached.
    Exhausted,
    /// What is needed is being released. Call `progress` and retry.
    TryAgain,
    /// This device has no path to the peer.
    Unreachable,
    /// The device or the operating system failed.
    Device,
}

/// A set-up step that failed: which one, with what value, and what to do about it.
///
/// It prints as `step (value unit): remedy (os error N)`. Without the feature `error-text`, its kind
/// stands in the place of the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SetupError {
    kind: SetupErrorKind,
    step: &'static str,
    value: Option<u64>,
    unit: &'static str,
    limit: Option<u64>,
    remedy: &'static str,
    os_error: Option<i32>,
}

impl SetupError {
    /// An error in `step`, which is an action ("registering memory") or a setting's name.
    #[inline(always)]
    pub const fn new(kind: SetupErrorKind, step: &'static str, remedy: &'static str) -> Self {
        let remedy = if HAS_ERROR_TEXT { remedy } else { "" };
        Self { kind, step, value: None, unit: "", limit: None, remedy, os_error: None }
    }

    /// Adds the value that was asked for. `unit` may be empty.
    #[must_use]
    pub const fn with_value(self, value: u64, unit: &'static str) -> Self {
        Self { value: Some(value), unit, ..self }
    }

    /// Adds the limit that the value ran into.
    #[must_use]
    pub const fn with_limit(self, limit: u64) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Adds the operating system's error number.
    #[must_use]
    pub const fn with_os_error(self, code: i32) -> Self {
        Self { os_error: Some(code), ..self }
    }

    /// The class of the error.
    pub const fn kind(&self) -> SetupErrorKind {
        self.kind
    }

    /// The action that failed, or the name of the setting that was refused.
    pub const fn step(&self) -> &'static str {
        self.step
    }

    /// The value that was asked for, if there was one.
    pub const fn value(&self) -> Option<u64> {
        self.value
    }

    /// The operating system's error number, if it gave one.
    pub const fn os_error(&self) -> Option<i32> {
        self.os_error
    }

    #[inline(always)]
    pub(crate) const fn invalid(step: &'static str, remedy: &'static str) -> Self {
        Self::new(SetupErrorKind::Invalid, step, remedy)
    }

    /// The error of a set-up `step` that was given an endpoint it cannot use.
    pub(crate) const fn for_endpoint(step: &'static str, error: Error) -> Self {
        match error {
            Error::Invalid(_) => Self::invalid(step, "the endpoint is destroyed, or not from here"),
            _ => Self::invalid(step, "the endpoint has failed; create another"),
        }
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, step, unit, remedy, .. } = self;
        f.write_str(step)?;
        if let Some(value) = self.value {
            write!(f, " ({value}{}{unit}", if unit.is_empty() { "" } else { " " })?;
            self.limit.map_or(Ok(()), |limit| write!(f, ", limit {limit}"))?;
            f.write_str(")")?;
        }
        if HAS_ERROR_TEXT { write!(f, ": {remedy}") } else { write!(f, ": {kind:?}") }?;
        self.os_error.map_or(Ok(()), |code| write!(f, " (os error {code})"))
    }
}

impl core::error::Error for SetupError {}
