//! The parts of commands that apply to the key of a source.

use std::sync::Arc;

use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandError, CommandResult};
use crate::keyspace::Prerequisite;
use crate::resp::{Args, ReplyBuffer};
use crate::source::{BarrierTicket, Source, SourceStatus};

pub const SOURCE_STATS_FIELD_COUNT: usize = 9;

/// `BF.GUARD`. An absent item defers the request for a barrier, and the second attempt probes the ticket's filter.
#[inline(never)]
pub fn guard_source_items(cx: &mut Context, args: Args, source: Arc<Source>) -> DeferrableResult {
    // A client could serve a cached 0 after the row's commit, and a group cannot wait.
    let may_answer_absent = cx.transaction.can_defer()
        && !cx.is_in_script
        && !cx.client.tracking.as_ref().is_some_and(|tracking| tracking.is_reply_cacheable());
    let lookups = cx.client.source_lookups.get_or_insert_default();
    let ticket = lookups.find_ticket(&source).filter(|_| may_answer_absent);
    // This must precede the probe, or the barrier could complete in between.
    let is_confirmed = ticket.as_ref().is_some_and(BarrierTicket::is_complete);
    let filter =
        ticket.as_ref().map_or_else(|| source.get_filter(), |ticket| Some(Arc::clone(&ticket.filter)));
    let arg_count = args.len() / cx.request_count;
    let answers = &mut lookups.answers;
    if let Some(filter) = &filter {
        let items = (0..args.len()).filter(|index| index % arg_count >= 2).map(|index| args.at(index));
        filter.probe_items(items, answers);
        if may_answer_absent
            && ticket.is_none()
            && answers.contains(&0)
            && let Some(ticket) = filter.request_barrier()
        {
            lookups.tickets.push((source, ticket));
            return Ok(Prerequisite::ReadBarrier.into());
        }
        filter.record_lookups(answers);
    } else {
        answers.clear();
        answers.resize(args.len() - 2 * cx.request_count, -1);
    }
    cx.stats.record_key_reads(filter.is_some(), cx.request_count);
    for request_answers in answers.chunks(arg_count - 2) {
        cx.replies.write_array_header(request_answers.len());
        cx.replies.write_signs(
            request_answers.iter().map(|&answer| if answer == 0 && !is_confirmed { -1 } else { answer }),
        );
    }
    DONE
}

/// Fails if `DEL` names a source, unless it hides a value that was stored before the source was configured.
#[inline(never)]
pub fn check_deleted_keys(cx: &mut Context, args: Args) -> CommandResult {
    for key in args.iter_from(1) {
        if let Some(source) = cx.find_source(key)
            && cx.transaction.get_for_update(cx.key_ref(key)).is_none()
        {
            return Err(CommandError::SourceKey(source.settings.key.clone()).into());
        }
    }
    Ok(())
}

/// Writes [`SOURCE_STATS_FIELD_COUNT`] fields of `BF.STATS`.
pub fn write_source_stats(replies: &mut ReplyBuffer, status: &SourceStatus) {
    let to_ms = |duration: std::time::Duration| duration.as_micros() as f64 / 1000.0;
    replies.write_map_key("source-state").write_bulk(status.state.name());
    replies.write_map_key("source-error").write_bulk(status.last_error.as_deref().unwrap_or(""));
    replies.write_map_key("source-loads").write_integer(status.load_count);
    match status.lag {
        Some(lag) => replies.write_map_key("source-lag-ms").write_double(to_ms(lag)),
        None => replies.write_map_key("source-lag-ms").write_null(),
    }
    replies.write_map_key("source-retained-wal-bytes").write_integer(status.retained_wal_bytes);
    replies.write_map_key("barriers").write_integer(status.barrier_count);
    replies.write_map_key("late-barriers").write_integer(status.late_barrier_count);
    replies.write_map_key("barrier-mean-ms").write_double(to_ms(status.compute_mean_barrier_time()));
    replies.write_map_key("barrier-max-ms").write_double(to_ms(status.max_barrier_time));
}
