//! The writes that carry the source's expiry times to the target.
//!
//! A key that expired on a lagging target by itself would miss a later extension, and with it every earlier add. During
//! the run, the target therefore has a *postponed* time, and the source's own deletion ends the key. Any other time on
//! the target was set by the target's own clients, and is only ever extended.

use super::key::SourceKey;
use super::write::{Operation, Write};
use crate::cli::client::Request;

const POSTPONEMENT_MS: u64 = 24 * 3600 * 1000;
/// The reply of `PEXPIRETIME` for a key that does not expire.
const NO_EXPIRY: i64 = -1;
/// Replaces the expiry time `ARGV[1]` with `ARGV[2]`. Any other time is extended to `ARGV[3]`.
const SWAP_SCRIPT: &str = "if redis.call('PEXPIRETIME', KEYS[1]) == tonumber(ARGV[1]) \
    then redis.call('PEXPIREAT', KEYS[1], ARGV[2]) else redis.call('PEXPIREAT', KEYS[1], ARGV[3], 'GT') end";

/// The source has changed the key's expiry time from `old_expiry_ms` to `expiry_ms`.
pub(super) fn build_postponed_expiry(key: SourceKey, old_expiry_ms: Option<u64>, expiry_ms: u64) -> Write {
    build_swap(
        key,
        old_expiry_ms.map_or(NO_EXPIRY, postpone_expiry),
        postpone_expiry(expiry_ms),
        expiry_ms as i64,
    )
}

/// The key has expired on the source.
pub(super) fn build_expired_deletion(key: SourceKey, expiry_ms: u64) -> Write {
    build_swap(key, postpone_expiry(expiry_ms), 0, 0)
}

/// The run is ending.
pub(super) fn build_final_expiry(key: SourceKey, expiry_ms: u64) -> Write {
    build_swap(key, postpone_expiry(expiry_ms), expiry_ms as i64, 0)
}

fn postpone_expiry(expiry_ms: u64) -> i64 {
    expiry_ms.saturating_add(POSTPONEMENT_MS).try_into().unwrap_or(i64::MAX)
}

fn build_swap(key: SourceKey, expected_ms: i64, new_ms: i64, min_ms: i64) -> Write {
    let request = Request::new("EVAL").args([SWAP_SCRIPT, "1"]).arg(&key.bytes);
    let request = request.integer_arg(expected_ms).integer_arg(new_ms).integer_arg(min_ms);
    Write::new(key, request, Operation::Idempotent)
}
