//! Checks that a session's replication slot does not harm the database, from the slot's creation until it is dropped.
//!
//! A slot retains the log from the start of the oldest transaction that has written something, in any database, however
//! promptly its stream is applied. Only the end of the session releases that log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::catalog::IS_SYNCHRONOUS_STANDBY;
use super::error::SourceError;
use super::postgres::{Connection, PostgresError};
use super::registry::Source;

const SLOT_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The default limit is this multiple of `max_wal_size`, which reflects the database's write rate and its disk.
const MAX_WAL_SIZE_FACTOR: u64 = 4;
/// The lower bound of the default limit, since one bulk statement can write several times an untuned `max_wal_size`.
const MIN_DEFAULT_WAL_LIMIT_BYTES: u64 = 8 << 30;

/// Every role may read these columns. A prepared transaction has no process.
const DESCRIBE_OLDEST_TRANSACTION: &str = "
    SELECT description FROM (
        SELECT backend_xid, format('transaction %s of process %s in database %I', backend_xid, pid, datname)
        FROM pg_stat_activity WHERE backend_xid IS NOT NULL
        UNION ALL
        SELECT transaction, format('prepared transaction %L in database %I', gid, database) FROM pg_prepared_xacts
    ) AS transactions (xid, description)
    ORDER BY age(xid) DESC LIMIT 1";

pub(super) struct SlotMonitor {
    pub slot_name: String,
    max_retained_wal_bytes: Option<u64>,
    retained_wal_bytes: Arc<AtomicU64>,
    /// The position that the stream may report as flushed. It had been applied before a check found that Sepal is no
    /// synchronous standby, so the report acknowledges no commit that was made after Sepal became one.
    pub confirmable_lsn: Arc<AtomicU64>,
    next_check_at: Instant,
}

impl SlotMonitor {
    /// Chooses the name of a slot that does not exist yet.
    pub fn new(source: &Source) -> Result<Self, SourceError> {
        Ok(Self {
            slot_name: format!("sepal_{:016x}", getrandom::u64()?),
            max_retained_wal_bytes: source.settings.max_retained_wal_bytes,
            retained_wal_bytes: source.register_wal_gauge(),
            confirmable_lsn: Arc::default(),
            next_check_at: Instant::now(),
        })
    }

    /// Runs one statement, unless the previous check was less than [`SLOT_CHECK_INTERVAL`] ago. `applied_lsn` is the
    /// stream's current position, or 0 during the load.
    pub async fn check_slot(
        &mut self,
        control: &mut Connection,
        applied_lsn: u64,
    ) -> Result<(), SourceError> {
        let now = Instant::now();
        if now < self.next_check_at {
            return Ok(());
        }
        self.next_check_at = now + SLOT_CHECK_INTERVAL;
        let sql = format!(
            "SELECT greatest(0, (
                    SELECT pg_current_wal_lsn() - restart_lsn FROM pg_get_replication_slots() WHERE slot_name = '{}'
                )),
                pg_size_bytes(current_setting('max_wal_size')), ({IS_SYNCHRONOUS_STANDBY})::text",
            self.slot_name
        );
        let row = control.query_row(&sql).await?;
        if row.parse_value(2)? {
            return Err(SourceError::SynchronousStandby);
        }
        self.confirmable_lsn.store(applied_lsn, Relaxed);
        let retained_bytes = row.parse_value(0)?;
        self.retained_wal_bytes.store(retained_bytes, Relaxed);
        let limit_bytes = self.max_retained_wal_bytes.unwrap_or(compute_default_limit(row.parse_value(1)?));
        if retained_bytes > limit_bytes {
            return Err(SourceError::RetainedWal { limit_bytes, remedy: find_remedy(control).await? });
        }
        Ok(())
    }
}

fn compute_default_limit(max_wal_size_bytes: u64) -> u64 {
    max_wal_size_bytes.saturating_mul(MAX_WAL_SIZE_FACTOR).max(MIN_DEFAULT_WAL_LIMIT_BYTES)
}

async fn find_remedy(control: &mut Connection) -> Result<String, PostgresError> {
    Ok(match control.run_query(DESCRIBE_OLDEST_TRANSACTION).await? {
        Some(row) => format!("end the oldest transaction, which is {}", row.parse_value::<String>(0)?),
        None => "no open transaction has written anything, so reduce the write rate".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_limit_grows_with_max_wal_size() {
        assert_eq!([1 << 30, 16 << 30].map(compute_default_limit), [8 << 30, 64 << 30]);
    }
}
