//! Creates empty filters.

use std::mem;
use std::num::NonZeroU64;

use sepal_filter::internal::{FilterHeader, LARGE_LAYER_BYTES};

use crate::filter::Options;
use crate::keyspace::error::{KeyspaceError, check_key_length};
use crate::keyspace::transaction::Transaction;
use crate::keyspace::transaction::deferred::{Attempt, finish_or_defer};
use crate::keyspace::transaction::header_cache::CachedHeader;
use crate::record::{Change, FilterState, KeyRef};

impl Transaction<'_> {
    /// Replaces any filter at `key`.
    pub fn create_filter(
        &mut self,
        key: KeyRef,
        options: &Options,
        expires_at: Option<NonZeroU64>,
    ) -> Result<Attempt, KeyspaceError> {
        let mut header_cache = mem::take(&mut self.buffers.header_cache);
        let result = match header_cache.get_or_create(options, || self.now()) {
            Ok(cached) => self.create_from_header(key, cached, expires_at),
            Err(error) => Err(error.into()),
        };
        self.buffers.header_cache = header_cache;
        result
    }

    #[inline]
    fn create_from_header(
        &mut self,
        key: KeyRef,
        CachedHeader { header, encoded, .. }: &CachedHeader,
        expires_at: Option<NonZeroU64>,
    ) -> Result<Attempt, KeyspaceError> {
        // A window starts small, but one that can never reach its capacity must fail now and not at a later add. The
        // estimate is less than twice the real size.
        let min_regular_bytes = header.options.estimate_regular_layer_bytes() / 2;
        if min_regular_bytes > 0 && min_regular_bytes > self.keyspace().memory.limit_bytes() {
            self.keyspace().memory.check_available(min_regular_bytes)?;
        }
        finish_or_defer!(self.defer_large_creation(key, header)?);
        self.applier().create(key, header, expires_at, FilterState::COMPLETE)?;
        self.buffers.changes.push_create(key, expires_at, encoded);
        Ok(Attempt::Done(()))
    }

    /// Replaces the filter at `key` with an empty one that has the same options and expiry, and aborts its rebuild.
    pub fn reset_filter(&mut self, key: KeyRef) -> Result<Attempt, KeyspaceError> {
        let entry = self.get_for_update(key).ok_or(KeyspaceError::NotFound)?;
        let options = *entry.get_any_filter()?.options();
        let expires_at = entry.expires_at();
        finish_or_defer!(self.create_filter(key, &options, expires_at)?);
        self.applier().abort_rebuild(key);
        Ok(Attempt::Done(()))
    }

    /// Creates the filter that a dump describes. It answers no lookups until all its cells have been loaded.
    pub fn begin_load(&mut self, key: KeyRef, header: FilterHeader) -> Result<Attempt, KeyspaceError> {
        finish_or_defer!(self.defer_large_creation(key, &header)?);
        let state = FilterState::COMPLETE.with_unloaded_bytes(header.dump_byte_count());
        self.apply(&Change::Create { key, expires_at: None, state, header })?;
        Ok(Attempt::Done(()))
    }

    #[inline]
    fn defer_large_creation(&self, key: KeyRef, header: &FilterHeader) -> Result<Attempt, KeyspaceError> {
        if header.byte_count() < LARGE_LAYER_BYTES {
            return Ok(Attempt::Done(()));
        }
        check_key_length(key)?;
        Ok(self.defer_if_large(key, header.collect_shapes()))
    }
}
