//! Copies a filter that is being written into this process's memory, through a `BF.SYNC` subscription.

use sepal_filter::internal::Family;

use super::dump::ChunkSink;
use super::error::TransferError;
use super::sync_stream::{build_memory_request, read_sync_stream};
use crate::cli::client::{Client, ClientError};
use crate::cli::interrupt::check_interrupt;
use crate::keyspace::{Entry, Keyspace, KeyspaceError, Replayer, Transaction, TransactionBuffers};
use crate::process::read_usable_memory_bytes;
use crate::record::{DATABASE_COUNT, KeyRef};

/// One filter, as it was on the server when its stream ended.
pub struct LocalCopy<'a> {
    keyspace: Keyspace,
    key: &'a [u8],
}

impl<'a> LocalCopy<'a> {
    /// Returns `None` if the filter is too large for this process, if the server has no `BF.SYNC` or rejects it, or if
    /// the stream cannot keep up with the filter's writers.
    pub fn download(client: &mut Client, key: &'a [u8]) -> Result<Option<Self>, TransferError> {
        match Self::try_download(client, key) {
            Err(TransferError::Client(ClientError::ErrorReply(_))) => Ok(None),
            result => result,
        }
    }

    /// Passes the filter's dump to `sink`.
    pub fn dump_into(&self, family: Family, sink: &mut impl ChunkSink) -> Result<(), TransferError> {
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&self.keyspace, &mut buffers);
        // The stream has one key, in the database that the connection had selected.
        let dump_from_database = |db| {
            let key = KeyRef { db, bytes: self.key };
            transaction.read_entry(key, |entry| entry.map(|entry| dump_entry(entry, family, sink)))
        };
        (0..DATABASE_COUNT).find_map(dump_from_database).ok_or(KeyspaceError::NotFound)?
    }

    fn try_download(client: &mut Client, key: &'a [u8]) -> Result<Option<Self>, TransferError> {
        let filter_bytes = client.call(&build_memory_request(key))?.into_integer()? as u64;
        if !read_usable_memory_bytes().is_ok_and(|usable_bytes| filter_bytes <= usable_bytes / 2) {
            return Ok(None);
        }
        let keyspace = Keyspace::new(u64::MAX);
        let mut replayer = Replayer::new(&keyspace);
        let has_ended = read_sync_stream(client, key, filter_bytes, |part, changes| {
            Ok(replayer.replicate(part, changes)?)
        })?;
        Ok(has_ended.then_some(Self { keyspace, key }))
    }
}

fn dump_entry(entry: &Entry, family: Family, sink: &mut impl ChunkSink) -> Result<(), TransferError> {
    let filter = entry.get_loaded_filter(Some(family))?;
    let has_possible_loss = entry.state.has_possible_loss();
    let mut cursor = 0;
    while let Some(chunk) =
        filter.dump_chunk(cursor, entry.identity(), has_possible_loss).map_err(KeyspaceError::from)?
    {
        check_interrupt()?;
        if cursor == 0 {
            sink.write_header(&chunk, has_possible_loss)?;
        } else {
            sink.write_cells(&chunk)?;
        }
        cursor = chunk.cursor;
    }
    Ok(())
}
