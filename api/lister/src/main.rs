//! Prints one line for each thing that a program can rely on in a crate: `api-lister FILE.json`.

use std::collections::{BTreeSet, HashSet};

/// Markers that the compiler derives, and that a stable program cannot name or need not.
const UNPROMISED: [&str; 5] =
    ["Freeze for", "StructuralPartialEq for", "UnwindSafe for", "UnsafeUnpin for", " !core::"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: api-lister FILE.json")?;
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;

    // The methods of a trait's implementation are the trait's, and stand there.
    let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
    let trait_impls: HashSet<_> =
        api.items().filter(|item| is_trait_impl(&item.to_string())).map(|item| item.id()).collect();
    let lines: BTreeSet<_> = api
        .items()
        .map(|item| {
            (item.parent_id().is_some_and(|id| trait_impls.contains(&id)), item.to_string())
        })
        .filter(|(is_inherited, line)| !is_inherited || line.starts_with("pub type"))
        .map(|(_, line)| line)
        .filter(|line| !line.starts_with("impl") || is_trait_impl(line))
        .filter(|line| !UNPROMISED.iter().any(|marker| line.contains(marker)))
        .collect();
    lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}
