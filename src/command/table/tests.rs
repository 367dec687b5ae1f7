//! Checks the table against its index and against the manual.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const MANUAL: &str = concat!(
    include_str!("../../../docs/commands.md"),
    include_str!("../../../docs/scripting.md"),
    "\n",
    include_str!("../../../docs/client-side-caching.md")
);

/// The first cell of each row of the manual's tables that have this heading.
fn iter_first_cells(heading: &str) -> impl Iterator<Item = &'static str> {
    let tables = MANUAL.split("\n\n").filter(move |block| block.starts_with(heading));
    tables.flat_map(|table| table.lines().skip(2)).map(|row| row.split(" | ").next().unwrap())
}

fn iter_keywords(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_uppercase()).filter(|word| !word.is_empty())
}

#[test]
fn every_command_is_found_by_its_name_in_any_case() {
    let registry = &COMMAND_TABLE.registry;
    for (id, expected) in registry.specs().iter().enumerate() {
        let uppercase_name = expected.name.to_uppercase();
        let mut name_parts = uppercase_name.split('|').map(str::as_bytes);
        let command = registry.find_command(name_parts.next().unwrap()).unwrap();
        let actual =
            name_parts.next().map_or(command, |name| registry.find_subcommand(command, name).unwrap());
        assert_eq!((actual.id, actual.name), (id, expected.name));
    }
    for name in ["\0ping", "bf\x0eadd", "pingping", "", "tt"] {
        assert!(registry.find_command(name.as_bytes()).is_none());
    }
}

#[test]
fn a_handler_result_fits_in_two_registers() {
    assert!(size_of::<crate::command::deferred::DeferrableResult>() <= 2 * size_of::<usize>());
}

#[test]
fn the_manual_lists_every_command_with_its_keywords_and_no_other_command() {
    let mut documented_commands = BTreeMap::<String, BTreeSet<&str>>::new();
    for cell in iter_first_cells("| Command | Reply |") {
        let options = iter_first_cells("| Option | Meaning |").filter(|_| cell.contains("[option...]"));
        let documented_keywords: Vec<_> = options.chain([cell]).flat_map(iter_keywords).collect();
        for usage in cell.split('`').skip(1).step_by(2).filter(|usage| !usage.starts_with('[')) {
            let has_subcommands = |name: &str| {
                COMMAND_TABLE
                    .registry
                    .find_command(name.as_bytes())
                    .is_some_and(|command| command.subcommand_count > 0)
            };
            let words: Vec<_> = usage.split(' ').collect();
            let name = words[..words.len().min(1 + usize::from(has_subcommands(words[0])))].join("|");
            documented_commands.entry(name.to_lowercase()).or_default().extend(&documented_keywords);
        }
    }
    for command in COMMAND_TABLE
        .registry
        .specs()
        .iter()
        .filter(|command| command.subcommand_count == 0 || command.accepts_arg_count(1))
    {
        let documented_keywords = documented_commands
            .remove(command.name)
            .unwrap_or_else(|| panic!("the manual lacks {}", command.name));
        for keyword in iter_keywords(command.syntax) {
            assert!(documented_keywords.contains(keyword), "the manual lacks {keyword} of {}", command.name);
        }
    }
    assert!(
        documented_commands.is_empty(),
        "the manual has commands that do not exist: {:?}",
        documented_commands.keys()
    );
}
