//! The top-level modules of the core, and those of the TCP device, import one another in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Imports = BTreeMap<String, BTreeSet<String>>;

/// The code of a file, or of all files under a folder, without its comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.lines().flat_map(|line| [line.split("//").next().unwrap(), "\n"]).collect()
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The first segment of each path in the import tree at the start of `text`: `a` of `a::b`, and
/// `a` and `d` of `{a::{b, c}, d}`.
fn roots(text: &str) -> Vec<&str> {
    if !text.starts_with('{') {
        return vec![first_word(text)];
    }
    let mut depth = 0;
    let mut found = Vec::new();
    for (at, c) in text.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => found.push(first_word(&text[at + 1..])),
            _ => {}
        }
    }
    found
}

/// The modules that each module names. A name that the crate root re-exports counts as its module.
fn imports(source: &Path) -> Imports {
    let root = code(&source.join("lib.rs")).replace("\npub use ", "\nuse ");
    let mut homes = BTreeMap::new();
    for export in root.split("\nuse ").skip(1) {
        let (module, names) = export.split_once("::").unwrap();
        let names = names.strip_prefix("ops::").unwrap_or(names);
        homes.extend(roots(names).into_iter().map(|name| (name, module)));
    }
    let mut imports = Imports::new();
    for path in fs::read_dir(source).unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        let text = code(&path);
        let named = text.split("crate::").skip(1).flat_map(roots);
        let used = named.map(|name| *homes.get(name).unwrap_or(&name)).filter(|to| *to != module);
        imports.entry(module.into()).or_default().extend(used.map(String::from));
    }
    imports
}

/// A path of imports from `trail`'s last module that comes back to a module on it.
fn find_cycle<'a>(imports: &'a Imports, trail: &[&'a str]) -> Option<Vec<&'a str>> {
    imports.get(*trail.last()?)?.iter().find_map(|next| {
        let longer = [trail, &[next.as_str()]].concat();
        match trail.iter().position(|module| module == next) {
            Some(start) => Some(longer[start..].to_vec()),
            None => find_cycle(imports, &longer),
        }
    })
}

#[test]
fn no_modules_of_the_core_import_each_other() {
    let imports = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../core/src"));
    assert!(imports["rc"].contains("config"), "re-exports are not followed");
    let cycle = imports.keys().find_map(|module| find_cycle(&imports, &[module]));
    assert_eq!(cycle, None);
}

#[test]
fn no_modules_of_the_tcp_device_import_each_other() {
    let imports = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../backend-tcp/src"));
    assert!(imports["device"].contains("qp"), "imports are not found");
    // The parser makes no system call, so it can be tested on any bytes.
    assert_eq!(Vec::from_iter(&imports["input"]), ["frame"]);
    let cycle = imports.keys().find_map(|module| find_cycle(&imports, &[module]));
    assert_eq!(cycle, None);
}

#[test]
fn a_cycle_is_found_and_named() {
    let edges = [("a", "b"), ("b", "c"), ("c", "b")];
    let imports = Imports::from(edges.map(|(from, to)| (from.into(), [to.into()].into())));
    assert_eq!(find_cycle(&imports, &["a"]), Some(vec!["b", "c", "b"]));
}
