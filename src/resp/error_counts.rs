//! Counts error replies by their code, which is the first word of the message.

use std::collections::BTreeMap;

/// Scripts can invent codes. Past this many, a new code counts only toward the total.
const MAX_CODE_COUNT: usize = 128;
const MAX_CODE_BYTES: usize = 32;

#[derive(Default)]
pub(crate) struct ErrorCounts {
    pub total_count: u64,
    pub counts_by_code: BTreeMap<Box<str>, u64>,
}

impl ErrorCounts {
    /// A first word that could not be part of a field name of `INFO` counts as `ERR`.
    pub(super) fn record_error(&mut self, message: &str) {
        let is_valid_code = |word: &&str| {
            (1..=MAX_CODE_BYTES).contains(&word.len())
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
        };
        self.total_count += 1;
        self.add_to_code(message.split(' ').next().filter(is_valid_code).unwrap_or("ERR"), 1);
    }

    pub fn merge(&mut self, other: &Self) {
        self.total_count += other.total_count;
        for (code, &count) in &other.counts_by_code {
            self.add_to_code(code, count);
        }
    }

    fn add_to_code(&mut self, code: &str, count: u64) {
        if let Some(code_count) = self.counts_by_code.get_mut(code) {
            *code_count += count;
        } else if self.counts_by_code.len() < MAX_CODE_COUNT {
            self.counts_by_code.insert(code.into(), count);
        }
    }
}
