//! Set operations on filters.

use ahash::AHashMap;

use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandResult, FilterCommandError};
use crate::filter::Operation;
use crate::keyspace::{Entry, finish_or_defer};
use crate::resp::Args;

/// Each source is read completely, so more sources would block their writers for too long.
const MAX_SOURCE_COUNT: usize = 1024;
/// Distinct sources fit in memory, but one that is named again is read again. This limits what is read for each
/// key's third and later occurrences.
const MAX_REPEATED_SOURCE_BYTES: u64 = 1 << 30;

/// `BF.UNIONSTORE`, `BF.INTERSTORE` and `BF.DIFFSTORE`.
pub fn handle_bf_store(cx: &mut Context, args: Args, operation: Operation) -> DeferrableResult {
    if args.len() - 2 > MAX_SOURCE_COUNT {
        return Err(FilterCommandError::TooManySources { max_count: MAX_SOURCE_COUNT }.into());
    }
    check_repeated_sources(cx, args)?;
    let sources = args.iter_from(2).map(|key| cx.key_ref(key)).collect();
    let item_count =
        finish_or_defer!(cx.transaction.combine_filters(operation, cx.key_ref(args.at(1)), sources)?);
    cx.replies.write_integer(item_count);
    DONE
}

fn check_repeated_sources(cx: &mut Context, args: Args) -> CommandResult {
    let mut occurrence_counts = AHashMap::<_, usize>::new();
    let mut repeated_bytes = 0;
    for key in args.iter_from(2) {
        let occurrence_count = occurrence_counts.entry(key).or_default();
        *occurrence_count += 1;
        if *occurrence_count > 2 {
            repeated_bytes +=
                cx.transaction.read_entry(cx.key_ref(key), |entry| entry.map_or(0, Entry::memory_bytes));
        }
    }
    if repeated_bytes > MAX_REPEATED_SOURCE_BYTES {
        return Err(
            FilterCommandError::RepeatedSourcesTooLarge { max_bytes: MAX_REPEATED_SOURCE_BYTES }.into()
        );
    }
    Ok(())
}

pub fn handle_bf_compare(cx: &mut Context, args: Args) -> DeferrableResult {
    let overlap =
        finish_or_defer!(cx.transaction.compare_filters([cx.key_ref(args.at(1)), cx.key_ref(args.at(2))])?);
    cx.replies.write_map_header(7);
    cx.replies.write_map_key("a").write_integer(overlap.a);
    cx.replies.write_map_key("b").write_integer(overlap.b);
    cx.replies.write_map_key("union").write_integer(overlap.union);
    cx.replies.write_map_key("intersection").write_integer(overlap.intersection);
    cx.replies.write_map_key("only-a").write_integer(overlap.a - overlap.intersection);
    cx.replies.write_map_key("only-b").write_integer(overlap.b - overlap.intersection);
    cx.replies.write_map_key("jaccard").write_double(overlap.jaccard());
    DONE
}
