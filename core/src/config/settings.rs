//! Every field of a [`Config`] by name, as text in UCX's units.
//!
//! This reads nothing by itself. `rclink_host::environment` feeds it the environment, and firmware
//! can feed it a console or a file.
//!
//! ```
//! use rclink::{Config, settings};
//!
//! let mut config = Config::new();
//! let setting = settings::find("seg_size").unwrap();
//! setting.set(&mut config, " 16 KiB ")?;
//! assert_eq!(config.segment_size, 16_384);
//! assert_eq!(setting.value(&config).to_string(), "16K");
//!
//! let error = setting.set(&mut config, "16 kilos").unwrap_err();
//! assert_eq!(error.to_string(), "SEG_SIZE accepts a size from 64 to 16M");
//! # Ok::<(), settings::BadValue>(())
//! ```

use core::fmt::{self, Display, Formatter};

use super::fields::SETTINGS;
use crate::{Config, SetupError};

/// One field of a [`Config`], with its name and its units.
#[doc(alias = "ucs_config_field_t")]
pub struct Setting {
    pub(super) name: &'static str,
    pub(super) field: &'static str,
    pub(super) meaning: &'static str,
    pub(super) describe: fn(&mut Formatter<'_>) -> fmt::Result,
    pub(super) parse: fn(&mut Config, &str) -> Option<()>,
    pub(super) print: fn(&Config, &mut Formatter<'_>) -> fmt::Result,
}

/// Every setting, in the order of [`Config`]'s fields.
pub fn all() -> impl ExactSizeIterator<Item = &'static Setting> + Clone {
    SETTINGS.iter()
}

/// The setting with this name, in any letter case.
pub fn find(name: &str) -> Option<&'static Setting> {
    all().find(|setting| setting.name.eq_ignore_ascii_case(name.trim()))
}

/// The setting that `error` refuses, if it is about one.
pub fn refused_by(error: &SetupError) -> Option<&'static Setting> {
    all().find(|setting| setting.field == error.step())
}

impl Setting {
    /// Its name, which is UCX's wherever UCX has the setting.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The name of its field in [`Config`] or [`WorkerConfig`](crate::WorkerConfig).
    pub const fn field(&self) -> &'static str {
        self.field
    }

    /// What it does, in a line.
    pub fn meaning(&self) -> &'static str {
        self.meaning.trim_start().trim_end_matches('.')
    }

    /// The values that it takes, such as "a size from 64 to 16M".
    pub fn accepts(&self) -> impl Display + use<> {
        fmt::from_fn(self.describe)
    }

    /// Its value in `config`. If that is valid, [`set`](Self::set) reads it back exactly.
    pub fn value<'a>(&self, config: &'a Config) -> impl Display + use<'a> {
        let print = self.print;
        fmt::from_fn(move |f| print(config, f))
    }

    /// Assigns the value that `text` spells, in any letter case and with any spaces around it.
    /// Limits that depend on other settings are left to [`Config::validate`].
    ///
    /// # Errors
    /// If it is not one that the setting [`accepts`](Self::accepts). `config` is then unchanged.
    #[doc(alias = "uct_config_modify")]
    pub fn set(&'static self, config: &mut Config, text: &str) -> Result<(), BadValue> {
        (self.parse)(config, text.trim()).ok_or(BadValue(self))
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Setting {}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Setting {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{=str}", self.name);
    }
}

/// Text that a setting does not accept. It prints what the setting does accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct BadValue(&'static Setting);

impl Display for BadValue {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} accepts {}", self.0.name, self.0.accepts())
    }
}

impl core::error::Error for BadValue {}
