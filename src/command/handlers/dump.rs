//! `SCANDUMP` and `LOADCHUNK`, for both families of filter.

use std::time::Instant;

use sepal_filter::internal::{ChunkUpdate, DumpHeader, Family, is_header_cursor};

use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandResult, FilterCommandError, TransferError};
use crate::keyspace::{KeyspaceError, finish_or_defer};
use crate::record::{Change, KeyRef};
use crate::resp::{Args, parse_integer};

/// A shorter chunk cannot be a header in any dump format.
const MIN_HEADER_BYTES: usize = 20;

pub fn handle_scandump(cx: &mut Context, args: Args, family: Family) -> CommandResult {
    // Like RedisBloom, `BF.SCANDUMP` reports a missing key before an invalid cursor, and `CF.SCANDUMP` after it.
    let cursor = match (family, parse_integer(args.at(2))) {
        (Family::Cuckoo, None | Some(..0)) => return Err(TransferError::InvalidCuckooCursor.into()),
        (Family::Bloom | Family::Cuckoo, cursor) => cursor,
    };
    let key = cx.key_ref(args.at(1));
    let read_result = cx.read_key(key.bytes, |entry, _| {
        let entry = entry.ok_or(KeyspaceError::NotFound)?;
        let filter = entry.get_loaded_filter(Some(family))?;
        let identity = entry.identity();
        let cursor = cursor.ok_or(TransferError::ScanCursorNotNumeric)?;
        let next_chunk = filter.dump_chunk(cursor as u64, identity, entry.state.has_possible_loss());
        CommandResult::Ok((
            next_chunk.map_err(KeyspaceError::from)?,
            filter.compute_classic_dump_version(identity),
        ))
    });
    if let Some(cursor) = cursor {
        match &read_result {
            Ok((next_chunk, Some(version))) => {
                let next_cursor = next_chunk.as_ref().map(|chunk| chunk.cursor);
                let mut open_dumps = cx.server.open_dumps.lock();
                open_dumps.advance(key, *version, cursor as u64, next_cursor, Instant::now())?;
            }
            Ok((_, None)) => {}
            // The key may have held a classic filter when the dump began.
            Err(_) => cx.server.open_dumps.lock().abort(key, cursor as u64),
        }
    }
    let (next_chunk, _) = read_result?;
    cx.replies.write_array_header(2);
    cx.replies.write_integer(next_chunk.as_ref().map_or(0, |chunk| chunk.cursor));
    match (next_chunk, family) {
        (Some(chunk), _) => cx.replies.write_bulk(chunk.data),
        (None, Family::Bloom) => cx.replies.write_bulk(""),
        (None, Family::Cuckoo) => cx.replies.write_null(),
    }
    Ok(())
}

pub fn handle_loadchunk(cx: &mut Context, args: Args, family: Family) -> DeferrableResult {
    let cursor = match family {
        Family::Cuckoo => parse_integer(args.at(2))
            .filter(|&cursor| cursor != 0)
            .ok_or(TransferError::InvalidCuckooCursor)?,
        Family::Bloom => parse_integer(args.at(2)).ok_or(TransferError::LoadCursorNotNumeric)?,
    };
    let key = cx.key_ref(args.at(1));
    if is_header_cursor(cursor as u64) {
        finish_or_defer!(load_header(cx, key, args.at(3), family)?);
    } else {
        load_cells(cx, key, cursor as u64, args.at(3), family)?;
    }
    cx.replies.write_ok();
    DONE
}

/// An incomplete load may be restarted. A complete filter is never overwritten, because that could lose its
/// items.
fn load_header(cx: &mut Context, key: KeyRef, chunk: &[u8], family: Family) -> DeferrableResult {
    if let Some(entry) = cx.transaction.get_for_update(key).filter(|entry| entry.state.unloaded_bytes() == 0)
    {
        entry.get_filter(family)?;
        return Err(FilterCommandError::KeyExists.into());
    }
    if chunk.len() < MIN_HEADER_BYTES {
        return Err(TransferError::HeaderTooShort(family).into());
    }
    let DumpHeader { header, has_possible_loss } =
        DumpHeader::decode(chunk, family).map_err(|error| TransferError::InvalidHeader(family, error))?;
    if header.options.kind.family() != family {
        return Err(TransferError::WrongFamily(family).into());
    }
    finish_or_defer!(cx.transaction.begin_load(key, header)?);
    if has_possible_loss {
        cx.transaction.mark_possible_loss(key)?;
    }
    DONE
}

/// Chunks must arrive in order, so that the filter is known to be complete after the last one.
fn load_cells(cx: &mut Context, key: KeyRef, cursor: u64, chunk: &[u8], family: Family) -> CommandResult {
    let entry = cx.transaction.get_for_update(key).ok_or(KeyspaceError::NotFound)?;
    let filter = entry.get_filter(family)?;
    let unloaded_bytes = entry.state.unloaded_bytes();
    let state = entry.state;
    if unloaded_bytes == 0 {
        return Err(TransferError::NotBeingLoaded.into());
    }
    let ChunkUpdate { layer_index, offset, bytes, edits, unloaded_bytes } =
        filter.decode_chunk(unloaded_bytes, cursor, chunk).map_err(TransferError::InvalidChunk)?;
    cx.transaction.apply(&Change::WriteCells { key, layer_index, offset, bytes })?;
    cx.transaction.apply(&Change::Edit { key, edits: &edits })?;
    Ok(cx.transaction.apply(&Change::SetState { key, state: state.with_unloaded_bytes(unloaded_bytes) })?)
}
