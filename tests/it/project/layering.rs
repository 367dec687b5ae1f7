//! Imports go in one direction only: down the table of modules in `docs/architecture.md`, and without a cycle among the
//! files and subdirectories of any directory. Unit tests are exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

use crate::support::files::{get_test_path, list_files};

/// The crate roots and the bodies of the fuzz targets, which are above all modules.
const TOP_LEVEL_FILES: [&str; 3] = ["fuzzing.rs", "lib.rs", "main.rs"];

type ModulePath = Vec<String>;

/// Collects the paths that a file mentions in `use` items and in code.
#[derive(Default)]
struct PathCollector {
    paths: Vec<ModulePath>,
}

impl PathCollector {
    fn add_use_tree(&mut self, mut path: ModulePath, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use_tree(path, &step.tree);
            }
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|item| self.add_use_tree(path.clone(), item));
            }
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.paths.push(path);
            }
            syn::UseTree::Glob(_) => self.paths.push(path),
        }
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident == "tests" {
            return;
        }
        let first_inner_index = self.paths.len();
        visit::visit_item_mod(self, item);
        for path in &mut self.paths[first_inner_index..] {
            // In an inline module, `super` is the file itself.
            if path[0] == "super" {
                path[0] = "self".into();
            }
        }
    }
}

/// Adds the source files under `directory`, which holds the children of `module`.
fn collect_modules(directory: &Path, module: &[String], modules: &mut BTreeMap<ModulePath, PathBuf>) {
    for path in list_files(directory) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let child_module = [module, std::slice::from_ref(&name)].concat();
        match name.as_str() {
            "tests" | "main" => {}
            _ if path.is_dir() => collect_modules(&path, &child_module, modules),
            "mod" | "lib" => _ = modules.insert(module.to_vec(), path),
            _ if path.extension().is_some_and(|extension| extension == "rs") => {
                modules.insert(child_module, path);
            }
            _ => {}
        }
    }
}

/// Each pair of different files of a crate in which the first imports from the second.
fn find_imports(source_directory: &Path) -> BTreeSet<(ModulePath, ModulePath)> {
    let mut modules = BTreeMap::new();
    collect_modules(source_directory, &[], &mut modules);
    let mut imports = BTreeSet::new();
    for (importer, file) in &modules {
        let source = fs::read_to_string(file).unwrap();
        assert!(!source.contains("crate::{"), "{} must import each module by itself", file.display());
        let mut collector = PathCollector::default();
        collector.visit_file(&syn::parse_file(&source).unwrap());
        for path in collector.paths {
            let mut imported = importer.clone();
            for segment in path {
                match segment.as_str() {
                    "crate" => imported.clear(),
                    "super" => _ = imported.pop(),
                    "self" => {}
                    _ if modules.contains_key(&[&imported[..], std::slice::from_ref(&segment)].concat()) => {
                        imported.push(segment);
                    }
                    _ => break,
                }
            }
            if imported != *importer {
                imports.insert((importer.clone(), imported));
            }
        }
    }
    imports
}

#[test]
fn no_module_imports_one_that_is_above_it() {
    let (_, table) = include_str!("../../../docs/architecture.md").split_once("| In `src/` |").unwrap();
    let rows = table.lines().skip(2).take_while(|line| !line.is_empty());
    let entries: Vec<_> = rows.map(|row| row.split('`').nth(1).unwrap().trim_end_matches('/')).collect();
    let source_directory = get_test_path("../src");
    let listed: BTreeSet<_> =
        entries.iter().chain(&TOP_LEVEL_FILES).map(|entry| source_directory.join(entry)).collect();
    assert_eq!(listed, list_files(&source_directory).into_iter().collect());

    let find_row = |module: &ModulePath| {
        entries
            .iter()
            .position(|entry| module.first().is_some_and(|name| name == entry.trim_end_matches(".rs")))
    };
    for (importer, imported) in find_imports(&source_directory) {
        if let Some((importer_row, imported_row)) = find_row(&importer).zip(find_row(&imported)) {
            assert!(imported_row >= importer_row, "{importer:?} imports {imported:?}, which is above it");
        }
    }
}

#[test]
fn the_entries_of_a_directory_form_no_import_cycle() {
    let mut cyclic_imports = BTreeSet::new();
    for source_directory in ["../src", "../crates/sepal-filter/src"] {
        // An import is an edge between two entries of the deepest directory that contains both files.
        let mut edges = BTreeSet::new();
        for (importer, imported) in find_imports(&get_test_path(source_directory)) {
            let depth = importer.iter().zip(&imported).take_while(|(left, right)| left == right).count();
            let get_entry = |module: &ModulePath| {
                format!(
                    "{source_directory}/{}/{}",
                    module[..depth].join("/"),
                    module.get(depth).map_or("mod", String::as_str)
                )
            };
            edges.insert((get_entry(&importer), get_entry(&imported)));
        }
        // An edge on a cycle has a predecessor and a successor. Removing the others until none is left leaves the cycles.
        loop {
            let previous_edges = edges.clone();
            edges.retain(|(from, to)| {
                previous_edges.iter().any(|(_, other)| other == from)
                    && previous_edges.iter().any(|(other, _)| other == to)
            });
            if edges.len() == previous_edges.len() {
                break;
            }
        }
        cyclic_imports.extend(edges.into_iter().map(|(from, to)| format!("{from} -> {to}")));
    }
    assert!(cyclic_imports.is_empty(), "these imports form cycles: {cyclic_imports:#?}");
}
