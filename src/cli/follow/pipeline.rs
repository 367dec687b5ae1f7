//! Sends writes to one node of the target in one round trip, and matches the replies to them.

use super::write::Write;
use crate::cli::client::{Client, ClientError, ErrorReply, Reply, Request};

pub(super) type WriteResult = Result<Reply, ErrorReply>;

/// A write with the slot of its key. All keys of a standalone server have slot 0.
pub(super) struct RoutedWrite {
    pub slot: u16,
    pub write: Write,
}

/// Returns one result for each of `writes`. A transaction's adjacent writes to one slot are sent as a transaction.
pub(super) fn send_writes(
    client: &mut Client,
    writes: &[RoutedWrite],
) -> Result<Vec<WriteResult>, ClientError> {
    let mut requests = Vec::new();
    // For each request other than `MULTI` and `EXEC`, whether it is a `SELECT`.
    let mut is_select = Vec::new();
    // For each group of writes, its number of such requests, and whether it is a transaction.
    let mut groups = Vec::new();
    let mut selected_db = None;
    for group in writes.chunk_by(is_same_transaction) {
        let is_transaction = group.len() > 1;
        let start_index = is_select.len();
        requests.extend(is_transaction.then(|| Request::new("MULTI")));
        for RoutedWrite { write, .. } in group {
            if selected_db.replace(write.key.db) != Some(write.key.db) {
                requests.push(Request::new("SELECT").integer_arg(write.key.db));
                is_select.push(true);
            }
            requests.push(write.build_request());
            is_select.push(false);
        }
        let request_count = is_select.len() - start_index;
        if is_transaction {
            requests.push(Request::new("EXEC"));
            // A transaction that fails also fails to select its database.
            selected_db = None;
        }
        groups.push((request_count, is_transaction));
    }
    let mut replies = client.call_pipelined(requests)?.into_iter();
    let mut results = Vec::with_capacity(is_select.len());
    for (request_count, is_transaction) in groups {
        if is_transaction {
            results.extend(get_transaction_results(replies.by_ref().take(request_count + 2), request_count)?);
        } else {
            results.extend(replies.by_ref().take(request_count));
        }
    }
    Ok(results
        .into_iter()
        .zip(is_select)
        .filter(|(_, is_select)| !is_select)
        .map(|(result, _)| result)
        .collect())
}

fn is_same_transaction(first: &RoutedWrite, second: &RoutedWrite) -> bool {
    first.write.transaction.is_some()
        && first.write.transaction == second.write.transaction
        && first.slot == second.slot
}

/// `replies` are those from `MULTI` to `EXEC`. If the transaction was not run, each request gets its first error.
fn get_transaction_results(
    replies: impl Iterator<Item = WriteResult>,
    request_count: usize,
) -> Result<Vec<WriteResult>, ClientError> {
    let mut replies: Vec<_> = replies.collect();
    if let Some(error) = replies.iter().find_map(|reply| reply.as_ref().err()) {
        return Ok((0..request_count).map(|_| Err(error.clone())).collect());
    }
    let results = replies.pop().ok_or(ClientError::ConnectionClosed)??.into_results()?;
    if results.len() != request_count {
        return Err(ClientError::WrongResultCount { result_count: results.len(), item_count: request_count });
    }
    Ok(results)
}
