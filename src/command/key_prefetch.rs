//! Selects what to load into the CPU cache ahead of a pipeline's requests.
//!
//! The first request stands for the following ones, so that their commands need not be resolved twice. A wrong guess
//! costs only time.

use super::context::Context;
use super::spec::CommandSpec;
use crate::keyspace::{PREFETCH_KEY_COUNT, PrefetchScope};
use crate::resp::{Args, RequestBatch};

/// With fewer requests, too few cache misses overlap to pay for the second lookup.
const MIN_REQUEST_COUNT: usize = 3;

/// Prefetches the keys of a few requests from `start_index` on, unless they appear to share one key. Returns the
/// index after those requests.
#[inline]
pub(super) fn prefetch_keys(cx: &Context, requests: &RequestBatch, start_index: usize) -> usize {
    if requests.len() - start_index < MIN_REQUEST_COUNT || cx.client.multi_queue.is_some() {
        return requests.len().min(start_index + PREFETCH_KEY_COUNT);
    }
    let first_args = requests.get(start_index);
    let Ok(command) = cx.commands.registry.resolve(first_args) else { return start_index + 1 };
    let key_indexes = command.keys.get_key_indexes(first_args);
    // A command without keys, such as `SELECT`, often precedes commands whose first argument is a key.
    let key_indexes = if key_indexes.is_empty() { 1..2 } else { key_indexes };
    let end_index = requests.len().min(start_index + (PREFETCH_KEY_COUNT / key_indexes.len()).max(1));
    if first_args.get(key_indexes.start) != requests.get(end_index - 1).get(key_indexes.start) {
        let keys = (start_index..end_index).flat_map(|index| {
            let args = requests.get(index);
            key_indexes.clone().map_while(move |key_index| args.get(key_index))
        });
        cx.server.keyspace.prefetch_entries(cx.client.db, keys, select_scope(command, first_args));
    }
    end_index
}

fn select_scope(command: &CommandSpec, args: Args) -> PrefetchScope {
    let includes_cells = match command.group {
        // Freeing a filter's cells writes to them too.
        "generic" => matches!(command.name, "del" | "unlink" | "copy" | "dump"),
        "string" => false,
        _ => args.len() > 2,
    };
    PrefetchScope { includes_cells, is_write: command.is_write() }
}
