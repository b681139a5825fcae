//! Every relative link in the repository's Markdown leads to a file, and to a heading if it names one.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

/// The Markdown files under `folder`, apart from hidden ones and what Cargo has built.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if name.starts_with('.') || name == "target" || path.join("CACHEDIR.TAG").exists() {
            continue;
        } else if entry.file_type().unwrap().is_dir() {
            found.extend(pages(&path));
        } else if name.ends_with(".md") {
            found.push(path);
        }
    }
    found
}

/// The anchor of each heading, as GitHub spells it.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut words) = (Vec::new(), String::new());
    for event in parse(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(text) | Event::Code(text) => words += &text.to_lowercase(),
            Event::End(TagEnd::Heading(_)) => {
                words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.push(words.replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

/// The targets of the links and images in `text`, the content of `page`, that lead nowhere.
fn broken_links(page: &Path, text: &str) -> Vec<String> {
    let targets = parse(text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let leads_somewhere = |target: &str| {
        let has = |text: &str, anchor: &str| anchors(text).iter().any(|known| known == anchor);
        match target.split_once('#') {
            None => page.with_file_name(target).exists(),
            Some(("", anchor)) => has(text, anchor),
            Some((file, anchor)) => {
                fs::read_to_string(page.with_file_name(file)).is_ok_and(|text| has(&text, anchor))
            }
        }
    };
    let relative = targets.map(String::from).filter(|target| !target.contains("://"));
    relative.filter(|target| !leads_somewhere(target)).collect()
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn no_link_is_broken() {
    let pages = pages(root());
    assert!(pages.contains(&root().join("docs/guide.md")));
    let broken = pages.iter().flat_map(|page| {
        let links = broken_links(page, &fs::read_to_string(page).unwrap());
        links.into_iter().map(move |link| format!("{}: {link}", page.display()))
    });
    assert_eq!(Vec::from_iter(broken), [""; 0]);
}

#[test]
fn the_readme_links_to_every_page_of_the_manual() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    for page in pages(&root().join("docs")) {
        let name = page.strip_prefix(root()).unwrap().display();
        assert!(readme.contains(&format!("]({name})")), "the README does not link to {name}");
    }
}

#[test]
fn missing_files_and_headings_are_found() {
    let text = "# The `a_b` call, twice\n\
        [good](#the-a_b-call-twice) [good](docs/guide.md#guide) [good](docs) `[code](gone.md)`\n\
        [bad](#gone) [bad](gone.md) [bad](docs/guide.md#gone) [bad](gone.md#guide) ![bad](gone.svg)";
    assert_eq!(
        broken_links(&root().join("page.md"), text),
        ["#gone", "gone.md", "docs/guide.md#gone", "gone.md#guide", "gone.svg"]
    );
}
