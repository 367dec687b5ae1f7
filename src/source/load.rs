//! Creates a temporary replication slot, and loads a filter from the snapshot at which the slot's stream begins.
//!
//! The catalog is checked and fingerprinted in that same snapshot. A later change, including a rewrite that hides the
//! rows from the snapshot, therefore fails the first barrier.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout};

use super::barrier::build_fingerprint_expression;
use super::catalog::{RESTRICT_SEARCH_PATH, Table, inspect_table};
use super::error::SourceError;
use super::postgres::{Connection, PostgresError, escape_identifier};
use super::publication::plan_publication;
use super::scan::scan_keys;
use super::slot_monitor::SlotMonitor;
use super::table_filter::{KeyWriter, TableFilter};
use crate::config::SourceSettings;
use crate::keyspace::Keyspace;

/// How often the load checks whether it blocks another session.
const LOCK_CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct LoadedTable {
    pub table: Table,
    pub fingerprint: String,
    pub slot_name: String,
    pub filter: Arc<TableFilter>,
}

pub(super) struct Loader<'a> {
    pub keyspace: &'a Arc<Keyspace>,
    pub settings: &'a SourceSettings,
    /// Set when the expensive part begins, so that the caller can limit the share of time that loads take.
    pub scan_started_at: Option<Instant>,
}

impl Loader<'_> {
    /// After an error, the caller must close `replication`, which drops the slot and releases the table's lock.
    pub async fn load_table(
        &mut self,
        replication: &mut Connection,
        control: &mut Connection,
        slot_monitor: &mut SlotMonitor,
        table_oid: u32,
    ) -> Result<LoadedTable, SourceError> {
        // With this setting the backend notices a closed connection while it counts rows or waits for a transaction.
        // Some operating systems do not support it.
        match replication.run_query("SET client_connection_check_interval = 100").await {
            Ok(_) | Err(PostgresError::Server { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        let row = replication.query_row(&format!("{RESTRICT_SEARCH_PATH}; SELECT pg_backend_pid()")).await?;
        let slot_name = slot_monitor.slot_name.clone();
        let completion = SetOnce::new();
        let load = async {
            let loaded = self.load_snapshot(replication, slot_name, table_oid).await?;
            let _ = completion.set(());
            Ok(loaded)
        };
        Ok(tokio::try_join!(load, monitor_load(control, slot_monitor, row.parse_value(0)?, &completion))?.0)
    }

    async fn load_snapshot(
        &mut self,
        connection: &mut Connection,
        slot_name: String,
        table_oid: u32,
    ) -> Result<LoadedTable, SourceError> {
        connection.run_query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
        // This waits for the end of every transaction that has written something, and blocks none of them.
        let create_slot =
            format!("CREATE_REPLICATION_SLOT {slot_name} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT");
        connection.run_long_query(&create_slot).await?;

        let table = inspect_table(connection, self.settings, Some(table_oid)).await?;
        if plan_publication(connection, &table).await?.is_some() {
            return Err(SourceError::CatalogChanged);
        }
        let row = connection.query_row(&format!("SELECT {}", build_fingerprint_expression(&table))).await?;
        let fingerprint = row.parse_value(0)?;
        self.scan_started_at = Some(Instant::now());
        let filter = self.scan_table(connection, &table).await?;
        connection.run_query("COMMIT").await?;
        Ok(LoadedTable { table, fingerprint, slot_name, filter })
    }

    async fn scan_table(
        &self,
        connection: &mut Connection,
        table: &Table,
    ) -> Result<Arc<TableFilter>, SourceError> {
        let (column, name) = (escape_identifier(&table.column), &table.root().name);
        let count = connection.run_long_query(&format!("SELECT count({column}) FROM {name}")).await?;
        let row_count = count.ok_or(PostgresError::Protocol("row count"))?.parse_value(0)?;
        let filter = TableFilter::new(self.keyspace, self.settings, table, row_count)?;
        let mut writer = KeyWriter::new(Arc::new(filter));
        scan_keys(connection, table, &mut writer).await?;
        Ok(writer.filter)
    }
}

/// Fails if the backend `pid` ends, its slot fails a check, or its table lock blocks another session before `completion`.
/// That `ACCESS SHARE` lock blocks only statements such as `ALTER TABLE`, but writers would queue behind those. No writer
/// queues behind a statement that waits for the load's transaction, such as `CREATE INDEX CONCURRENTLY`.
async fn monitor_load(
    control: &mut Connection,
    slot_monitor: &mut SlotMonitor,
    pid: u32,
    completion: &SetOnce<()>,
) -> Result<(), SourceError> {
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_stat_get_activity({pid}))::text,
            EXISTS (
                SELECT FROM pg_locks
                WHERE CASE WHEN locktype = 'relation' AND NOT granted THEN {pid} = ANY (pg_blocking_pids(pid)) END
            )::text"
    );
    while timeout(LOCK_CHECK_INTERVAL, completion.wait()).await.is_err() {
        let row = control.query_row(&sql).await?;
        match (row.parse_value(0)?, row.parse_value(1)?) {
            (false, _) => return Err(SourceError::ReplicationConnectionLost),
            (_, true) => return Err(SourceError::LoadBlocksSession),
            (true, false) => slot_monitor.check_slot(control, 0).await?,
        }
    }
    Ok(())
}
