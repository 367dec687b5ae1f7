//! Selects a table's column by name or number.

use anyhow::bail;
use csv::ByteRecord;

use super::item::{is_whitespace, quote_excerpt};

/// The number of column names that an error message lists.
const MAX_LISTED_COLUMNS: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("columns are numbered from 1")]
pub(super) struct ZeroColumnNumber;

#[derive(Clone)]
pub(super) enum Column {
    Name(String),
    /// Zero-based.
    Index(usize),
}

impl Column {
    pub fn parse(text: &str) -> Result<Self, ZeroColumnNumber> {
        match text.parse::<usize>() {
            Ok(number) => number.checked_sub(1).map(Self::Index).ok_or(ZeroColumnNumber),
            Err(_) => Ok(Self::Name(text.trim().into())),
        }
    }

    /// Returns the column's index. A name is matched case-insensitively only if `first_row` has no exact match.
    pub fn find_index(&self, first_row: &ByteRecord) -> anyhow::Result<usize> {
        let name = match self {
            Self::Index(index) => return Ok(*index),
            Self::Name(name) => name,
        };
        let find_matches = |normalize: fn(&str) -> String| -> Vec<usize> {
            let get_name = |index: usize| {
                normalize(String::from_utf8_lossy(&first_row[index]).trim_matches(is_whitespace))
            };
            (0..first_row.len()).filter(|&index| get_name(index) == normalize(name)).collect()
        };
        let mut indexes = find_matches(str::to_owned);
        if indexes.is_empty() {
            indexes = find_matches(str::to_lowercase);
        }
        match indexes[..] {
            [index] => Ok(index),
            [] => {
                let names: Vec<_> = first_row.iter().take(MAX_LISTED_COLUMNS).map(quote_excerpt).collect();
                bail!(
                    "no column is named {name:?}; the first row has {}; --skip skips lines above the header",
                    names.join(", ")
                )
            }
            _ => bail!("several columns are named {name:?}; give the column's number, with --header"),
        }
    }
}
