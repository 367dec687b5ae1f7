//! Runs the barriers of one filter: one statement each, at a limited rate.
//!
//! The statement returns a position in PostgreSQL's log that follows the commit record of every visible row. That is the
//! insert position, because the flush position precedes asynchronous commits. The stream carries only flushed records,
//! so if the two positions differ, the statement commits an empty message, which flushes the log.
//!
//! Rows can also enter a table with no insert in the stream, so the statement compares a fingerprint of the catalog too.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::catalog::Table;
use super::error::SourceError;
use super::postgres::{Connection, escape_literal};
use super::publication::get_publication_name;
use super::rate_limiter::MIN_BARRIER_INTERVAL;
use super::registry::Source;
use super::slot_monitor::SlotMonitor;
use super::table_filter::{BARRIER_TIMEOUT, TableFilter};

/// The statement's cost grows with the number of relations, so each further group of this size lowers the rate.
const RELATIONS_PER_RATE_STEP: usize = 64;
/// The time between barriers that no lookup has requested. They measure the lag and detect catalog changes.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// Returns an SQL expression whose value changes with everything that could add rows without publishing them.
///
/// A catalog row's `xmin` differs even after a change has been reverted. The rows of `pg_class` also change for harmless
/// reasons, such as a `GRANT`, so they contribute only their file, which every rewrite and `SET LOGGED` replaces.
/// Every barrier evaluates the expression, so it has no join and each order is that of an index.
pub(super) fn build_fingerprint_expression(table: &Table) -> String {
    let oids = table.format_oid_array();
    let column = escape_literal(&table.column);
    let publication = escape_literal(&get_publication_name(table));
    format!(
        "concat_ws(';',
            ARRAY(SELECT (oid, relfilenode, relkind) FROM pg_class WHERE oid = ANY ({oids}) ORDER BY oid),
            ARRAY(SELECT (attrelid, attnum, xmin) FROM pg_attribute
                WHERE attrelid = ANY ({oids}) AND attname = {column} ORDER BY attrelid),
            ARRAY(SELECT (inhrelid, inhparent, xmin) FROM pg_inherits
                WHERE inhparent = ANY ({oids}) ORDER BY inhrelid, inhparent),
            (SELECT (oid, xmin) FROM pg_publication WHERE pubname = {publication})::text,
            ARRAY(SELECT (prrelid, prpubid, xmin) FROM pg_publication_rel
                WHERE prrelid = ANY ({oids}) ORDER BY prrelid, prpubid)
        )"
    )
}

pub(super) struct BarrierRunner {
    connection: Connection,
    slot_monitor: SlotMonitor,
    applied_lsn: watch::Receiver<u64>,
    /// The time between barriers under a flood of lookups.
    interval: Duration,
}

impl BarrierRunner {
    /// `fingerprint` is the value in the slot's snapshot, and `applied_lsn` is the position of the slot's stream.
    pub async fn prepare(
        mut connection: Connection,
        table: &Table,
        fingerprint: &str,
        slot_monitor: SlotMonitor,
        applied_lsn: watch::Receiver<u64>,
    ) -> Result<Self, SourceError> {
        // The slot's random name proves that both connections lead to the same server. A local commit is flushed, but
        // does not wait for a standby.
        let sql = format!(
            "SET synchronous_commit = local; SET enable_seqscan = off;
            PREPARE sepal_barrier AS SELECT
                CASE WHEN lsn > pg_current_wal_flush_lsn() THEN pg_logical_emit_message(true, 'sepal', ''::text)
                    ELSE lsn END - '0/0',
                EXISTS (SELECT FROM pg_get_replication_slots() WHERE slot_name = '{slot_name}')::text,
                ((to_regclass({name})::oid = {oid}::oid AND {expression} = {fingerprint}) IS TRUE)::text
            FROM pg_current_wal_insert_lsn() AS lsn",
            slot_name = slot_monitor.slot_name,
            name = escape_literal(&table.root().name),
            oid = table.root().oid,
            expression = build_fingerprint_expression(table),
            fingerprint = escape_literal(fingerprint),
        );
        connection.run_query(&sql).await?;
        let step_count = 1 + (table.relations.len() / RELATIONS_PER_RATE_STEP) as u32;
        // Lookups must still get a barrier well within their timeout.
        let interval = (MIN_BARRIER_INTERVAL * step_count).min(BARRIER_TIMEOUT / 2);
        Ok(Self { connection, slot_monitor, applied_lsn, interval })
    }

    pub async fn run_barriers(&mut self, source: &Source, filter: &TableFilter) -> Result<!, SourceError> {
        loop {
            // Lookups request no barrier while the filter is behind, and only a barrier within the timeout ends
            // that state.
            if !filter.is_behind() {
                let _ = timeout(IDLE_INTERVAL, filter.wait_for_barrier_request()).await;
            }
            let start_time = source.rate_limiter.lock().reserve_token(self.interval, Instant::now());
            if let Some(start_time) = start_time {
                sleep_until(start_time).await;
            }
            self.run_barrier(source, filter).await?;
            self.check_slot().await?;
        }
    }

    pub async fn run_barrier(&mut self, source: &Source, filter: &TableFilter) -> Result<(), SourceError> {
        filter.start_barrier();
        let mut completion = pin!(self.wait_for_committed_rows());
        if let Ok(result) = timeout(BARRIER_TIMEOUT, &mut completion).await {
            result?;
        } else {
            filter.mark_behind();
            completion.await?;
        }
        source.record_barrier(filter.complete_barrier());
        Ok(())
    }

    async fn wait_for_committed_rows(&mut self) -> Result<(), SourceError> {
        let row = self.connection.query_row("EXECUTE sepal_barrier").await?;
        let target_lsn: u64 = row.parse_value(0)?;
        match (row.parse_value(1)?, row.parse_value(2)?) {
            (false, _) => return Err(SourceError::ReplicationConnectionLost),
            (_, false) => return Err(SourceError::CatalogChanged),
            (true, true) => {}
        }
        loop {
            match timeout(IDLE_INTERVAL, self.applied_lsn.wait_for(|&lsn| lsn >= target_lsn)).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(_)) => return Err(SourceError::ReplicationConnectionLost),
                Err(_) => {}
            }
            // A very large transaction can take minutes. The check also resets the session's idle timeout.
            self.check_slot().await?;
        }
    }

    async fn check_slot(&mut self) -> Result<(), SourceError> {
        let applied_lsn = *self.applied_lsn.borrow();
        self.slot_monitor.check_slot(&mut self.connection, applied_lsn).await
    }
}
