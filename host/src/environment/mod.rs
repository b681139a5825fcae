//! Settings from `RCLINK_<NAME>` variables. Nothing else in the library reads the environment.
//!
//! ```
//! use rclink::Config;
//! use rclink_host::{Backend, environment::Settings};
//!
//! let settings = Settings::from_env(Config::new())?;
//! for warning in settings.warnings() {
//!     eprintln!("warning: {warning}");
//! }
//! let worker = settings.allocator().open_worker([Backend::Loopback], settings.config())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod key;
mod name;
mod problem;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;

use rclink::{Config, SetupError, settings};

use self::key::Key;
use self::name::{Name, PREFIX};
pub use self::problem::{BadVariable, Warning};
use crate::allocator::ALLOCATING;
use crate::{AllocMethod, Allocator};

/// A [`Config`] and an [`Allocator`], as some variables have changed them.
#[derive(Clone, Debug)]
pub struct Settings {
    values: Values,
    defaults: Values,
    /// The variable that set each setting.
    sources: Vec<(Key, String)>,
    warnings: Vec<Warning>,
}

#[derive(Clone, Debug)]
struct Values {
    config: Config,
    alloc: Vec<AllocMethod>,
}

/// One setting, for showing to a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The usual name of its variable, such as `RCLINK_SEG_SIZE`.
    pub name: String,
    /// Its value, spelt so that the variable would accept it.
    pub value: String,
    /// Its value if no variable sets it.
    pub default: String,
    /// The values that it takes.
    pub accepts: String,
    /// What it does, in a line.
    pub meaning: &'static str,
    /// The variable that set it, as that was spelt.
    pub set_by: Option<String>,
}

impl Settings {
    /// Applies this process's environment to `defaults`.
    ///
    /// # Errors
    /// Names a variable whose value is bad, or does not fit the other settings.
    #[doc(alias = "uct_md_iface_config_read", alias = "ucp_config_read")]
    pub fn from_env(defaults: Config) -> Result<Self, BadVariable> {
        Self::from_vars(defaults, std::env::vars_os())
    }

    /// Applies names and values to `defaults`. Names that do not start with `RCLINK_` are skipped.
    ///
    /// # Errors
    /// Names a variable whose value is bad, or does not fit the other settings.
    pub fn from_vars(
        defaults: Config,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self, BadVariable> {
        // No name or value has a replacement character, so what is not UTF-8 matches none.
        let text = |text: &OsStr| text.to_string_lossy().into_owned();
        let ours = variables.into_iter().filter_map(|(name, value)| {
            Some((Name::parse(text(name.as_ref()))?, text(value.as_ref())))
        });
        let mut ours: Vec<_> = ours.collect();
        ours.sort();

        let defaults = Values { config: defaults, alloc: key::DEFAULT_ALLOC.to_vec() };
        let mut settings =
            Self { values: defaults.clone(), defaults, sources: Vec::new(), warnings: Vec::new() };
        for (name, value) in ours {
            settings.apply(name, value)?;
        }
        settings.config().validate().map_err(|cause| settings.misfit(cause))?;
        Ok(settings)
    }

    /// The configuration, which is valid.
    pub fn config(&self) -> &Config {
        &self.values.config
    }

    /// An allocator with the methods of `RCLINK_ALLOC`, for buffers and for opening.
    pub fn allocator(&self) -> Allocator<'_> {
        Allocator::new(&self.values.alloc)
    }

    /// The variables that were ignored, and why. Nothing has printed them.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Every setting.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        Key::all().map(|key| Entry {
            name: key.variable(),
            value: key.value(&self.values),
            default: key.value(&self.defaults),
            accepts: key.accepts(),
            meaning: key.meaning(),
            set_by: self.source(key).map(str::to_owned),
        })
    }

    /// The variable that set what `error` refuses: a device may not be able to apply a valid value.
    pub fn variable_behind(&self, error: &SetupError) -> Option<&str> {
        let alloc = (error.step() == ALLOCATING).then_some(Key::Alloc);
        self.source(settings::refused_by(error).map(Key::Config).or(alloc)?)
    }

    fn source(&self, key: Key) -> Option<&str> {
        self.sources.iter().find(|(set, _)| *set == key).map(|(_, variable)| variable.as_str())
    }

    /// The first variable for a setting wins.
    fn apply(&mut self, name: Name, value: String) -> Result<(), BadVariable> {
        let Some(key) = name.key() else {
            self.warnings.push(name.into_warning());
            return Ok(());
        };
        let variable = name.into_spelling();
        if let Some(by) = self.source(key).map(str::to_owned) {
            self.warnings.push(Warning::Overridden { variable, by });
        } else if key.set(&mut self.values, &value) {
            self.sources.push((key, variable));
        } else {
            return Err(BadVariable::refused(variable, value, key.accepts()));
        }
        Ok(())
    }

    fn misfit(&self, cause: SetupError) -> BadVariable {
        let Some(key) = settings::refused_by(&cause).map(Key::Config) else {
            return BadVariable::misfit(format!("{PREFIX}*"), String::new(), true, cause);
        };
        let variable = self.source(key).map_or_else(|| key.variable(), str::to_owned);
        BadVariable::misfit(variable, key.value(&self.values), self.source(key).is_some(), cause)
    }
}
