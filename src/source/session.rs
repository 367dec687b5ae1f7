//! One filter with the two connections that keep it current. Dropping a session closes them, which drops its slot.

use std::sync::Arc;

use super::barrier::BarrierRunner;
use super::catalog::{inspect_table, resolve_table};
use super::error::SourceError;
use super::load::Loader;
use super::postgres::{ConnectionMode, open_connection};
use super::publication::publish_table;
use super::registry::Source;
use super::slot_monitor::SlotMonitor;
use super::stream::ChangeStream;
use super::table_filter::TableFilter;

pub(super) struct SourceSession {
    pub filter: Arc<TableFilter>,
    stream: ChangeStream,
    barriers: BarrierRunner,
}

impl SourceSession {
    /// Loads the table, and returns once the stream has caught up with the changes that were made meanwhile.
    pub async fn open(source: &Source, loader: &mut Loader<'_>) -> Result<Self, SourceError> {
        let settings = &source.settings;
        let mut control = open_connection(&settings.url, ConnectionMode::Sql).await?;
        let table_oid = resolve_table(&mut control, settings).await?;
        let table = inspect_table(&mut control, settings, table_oid).await?;
        // A role that cannot replicate fails here, before anything in the database has changed.
        let mut replication = open_connection(&settings.url, ConnectionMode::Replication).await?;
        publish_table(&mut control, &table).await?;

        let mut slot_monitor = SlotMonitor::new(source)?;
        let loaded =
            loader.load_table(&mut replication, &mut control, &mut slot_monitor, table.root().oid).await?;
        let mut stream =
            ChangeStream::start(replication, &loaded, Arc::clone(&slot_monitor.confirmable_lsn)).await?;
        let applied_lsn = stream.applied_lsn.subscribe();
        let mut barriers =
            BarrierRunner::prepare(control, &loaded.table, &loaded.fingerprint, slot_monitor, applied_lsn)
                .await?;
        tokio::select! {
            result = stream.apply_changes() => result?,
            result = barriers.run_barrier(source, &loaded.filter) => result?,
        }
        Ok(Self { filter: loaded.filter, stream, barriers })
    }

    pub async fn run_until_error(mut self, source: &Source) -> SourceError {
        let Err(error) = tokio::select! {
            result = self.stream.apply_changes() => result,
            result = self.barriers.run_barriers(source, &self.filter) => result,
        };
        error
    }
}
