//! What can be wrong with a variable.

use std::fmt::{self, Display, Formatter};

use rclink::SetupError;

/// A variable that was ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// No setting has its name.
    #[non_exhaustive]
    Unknown {
        /// Its name, as it was spelt.
        variable: String,
        /// The nearest name that a setting has, if any is near.
        suggestion: Option<String>,
    },
    /// Another variable sets the same thing, and comes first.
    #[non_exhaustive]
    Overridden {
        /// Its name, as it was spelt.
        variable: String,
        /// The variable that applies.
        by: String,
    },
}

impl Display for Warning {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown { variable, suggestion } => {
                write!(f, "{} is not a setting, and is ignored; ", variable.escape_debug())?;
                match suggestion {
                    Some(name) => write!(f, "did you mean {name}?"),
                    None => f.write_str("`rclink config` lists the settings"),
                }
            }
            Self::Overridden { variable, by } => {
                write!(f, "{variable} is ignored, because {by} sets the same thing")
            }
        }
    }
}

/// A variable whose value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadVariable {
    variable: String,
    value: String,
    reason: String,
}

impl BadVariable {
    /// The variable's name. It may be unset, if it is its default that does not fit the others.
    pub fn variable(&self) -> &str {
        &self.variable
    }

    pub(super) fn refused(variable: String, value: String, accepts: String) -> Self {
        Self { variable, value, reason: format!("is not valid; it accepts {accepts}") }
    }

    pub(super) fn misfit(variable: String, value: String, is_set: bool, cause: SetupError) -> Self {
        let note = if is_set { "" } else { "(its default) " };
        Self { variable, value, reason: format!("{note}does not fit the other settings: {cause}") }
    }
}

impl Display for BadVariable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?} {}", self.variable, self.value, self.reason)
    }
}

impl std::error::Error for BadVariable {}
