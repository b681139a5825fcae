//! The settings that every command starts from, and `rclink config`, which lists them.

use std::fmt::{self, Display, Formatter};
use std::sync::OnceLock;

use anyhow::{Error, Result};
use clap::Args;
use rclink::transport::Progress;
use rclink::{Config, SetupError};
use rclink_host::Allocator;
use rclink_host::environment::{Entry, Settings};
use serde_json::{Value, json};

use crate::output;

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// Reads the environment, and prints its warnings. Until then, the settings are the defaults.
pub fn load() -> Result<()> {
    let settings = Settings::from_env(Config::new())?;
    let settings = SETTINGS.get_or_init(|| settings);
    for warning in settings.warnings() {
        output::note(format_args!("warning: {warning}"));
    }
    if settings.config().progress != Progress::all() {
        output::note("warning: this tool serves both directions, whatever RCLINK_PROGRESS says");
    }
    Ok(())
}

/// The configuration to open with, before a command's own options.
pub fn config() -> Config {
    let mut config = SETTINGS.get().map_or_else(Config::new, |settings| settings.config().clone());
    // No command enables a direction later, so with one off it could only time out.
    config.progress = Progress::all();
    config
}

/// The allocator of a command's storage and buffers.
pub fn allocator() -> Allocator<'static> {
    SETTINGS.get().map_or(Allocator::DEFAULT, Settings::allocator)
}

/// Names the variable, if `error` is a device's refusal of what one set.
pub fn blame(error: Error) -> Error {
    let refusal = error.chain().find_map(|cause| cause.downcast_ref::<SetupError>());
    match refusal.and_then(|refusal| SETTINGS.get()?.variable_behind(refusal)) {
        Some(variable) => error.context(format!("{variable} cannot be applied")),
        None => error,
    }
}

#[derive(Debug, Args)]
pub struct Options {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let entries: Vec<_> = SETTINGS.get().into_iter().flat_map(Settings::entries).collect();
    if options.json {
        output::print_json(&Vec::from_iter(entries.iter().map(to_json)))
    } else {
        output::print(Listing(&entries))
    }
}

fn to_json(entry: &Entry) -> Value {
    let Entry { name, value, default, accepts, meaning, set_by, .. } = entry;
    json!({
        "name": name, "value": value, "default": default,
        "accepts": accepts, "meaning": meaning, "set_by": set_by,
    })
}

/// Prints as a file of variables, which a shell or a service manager can read back.
struct Listing<'a>(&'a [Entry]);

impl Display for Listing<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, entry) in self.0.iter().enumerate() {
            let Entry { name, value, default, accepts, meaning, set_by, .. } = entry;
            let gap = if index == 0 { "" } else { "\n" };
            write!(f, "{gap}# {meaning}.\n# Accepts {accepts}. Default: {default}.")?;
            set_by.iter().try_for_each(|variable| write!(f, " Set by {variable}."))?;
            writeln!(f, "\n{name}={value}")?;
        }
        Ok(())
    }
}
