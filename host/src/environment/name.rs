//! Which setting a variable's name means, or was meant to.

use super::{Key, Warning};

pub(super) const PREFIX: &str = "RCLINK_";

/// Left to test suites, the project's own among them.
const RESERVED: &str = "TEST_";

/// UCX's levels. As there, the most specific wins.
const LEVELS: [&str; 4] = ["RC_VERBS_", "RC_", "IB_", ""];

/// Second names that UCX has for a setting.
const ALIASES: [(&str, &str); 1] = [("TX_MAX_WR", "TX_QUEUE_LEN")];

/// Names that UCX has retired, and the setting that each was probably meant to be.
const RETIRED: [(&str, &str); 3] = [
    ("MAX_SHORT", "TX_MIN_INLINE"),
    ("MAX_BCOPY", "SEG_SIZE"),
    ("TX_NUM_GET_OPS", "TX_NUM_GET_BYTES"),
];

/// The name of one of our variables. Of two for one setting, the lesser wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    level: usize,
    /// In upper case, with no prefix and no level.
    bare: String,
    spelling: String,
}

impl Name {
    pub fn parse(spelling: String) -> Option<Self> {
        let upper = spelling.trim().to_ascii_uppercase();
        let rest = upper.strip_prefix(PREFIX).filter(|rest| !rest.starts_with(RESERVED))?;
        let level = LEVELS.iter().position(|level| rest.starts_with(level))?;
        Some(Self { level, bare: rest[LEVELS[level].len()..].to_owned(), spelling })
    }

    pub fn key(&self) -> Option<Key> {
        let name = self.look_up(&ALIASES).unwrap_or(&self.bare);
        Key::all().find(|key| key.name() == name)
    }

    pub fn into_spelling(self) -> String {
        self.spelling
    }

    /// What to say of a name that has no key.
    pub fn into_warning(self) -> Warning {
        let successor = self.look_up(&RETIRED).map(|name| format!("{PREFIX}{name}"));
        let suggestion = successor.or_else(|| nearest(&self.bare).map(Key::variable));
        Warning::Unknown { variable: self.spelling, suggestion }
    }

    fn look_up(&self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        table.iter().find(|(name, _)| *name == self.bare).map(|&(_, other)| other)
    }
}

/// The setting whose name or field is a few slips from `name`, or else contains it.
fn nearest(name: &str) -> Option<Key> {
    let slips = |key: Key| distance(name, key.name()).min(distance(name, key.field()));
    let closest = Key::all().min_by_key(|&key| slips(key))?;
    if slips(closest) <= (name.len() / 3).clamp(1, 3) {
        return Some(closest);
    }
    Key::all().find(|key| name.len() >= 3 && key.name().contains(name))
}

/// The edit distance between two names, whatever their case.
fn distance(a: &str, b: &str) -> usize {
    strsim::levenshtein(&a.to_ascii_uppercase(), &b.to_ascii_uppercase())
}
