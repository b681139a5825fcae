//! Prints one line for each thing that a program can rely on in a crate: `api-lister FILE.json`.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use public_api::PublicItem;
use regex_lite::{Captures, Regex};

/// Markers that the compiler derives, and that a stable program cannot name or need not.
const UNPROMISED: [&str; 5] =
    ["Freeze for", "StructuralPartialEq for", "UnwindSafe for", "UnsafeUnpin for", " !core::"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: api-lister FILE.json")?;
    let name = Path::new(&path).file_stem().and_then(|stem| stem.to_str()).ok_or("no file name")?;
    let api = public_api::Builder::from_rustdoc_json(&path).omit_blanket_impls(true).build()?;

    // The methods of a trait's implementation are the trait's, and stand there.
    let trait_impls: HashSet<_> =
        api.items().filter(|item| is_trait_impl(&item.to_string())).map(PublicItem::id).collect();
    let is_inherited =
        |item: &PublicItem| item.parent_id().is_some_and(|id| trait_impls.contains(&id));
    let paths = Regex::new(r"\b([a-z_0-9]+)::(?:[a-z_0-9]+::)*")?;
    // A type's layout and the number of its private fields are not promised.
    let layout = Regex::new(r"#\[repr\([^\]]*\)\] |\(_(, _)*\)$")?;
    let lines: BTreeSet<_> = api
        .items()
        .map(|item| (is_inherited(item), item.to_string()))
        .filter(|(is_inherited, line)| !is_inherited || line.starts_with("pub type"))
        .map(|(_, line)| line)
        .filter(|line| !line.starts_with("impl") || is_trait_impl(line))
        .filter(|line| !UNPROMISED.iter().any(|marker| line.contains(marker)))
        .map(|line| without_private_detail(&line, name, &paths))
        .map(|line| layout.replace_all(&line, "").into_owned())
        .collect();
    lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}

fn is_trait_impl(line: &str) -> bool {
    line.starts_with("impl") && line.contains(" for ")
}

/// Leaves out what can change without breaking a program. Only the item itself keeps its path,
/// since rustdoc names other types by the module that defines them, which may be private.
fn without_private_detail(line: &str, own_crate: &str, paths: &Regex) -> String {
    // The derived bounds name the types of private fields.
    let is_derived = line.starts_with("impl") && line.contains("Format for ");
    let line = line.split_once(" where ").filter(|_| is_derived).map_or(line, |(head, _)| head);
    // A bound on an associated type comes without its colon.
    let line = line.replace("Itemcore::", "Item: core::");
    let subject = line.find(" for ").filter(|_| line.starts_with("impl")).unwrap_or(0);
    let mut has_seen_item = false;
    let shorten = |path: &Captures<'_>| {
        let is_item = !has_seen_item
            && &path[1] == own_crate
            && path.get(0).is_some_and(|path| path.start() >= subject);
        has_seen_item |= is_item;
        match &path[1] {
            _ if is_item => path[0].to_owned(),
            "alloc" | "core" | "std" => String::new(),
            first => format!("{first}::"),
        }
    };
    paths.replace_all(&line, shorten).into_owned()
}
