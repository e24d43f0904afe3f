//! Every link in the docs leads to a file, and to a heading of that file.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag};

use super::folder;

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    headings.map(anchor).collect()
}

/// The file and the anchor of each link that stays in the repository.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let text = fs::read_to_string(page).unwrap();
    let targets = Parser::new(&text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let split = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        (if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) }, anchor.to_owned())
    };
    targets.filter(|target| !target.contains("://")).map(|target| split(&target)).collect()
}

fn pages(folders: &[&str]) -> Vec<PathBuf> {
    let files = folders.iter().flat_map(|name| fs::read_dir(folder(name)).unwrap());
    files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .collect()
}

const MANUAL: [&str; 3] = ["docs/guides", "docs/reference", "docs/internals"];

#[test]
fn no_link_in_the_docs_is_broken() {
    let mut broken = Vec::new();
    for page in [pages(&["."]), pages(&MANUAL)].concat() {
        for (file, anchor) in links(&page) {
            if !file.exists() || !(anchor.is_empty() || anchors(&file).contains(&anchor)) {
                broken.push(format!("{}: {}#{anchor}", page.display(), file.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_lists_every_page() {
    let listed = Vec::from_iter(links(&folder("README.md")).into_iter().map(|(file, _)| file));
    let missing = Vec::from_iter(pages(&MANUAL).into_iter().filter(|page| !listed.contains(page)));
    assert!(missing.is_empty(), "{missing:?}");
}
