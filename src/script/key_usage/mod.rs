//! Decides from a script's source whether it accesses only its declared keys, so that locking those is enough.
//!
//! This cannot wait until the script runs. There is no rollback, so two scripts that had each written one key and then
//! asked for the other's key could neither continue nor start again.
//!
//! The analysis follows `KEYS` and `redis.call` through local variables, and ignores control flow. It is conservative:
//! the result is [`KeyUsage::Any`] if either value could reach code that it does not follow, if a variable that holds
//! one is assigned, or if the syntax is not that of Lua 5.1 with compound assignments and `continue`. That only makes
//! the script take the multi-key lock. The sandbox gives a script no other way to reach either value.

mod analyzer;
mod lexer;
#[cfg(test)]
mod tests;
mod usage;

pub(crate) use usage::{CallClassifier, CommandCall, KeyUsage};

pub(super) struct ScriptProfile {
    pub key_usage: KeyUsage,
    /// Whether the script may change the table `KEYS` or `ARGV`.
    pub may_change_arguments: bool,
}

/// `source` must have compiled without an error.
pub(super) fn analyze_script(source: &[u8], classify_call: CallClassifier) -> ScriptProfile {
    let key_usage = analyzer::analyze_chunk(source, b"KEYS", classify_call);
    // The same analysis shows whether `ARGV` is only read.
    let is_argv_read_only = || analyzer::analyze_chunk(source, b"ARGV", &|_| KeyUsage::Any).is_some();
    ScriptProfile {
        key_usage: key_usage.unwrap_or(KeyUsage::Any),
        may_change_arguments: key_usage.is_none() || !is_argv_read_only(),
    }
}
