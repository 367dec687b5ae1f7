//! Copies, combines and compares filters. With large sources, the command is deferred for a [`CombineJob`].

use sepal_filter::internal::{CombineResult, LARGE_LAYER_BYTES};

use crate::filter::{self, Filter, Operation, Overlap};
use crate::keyspace::error::{KeyspaceError, check_key_length};
use crate::keyspace::stripe::entry::Entry;
use crate::keyspace::transaction::Transaction;
use crate::keyspace::transaction::combine_job::{CombineJob, CombineOutput, CombineTask};
use crate::keyspace::transaction::deferred::{Attempt, PreparedWork, Prerequisite, finish_or_defer};
use crate::keyspace::transaction::locks::LockMode;
use crate::record::{Change, KeyRef};

impl Transaction<'_> {
    /// Replaces any value at `to`. The copy of a marker key is recorded as its value.
    pub fn copy_key(&mut self, from: KeyRef, to: KeyRef) -> Result<Attempt, KeyspaceError> {
        self.lock_keys([from.bytes, to.bytes].into_iter(), LockMode::Write);
        let source = self.get_for_update(from).ok_or(KeyspaceError::NotFound)?;
        let expires_at = source.expires_at();
        match source.as_marker().map(<[u8]>::to_vec) {
            Some(value) => self.set_marker(to, &value, expires_at).map(Attempt::Done),
            None => self.copy_filter(from, to),
        }
    }

    /// Replaces any value at `to`.
    pub fn copy_filter(&mut self, from: KeyRef, to: KeyRef) -> Result<Attempt, KeyspaceError> {
        check_key_length(to)?;
        self.lock_keys([from.bytes, to.bytes].into_iter(), LockMode::Write);
        let replaces_filter = self.get_for_update(to).is_some();
        let output = finish_or_defer!(self.get_combine_output(CombineTask::Copy, &[from])?);
        self.applier().store_copy(from, to, output.layers)?;
        self.record_replacing_change(&Change::Copy { from, to }, replaces_filter.then_some(to));
        Ok(Attempt::Done(()))
    }

    /// Replaces any filter at `to` with the result of `operation`, and returns an estimate of its item count.
    pub fn combine_filters(
        &mut self,
        operation: Operation,
        to: KeyRef,
        sources: Vec<KeyRef>,
    ) -> Result<Attempt<u64>, KeyspaceError> {
        check_key_length(to)?;
        self.lock_keys(sources.iter().chain([&to]).map(|key| key.bytes), LockMode::Write);
        self.get_for_update(to).map(Entry::get_any_filter).transpose()?;
        let CombineOutput { layers, combiner } =
            finish_or_defer!(self.get_combine_output(CombineTask::Combine(operation), &sources)?);
        match combiner.ok_or(filter::Error::Changed).and_then(|combiner| combiner.compute_result()) {
            Ok(CombineResult { header, item_count }) => {
                self.applier().store_combination(to, &sources, &header, layers);
                self.buffers.changes.push(&Change::Combine { operation, to, sources, header });
                Ok(Attempt::Done(item_count))
            }
            Err(error) => {
                self.keyspace().memory.release_layers(layers);
                Err(error.into())
            }
        }
    }

    pub fn compare_filters(&mut self, sources: [KeyRef; 2]) -> Result<Attempt<Overlap>, KeyspaceError> {
        self.lock_keys(sources.iter().map(|key| key.bytes), LockMode::Read);
        let output = finish_or_defer!(self.get_combine_output(CombineTask::Compare, &sources)?);
        Ok(Attempt::Done(output.combiner.ok_or(filter::Error::Changed)?.estimate_overlap()))
    }

    /// Takes the output of the job that the command was deferred for, or else computes it. The sources must be locked.
    fn get_combine_output(
        &mut self,
        task: CombineTask,
        sources: &[KeyRef],
    ) -> Result<Attempt<CombineOutput>, KeyspaceError> {
        let mut source_bytes = 0;
        for &source in sources {
            let bytes = self
                .read_entry(source, |entry| entry.map(|entry| entry.get_any_filter().map(Filter::memory)));
            source_bytes += bytes.ok_or(KeyspaceError::NotFound)??;
        }
        if source_bytes >= LARGE_LAYER_BYTES && self.can_defer() {
            return Ok(Prerequisite::CombineJob(CombineJob::new(task, sources)).into());
        }
        let budget = &self.keyspace().memory;
        if let Some(PreparedWork::CombineJob(job)) = &mut self.buffers.prepared_work
            && let Some(output) = job.take_valid_output(budget)
        {
            return Ok(Attempt::Done(output));
        }
        self.applier().compute_output(task, sources).map(Attempt::Done)
    }
}
