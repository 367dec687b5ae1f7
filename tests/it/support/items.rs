//! Generators for test items.

use std::ops::Range;

/// Returns one item for each of `numbers`: `prefix0`, `prefix1` and so on.
pub fn generate_items(prefix: &str, numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}{number}")).collect()
}

pub fn join_lines(items: &[String]) -> String {
    items.join("\n") + "\n"
}

pub fn encode_numbers(range: Range<u64>) -> impl Iterator<Item = [u8; 8]> + Clone {
    range.map(u64::to_le_bytes)
}
