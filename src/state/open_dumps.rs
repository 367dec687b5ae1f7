//! The dumps of classic filters that are in progress.
//!
//! A classic cursor is a byte offset, so a request does not say which version of the filter its dump began on. A
//! client with a connection pool can send it on any connection. The server therefore records each cursor that it
//! returns, with the filter's version, and accepts that cursor once. If dumps of two versions wait at one cursor,
//! their requests are indistinguishable, and all of them fail.

use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::filter;
use crate::record::KeyRef;

/// Further dumps are rejected, since evicting an active one could let it continue as another.
const MAX_OPEN_DUMPS: usize = 4096;
/// A dump that is idle for longer counts as abandoned, if its filter has changed or its record is needed.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

/// Ordered by the time of each dump's last request.
#[derive(Default)]
pub(crate) struct OpenDumps(Vec<OpenDump>);

struct OpenDump {
    key_hash: u128,
    /// The cursor that the client will send next.
    cursor: u64,
    /// The filter's version when the dump began, or `None` if the dump must fail.
    version: Option<u64>,
    last_request_time: Instant,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DumpError {
    #[error("{}", filter::Error::Changed)]
    Changed,
    #[error(
        "the filter changed during an unfinished dump that has the same cursor; start again when that dump has \
         ended or has been idle for {} seconds, or COPY it and read the copy",
        IDLE_TIMEOUT.as_secs()
    )]
    Ambiguous,
    #[error("the filter changed, or no dump in progress has this cursor; start again from 0")]
    UnknownCursor,
    #[error(
        "{MAX_OPEN_DUMPS} dumps of CLASSIC filters are in progress; start again when one has ended or has been \
         idle for {} seconds",
        IDLE_TIMEOUT.as_secs()
    )]
    TooManyDumps,
}

impl OpenDumps {
    /// Checks a request for the chunk after `cursor`, which was read from `version` of the filter, and records
    /// `next_cursor` unless the dump has ended. An error ends the dump.
    pub fn advance(
        &mut self,
        key: KeyRef,
        version: u64,
        cursor: u64,
        next_cursor: Option<u64>,
        now: Instant,
    ) -> Result<(), DumpError> {
        let key_hash = hash_key(key);
        let version = Some(version);
        let is_idle = |dump: &OpenDump| now.duration_since(dump.last_request_time) > IDLE_TIMEOUT;
        self.0.retain(|dump| dump.key_hash != key_hash || dump.version == version || !is_idle(dump));
        if cursor != 0 {
            self.consume_cursor(key_hash, cursor, version)?;
        } else if self.0.len() == MAX_OPEN_DUMPS {
            if !is_idle(&self.0[0]) {
                return Err(DumpError::TooManyDumps);
            }
            self.0.remove(0);
        }
        self.0.extend(next_cursor.map(|cursor| OpenDump {
            key_hash,
            cursor,
            version,
            last_request_time: now,
        }));
        Ok(())
    }

    /// Ends a dump whose request failed because the key no longer holds a classic filter.
    pub fn abort(&mut self, key: KeyRef, cursor: u64) {
        let key_hash = hash_key(key);
        if let Some(index) = self.0.iter().rposition(|dump| dump.is_at(key_hash, cursor)) {
            self.0.remove(index);
            // The record may have been another dump's, and a rename can bring the filter back.
            self.invalidate_dumps(key_hash);
        }
    }

    fn invalidate_dumps(&mut self, key_hash: u128) {
        for dump in self.0.iter_mut().filter(|dump| dump.key_hash == key_hash) {
            dump.version = None;
        }
    }

