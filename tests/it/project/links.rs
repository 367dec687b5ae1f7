//! The documentation has no broken links, and the README links to every page.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::assertions::assert_contains;
use crate::support::files::{get_test_path, list_files};

fn list_doc_pages() -> impl Iterator<Item = PathBuf> {
    list_files(&get_test_path("../docs"))
        .into_iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

/// Reads `page` without its code blocks.
fn read_prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Returns the anchor that code-hosting sites generate for `line`, if it is a heading.
fn parse_anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    Some(title.chars().filter(|&character| character.is_alphanumeric() || "-_".contains(character)).collect())
}

#[test]
fn every_link_resolves_to_a_file_and_every_anchor_to_a_heading() {
    let other_pages =
        ["../README.md", "../CHANGELOG.md", "../fuzz/README.md", "data/README.md"].map(get_test_path);
    let mut link_count = 0;
    let mut broken_links = Vec::new();
    for page in list_doc_pages().chain(other_pages) {
        let text = read_prose(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading =
                || read_prose(&target).lines().filter_map(parse_anchor).any(|anchor| anchor == heading);
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken_links.push(format!("{}: {link}", page.display()));
            }
            link_count += 1;
        }
    }
    assert!(
        link_count > 0 && broken_links.is_empty(),
        "of {link_count} links, these are broken: {broken_links:#?}"
    );
}

#[test]
fn the_readme_has_a_row_for_every_page() {
    let readme = read_prose(&get_test_path("../README.md"));
    for page in list_doc_pages() {
        assert_contains(&readme, &format!("](docs/{}) |", page.file_name().unwrap().display()));
    }
}
