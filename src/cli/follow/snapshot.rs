//! Loads a source node's snapshot into the target, and starts to track its keys.

use std::fs::File;

use indicatif::ProgressBar;

use super::error::FollowError;
use super::key::SourceKey;
use super::target_client::TargetClient;
use super::tracked_keys::KeyState;
use super::translator::Translator;
use super::write::{Operation, Write};
use crate::cli::client::{Client, Endpoint, Reply};
use crate::cli::transfer::{FileMigration, KeySelection, RdbFile, VerifiedFile};
use crate::rdb::FilterType;

const MAX_KEYS_PER_QUERY: usize = 4096;

/// A snapshot that has been verified, and whose keys are tracked.
pub(super) struct Snapshot {
    file: RdbFile,
    verified: VerifiedFile,
}

impl Snapshot {
    pub fn verify(
        file: File,
        selection: &KeySelection,
        translator: &mut Translator,
    ) -> Result<Self, FollowError> {
        let file = RdbFile::from_file("the snapshot", file);
        let verified = file.verify(selection, &ProgressBar::hidden(), |record| {
            let state = match record.filter_type {
                Some(FilterType::RedisBloom { family, .. }) => translator.create_filter_state(family),
                // The load reports such a filter.
                Some(_) => return Ok(()),
                None => KeyState::Marker,
            };
            let key = SourceKey::new(record.db.try_into()?, &record.key);
            Ok(translator.track_key(key, state, record.expiry_ms)?)
        });
        let verified = verified.map_err(FollowError::Snapshot)?;
        translator.db = verified.summary.stream_db;
        Ok(Self { file, verified })
    }

    /// Loads the keys without their expiry times. Returns the number of filters.
    pub fn load(
        self,
        target: &Endpoint,
        selection: &KeySelection,
        replace: bool,
    ) -> Result<u64, FollowError> {
        let client = Client::connect_to_primary(target.clone()).map_err(FollowError::Target)?;
        let summary = FileMigration::new(client, replace, ProgressBar::hidden())
            .without_expiry()
            .run(&self.file, self.verified, selection)
            .map_err(FollowError::Snapshot)?;
        match summary.skipped_filters + summary.skipped_markers {
            0 => Ok(summary.copied_filters),
            key_count => Err(FollowError::IncompleteSnapshot { key_count }),
        }
    }
}

/// Fails if the target has any of the tracked keys, so that a run which cannot succeed changes nothing.
pub(super) fn check_keys_absent(
    translator: &Translator,
    target: &mut TargetClient,
) -> Result<(), FollowError> {
    let queries = translator
        .keys
        .iter()
        .map(|(db, key, _)| Write::for_key("EXISTS", SourceKey::new(db, key), Operation::Query));
    let mut queries = queries.peekable();
    while queries.peek().is_some() {
        for (query, result) in target.execute(queries.by_ref().take(MAX_KEYS_PER_QUERY).collect())? {
            let key_count = result.map_err(Into::into).and_then(Reply::into_integer);
            if key_count.map_err(FollowError::Target)? > 0 {
                return Err(FollowError::KeyExists { key: query.key });
            }
        }
    }
    Ok(())
}