    /// Removes the record of one dump that waits at `cursor`. Succeeds only if all of them began on `version`.
    fn consume_cursor(&mut self, key_hash: u128, cursor: u64, version: Option<u64>) -> Result<(), DumpError> {
        // Taking the newest record lets that of an abandoned dump time out.
        let find_newest = |is_current: bool| {
            let matches =
                |dump: &OpenDump| dump.is_at(key_hash, cursor) && (dump.version == version) == is_current;
            self.0.iter().rposition(matches)
        };
        let (index, result) = match (find_newest(true), find_newest(false)) {
            (Some(current_index), None) => (current_index, Ok(())),
            (None, Some(stale_index)) => (stale_index, Err(DumpError::Changed)),
            // The stale record stays, because its client may be the one that has yet to send the cursor.
            (Some(current_index), Some(_)) => (current_index, Err(DumpError::Ambiguous)),
            (None, None) => {
                // A dump from before a restart may have consumed this client's record, and must not finish.
                self.invalidate_dumps(key_hash);
                return Err(DumpError::UnknownCursor);
            }
        };
        self.0.remove(index);
        result
    }
}

impl OpenDump {
    fn is_at(&self, key_hash: u128, cursor: u64) -> bool {
        self.key_hash == key_hash && self.cursor == cursor
    }
}

/// Keeps a record's size independent of the key's length.
fn hash_key(key: KeyRef) -> u128 {
    xxh3_128_with_seed(key.bytes, key.db.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: KeyRef = KeyRef { db: 0, bytes: b"k" };

    /// Begins a dump of `version` and requests its only chunk of cells.
    fn run_dump(dumps: &mut OpenDumps, version: u64, now: Instant) -> Result<(), DumpError> {
        dumps.advance(KEY, version, 0, Some(1), now)?;
        dumps.advance(KEY, version, 1, None, now)
    }

    #[test]
    fn an_abandoned_dump_blocks_a_changed_filter_only_until_its_timeout() {
        let mut dumps = OpenDumps::default();
        let start = Instant::now();
        dumps.advance(KEY, 1, 0, Some(1), start).unwrap();
        assert_eq!(run_dump(&mut dumps, 1, start + IDLE_TIMEOUT / 4), Ok(()));
        for elapsed in [IDLE_TIMEOUT / 2, IDLE_TIMEOUT] {
            assert_eq!(run_dump(&mut dumps, 2, start + elapsed), Err(DumpError::Ambiguous));
        }
        assert_eq!(run_dump(&mut dumps, 2, start + IDLE_TIMEOUT + Duration::from_secs(1)), Ok(()));
        assert!(dumps.0.is_empty());
    }

    #[test]
    fn a_slow_dump_continues_only_on_its_own_version() {
        for (version, expected) in [(1, Ok(())), (2, Err(DumpError::UnknownCursor))] {
            let mut dumps = OpenDumps::default();
            let start = Instant::now();
            dumps.advance(KEY, 1, 0, Some(1), start).unwrap();
            assert_eq!(dumps.advance(KEY, version, 1, None, start + 10 * IDLE_TIMEOUT), expected);
        }
    }

    #[test]
    fn a_cursor_that_is_sent_twice_fails_the_dump_that_sent_it_first() {
        let mut dumps = OpenDumps::default();
        let now = Instant::now();
        dumps.advance(KEY, 1, 0, Some(1), now).unwrap();
        dumps.advance(KEY, 1, 1, Some(9), now).unwrap();
        assert_eq!(dumps.advance(KEY, 1, 1, Some(9), now), Err(DumpError::UnknownCursor));
        assert_eq!(dumps.advance(KEY, 1, 9, None, now), Err(DumpError::Changed));
    }

    #[test]
    fn the_limit_rejects_new_dumps_and_evicts_only_idle_ones() {
        let mut dumps = OpenDumps::default();
        let start = Instant::now();
        for _ in 0..MAX_OPEN_DUMPS {
            dumps.0.push(OpenDump {
                key_hash: hash_key(KEY),
                cursor: 1,
                version: Some(1),
                last_request_time: start,
            });
        }
        assert_eq!(run_dump(&mut dumps, 1, start), Err(DumpError::TooManyDumps));
        assert_eq!(dumps.advance(KEY, 1, 1, Some(9), start), Ok(()));
        assert_eq!(dumps.advance(KEY, 1, 0, Some(1), start + 2 * IDLE_TIMEOUT), Ok(()));
        assert_eq!(dumps.0.len(), MAX_OPEN_DUMPS);
    }
}
