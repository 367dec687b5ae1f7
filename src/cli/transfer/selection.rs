//! The keys that `--match` selects for a migration.

use crate::glob::{Pattern, PatternError};

pub struct KeySelection<'a> {
    pub pattern: Pattern<'a>,
    /// String keys are copied only on request, because most of them are cache entries that belong in Redis.
    pub includes_strings: bool,
}

impl<'a> KeySelection<'a> {
    /// Without a pattern, selects every filter and no string key.
    pub fn new(pattern: Option<&'a [u8]>) -> Result<Self, PatternError> {
        Ok(Self { pattern: Pattern::new(pattern.unwrap_or(b"*"))?, includes_strings: pattern.is_some() })
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.pattern.matches(key)
    }

    pub fn includes_string(&self, key: &[u8]) -> bool {
        self.includes_strings && self.matches(key)
    }
}
