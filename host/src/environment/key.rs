//! The settings of a host: those of a `Config`, and the order of allocation methods.

use rclink::settings::{self, Setting};

use super::{PREFIX, Values};
use crate::AllocMethod::{self, Device, Heap, Huge, Mmap, Thp};

pub(super) const DEFAULT_ALLOC: [AllocMethod; 5] = [Device, Huge, Thp, Mmap, Heap];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Config(&'static Setting),
    Alloc,
}

impl Key {
    pub fn all() -> impl Iterator<Item = Self> {
        settings::all().map(Self::Config).chain([Self::Alloc])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Config(setting) => setting.name(),
            Self::Alloc => "ALLOC",
        }
    }

    /// What Rust calls it.
    pub fn field(self) -> &'static str {
        match self {
            Self::Config(setting) => setting.field(),
            Self::Alloc => "allocator",
        }
    }

    pub fn variable(self) -> String {
        format!("{PREFIX}{}", self.name())
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Config(setting) => setting.meaning(),
            Self::Alloc => "The ways to allocate storage and buffers, in the order to try them",
        }
    }

    pub fn accepts(self) -> String {
        match self {
            Self::Config(setting) => setting.accepts().to_string(),
            Self::Alloc => format!("one or more of {}, with commas between", list(&DEFAULT_ALLOC)),
        }
    }

    pub fn value(self, values: &Values) -> String {
        match self {
            Self::Config(setting) => setting.value(&values.config).to_string(),
            Self::Alloc => list(&values.alloc),
        }
    }

    /// Whether `text` was accepted.
    pub fn set(self, values: &mut Values, text: &str) -> bool {
        match self {
            Self::Config(setting) => setting.set(&mut values.config, text).is_ok(),
            Self::Alloc => parse_list(text).map(|methods| values.alloc = methods).is_some(),
        }
    }
}

const fn spellings(method: AllocMethod) -> &'static [&'static str] {
    match method {
        Device => &["md", "device"],
        Huge => &["huge"],
        Thp => &["thp"],
        Mmap => &["mmap"],
        Heap => &["heap"],
    }
}

fn list(methods: &[AllocMethod]) -> String {
    Vec::from_iter(methods.iter().map(|&method| spellings(method)[0])).join(",")
}

fn parse_list(text: &str) -> Option<Vec<AllocMethod>> {
    let mut methods = Vec::new();
    for word in text.to_ascii_lowercase().split(',').map(str::trim) {
        let method = DEFAULT_ALLOC.into_iter().find(|&method| spellings(method).contains(&word))?;
        if !methods.contains(&method) {
            methods.push(method);
        }
    }
    Some(methods)
}
