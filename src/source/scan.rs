//! Reads a table's keys through a cursor, in batches that fit in the socket's buffers.
//!
//! No timeout of PostgreSQL interrupts a backend that is blocked in a write to its client. With small batches, the
//! backend of a frozen Sepal becomes idle instead, so `idle_in_transaction_session_timeout` releases its lock and slot.

use super::catalog::Table;
use super::error::SourceError;
use super::postgres::{Connection, escape_identifier};
use super::table_filter::KeyWriter;

/// The target size of a batch. Two are requested at a time, so that PostgreSQL reads one while Sepal adds the other.
const BATCH_BYTES: usize = 48 << 10;
/// The size of a `DataRow` message of one column, without the value.
const ROW_HEADER_BYTES: usize = 11;
/// The length of the keys is unknown at first, so batches start with one row and grow by at most this factor.
const BATCH_GROWTH_FACTOR: usize = 4;

/// `connection` must be in a transaction, whose end closes the cursor.
pub(super) async fn scan_keys(
    connection: &mut Connection,
    table: &Table,
    writer: &mut KeyWriter,
) -> Result<(), SourceError> {
    let (column, name) = (escape_identifier(&table.column), &table.root().name);
    let declare_cursor = format!(
        "SET LOCAL cursor_tuple_fraction = 1; DECLARE sepal_keys NO SCROLL CURSOR FOR SELECT {column} FROM {name}"
    );
    connection.run_long_query(&declare_cursor).await?;
    // Names are resolved in the latest catalog, where the table may have been swapped for just this moment.
    if connection.start_scan("FETCH 1 FROM sepal_keys").await? != table.root().oid {
        return Err(SourceError::CatalogChanged);
    }
    let mut next_row_count = 1;
    loop {
        connection.send_query(&format!("FETCH {next_row_count} FROM sepal_keys")).await?;
        let (row_count, batch_bytes) = read_batch(connection, writer).await?;
        if row_count == 0 {
            // The pending batch is empty too.
            read_batch(connection, writer).await?;
            return writer.flush_keys();
        }
        next_row_count = (row_count * BATCH_BYTES / batch_bytes).clamp(1, row_count * BATCH_GROWTH_FACTOR);
    }
}

/// Returns the number of rows in the result of the oldest pending `FETCH`, and their size in bytes.
async fn read_batch(
    connection: &mut Connection,
    writer: &mut KeyWriter,
) -> Result<(usize, usize), SourceError> {
    let (mut row_count, mut batch_bytes) = (0, 0);
    while let Some(row) = connection.read_row().await? {
        row_count += 1;
        batch_bytes += ROW_HEADER_BYTES;
        if let Some(key) = row.get_bytes(0)? {
            batch_bytes += key.len();
            writer.write_key(key).await?;
        }
    }
    Ok((row_count, batch_bytes))
}
