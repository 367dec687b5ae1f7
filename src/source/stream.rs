//! Applies a slot's stream to a filter. A position is published only after the keys before it are in the filter.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::error::SourceError;
use super::load::LoadedTable;
use super::postgres::{
    Connection, PostgresError, RESPONSE_TIMEOUT, ReplicationMessage, TupleValue, encode_status_update,
    escape_identifier,
};
use super::publication::get_publication_name;
use super::table_filter::KeyWriter;

/// How often the applied position is reported, which lets PostgreSQL discard its log and requests a keepalive.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct ChangeStream {
    connection: Connection,
    writer: KeyWriter,
    column: String,
    /// For each relation of the table, the index of the key in its tuples, once the stream has described them.
    key_indexes: HashMap<u32, Option<usize>>,
    pub applied_lsn: watch::Sender<u64>,
    /// The slot monitor sets this.
    confirmable_lsn: Arc<AtomicU64>,
    status_timer: Interval,
    /// The number of status updates since the latest message.
    unanswered_status_count: u32,
}

impl ChangeStream {
    pub async fn start(
        mut connection: Connection,
        loaded: &LoadedTable,
        confirmable_lsn: Arc<AtomicU64>,
    ) -> Result<Self, SourceError> {
        // Replication commands have no escape strings.
        let publication = escape_identifier(&get_publication_name(&loaded.table)).replace('\'', "''");
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL 0/0 (proto_version '1', publication_names '{publication}')",
            loaded.slot_name
        );
        connection.send_query(&command).await?;
        let mut status_timer = interval(STATUS_INTERVAL);
        status_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            connection,
            writer: KeyWriter::new(loaded.filter.clone()),
            column: loaded.table.column.clone(),
            key_indexes: loaded.table.relations.iter().map(|relation| (relation.oid, None)).collect(),
            applied_lsn: watch::Sender::new(0),
            confirmable_lsn,
            status_timer,
            unanswered_status_count: 0,
        })
    }

    /// This is cancel safe: a message's key is buffered before the next `await`.
    pub async fn apply_changes(&mut self) -> Result<!, SourceError> {
        loop {
            tokio::select! {
                biased;
                _ = self.status_timer.tick() => {
                    self.unanswered_status_count += 1;
                    if STATUS_INTERVAL * self.unanswered_status_count > RESPONSE_TIMEOUT {
                        return Err(PostgresError::Timeout(RESPONSE_TIMEOUT).into());
                    }
                    self.send_status(true).await?;
                }
                data = self.connection.read_copy_data() => {
                    self.unanswered_status_count = 0;
                    self.apply_message(&data?).await?;
                }
            }
        }
    }

    async fn apply_message(&mut self, data: &[u8]) -> Result<(), SourceError> {
        const MALFORMED: PostgresError = PostgresError::Protocol("replication message");
        // Other relations are either not part of the table, or have joined it and so fail the next barrier.
        match ReplicationMessage::decode(data).ok_or(MALFORMED)? {
            ReplicationMessage::Progress { lsn, requests_reply } => {
                self.writer.flush_keys()?;
                self.applied_lsn.send_modify(|applied_lsn| *applied_lsn = lsn.max(*applied_lsn));
                if requests_reply {
                    self.send_status(false).await?;
                }
            }
            ReplicationMessage::Relation { oid, column_names } => {
                if let Some(key_index) = self.key_indexes.get_mut(&oid) {
                    *key_index = column_names.iter().position(|&name| name == self.column.as_bytes());
                }
            }
            ReplicationMessage::NewRow { oid, tuple } if let Some(key_index) = self.key_indexes.get(&oid) => {
                let key_index = key_index.ok_or_else(|| SourceError::UnpublishedColumn {
                    column: escape_identifier(&self.column),
                })?;
                match tuple.get_value(key_index).ok_or(MALFORMED)? {
                    TupleValue::Text(key) => self.writer.write_key(key).await?,
                    // An unchanged key was added with the row's previous version.
                    TupleValue::Null | TupleValue::Unchanged => {}
                }
            }
            ReplicationMessage::DeletedRow { oid } if self.key_indexes.contains_key(&oid) => {
                self.writer.filter.record_deleted_row();
            }
            _ => {}
        }
        Ok(())
    }

    /// Only a flush position advances the slot, but PostgreSQL never chooses a connection without one as a synchronous
    /// standby. The first update therefore has a flush position, and the second removes it again.
    async fn send_status(&mut self, requests_reply: bool) -> Result<(), PostgresError> {
        let confirmable_lsn = self.confirmable_lsn.load(Relaxed);
        let updates = [
            encode_status_update(confirmable_lsn, confirmable_lsn, false),
            encode_status_update(*self.applied_lsn.borrow(), 0, requests_reply),
        ];
        self.connection.send_copy_data(&updates).await
    }
}
