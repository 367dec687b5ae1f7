//! Copies a filter that is being written, by relaying its `BF.SYNC` stream to `BF.LOADSYNC` on the target.
//!
//! This process holds one reply of the stream at a time, whatever the filter's size.

use indicatif::ProgressBar;

use crate::cli::client::Request;
use crate::cli::quantity::format_size;
use crate::cli::transfer::dump::{DumpFingerprint, DumpReader};
use crate::cli::transfer::error::TransferError;
use crate::cli::transfer::staged_filter::{MAX_LOADSYNC_BYTES, StagedFilter, build_loadsync_request};
use crate::cli::transfer::sync_stream::{build_memory_request, read_sync_stream};
use crate::keyspace::KeyspaceError;
use crate::record::{Change, ChangeReader, FilterState};

/// Replaces `staged` with the filter of `source`. Returns `None` if the target has no `BF.LOADSYNC`, or if the
/// stream did not end with a complete filter.
pub(super) fn copy_sync_stream(
    source: &mut DumpReader,
    staged: &mut StagedFilter,
    progress: &ProgressBar,
) -> Result<Option<DumpFingerprint>, TransferError> {
    // The dump that detected the change may have loaded all of its cells.
    staged.client.call(&Request::new("DEL").arg(&staged.temporary_key))?;
    let Ok(filter_bytes) = source.client.call(&build_memory_request(source.key))?.into_integer() else {
        return Ok(None);
    };
    let mut relay = StreamRelay { staged, progress, filter: None, records: Vec::new(), sent_bytes: 0 };
    let result = read_sync_stream(source.client, source.key, filter_bytes as u64, |_, changes| {
        ChangeReader::new(changes)
            .try_for_each(|change| relay.forward_change(&change.map_err(KeyspaceError::from)?))
    });
    match result.and_then(|has_ended| Ok(has_ended && relay.finish()?)) {
        Ok(true) => {}
        Err(TransferError::Client(error)) if error.is_unsupported_command() => return Ok(None),
        Err(error) if error.as_error_reply().is_none_or(|reply| !reply.message.starts_with("TRYAGAIN")) => {
            return Err(error);
        }
        Ok(false) | Err(_) => return Ok(None),
    }
    // The source has had no dump that equals the copy, so the copy's own dump is what it must match later.
    DumpReader { client: staged.client, key: &staged.temporary_key, ..*source }.compute_content_fingerprint()
}

struct StreamRelay<'a, 'client> {
    staged: &'a mut StagedFilter<'client>,
    progress: &'a ProgressBar,
    /// The filter's database and state. `None` while the stream has no filter that the target can reproduce.
    filter: Option<(u8, FilterState)>,
    /// The encoded changes that have not been sent yet.
    records: Vec<u8>,
    sent_bytes: u64,
}

impl StreamRelay<'_, '_> {
    fn forward_change(&mut self, change: &Change) -> Result<(), TransferError> {
        match (change, &mut self.filter) {
            (&Change::Create { key, state, .. }, filter) => {
                *filter = Some((key.db, state));
                change.encode(&mut self.records);
            }
            // The image includes the changes that precede it. The TTL is read after the stream has ended.
            (_, None) | (Change::SetExpiry { .. }, _) => {}
            (_, Some(_)) if change.modifies_filter() => change.encode(&mut self.records),
            (&Change::SetState { state: new_state, .. }, Some((_, state))) => *state = new_state,
            (Change::MarkPossibleLoss(_), Some((_, state))) => *state = state.with_possible_loss(),
            (Change::Flush { db: Some(flushed_db) }, Some((db, _))) if flushed_db != db => {}
            // The filter was deleted, or was replaced with something that one key's records cannot describe.
            (_, filter) => *filter = None,
        }
        if self.records.len() >= MAX_LOADSYNC_BYTES { self.send_records() } else { Ok(()) }
    }

    fn send_records(&mut self) -> Result<(), TransferError> {
        let request = build_loadsync_request(&self.staged.temporary_key, "APPLY").arg(&self.records);
        self.staged.client.call(&request)?;
        self.sent_bytes += self.records.len() as u64;
        self.progress.set_message(format_size(self.sent_bytes));
        self.records.clear();
        Ok(())
    }

    /// Completes the load. Returns `false` if the stream ended without a complete filter.
    fn finish(&mut self) -> Result<bool, TransferError> {
        let Some((_, state)) = self.filter.filter(|(_, state)| state.unloaded_bytes() == 0) else {
            return Ok(false);
        };
        self.send_records()?;
        self.staged.client.call(&build_loadsync_request(&self.staged.temporary_key, "END"))?;
        if state.has_possible_loss() {
            self.staged.mark_possible_loss()?;
        }
        Ok(true)
    }
}
