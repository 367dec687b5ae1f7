//! Commands that describe a filter.

use sepal_filter::internal::{Family, LayerHeader};

use super::sources::{SOURCE_STATS_FIELD_COUNT, write_source_stats};
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult, FilterCommandError};
use crate::filter::Filter;
use crate::keyspace::{Entry, KeyspaceError, LookupCounts};
use crate::record::FilterState;
use crate::resp::{Args, Protocol, ReplyBuffer};

/// A keyword of `BF.INFO`, the field's label, and a function that returns its value.
type InfoField = (&'static str, &'static str, fn(&Filter) -> Option<u64>);

/// Some clients fail on a field that RedisBloom lacks, so new ones belong in `BF.STATS`.
const INFO_FIELDS: [InfoField; 5] = [
    ("CAPACITY", "Capacity", |filter| Some(filter.capacity())),
    ("SIZE", "Size", |filter| Some(filter.memory())),
    ("FILTERS", "Number of filters", |filter| Some(filter.layer_count() as u64)),
    ("ITEMS", "Number of items inserted", |filter| Some(filter.len())),
    ("EXPANSION", "Expansion rate", |filter| {
        filter.options().is_scaling().then(|| filter.options().expansion.into())
    }),
];

pub fn handle_bf_card(cx: &mut Context, args: Args) -> CommandResult {
    let item_count = cx.read_key(args.at(1), |entry, _| {
        entry.map_or(Ok(0), |entry| entry.get_filter(Family::Bloom).map(Filter::len))
    })?;
    cx.replies.write_integer(item_count);
    Ok(())
}

pub fn handle_bf_info(cx: &mut Context, args: Args) -> CommandResult {
    if args.len() > 3 {
        return Err(CommandError::WrongArity("bf.info").into());
    }
    describe_filter(cx, args, Some(Family::Bloom), |_, filter, replies| {
        let mut fields = &INFO_FIELDS[..];
        if let Some(arg) = args.get(2) {
            let field = fields.iter().find(|(keyword, ..)| matches_keyword(arg, keyword));
            fields = std::slice::from_ref(field.ok_or(FilterCommandError::UnknownInfoField)?);
        }
        let has_labels = fields.len() > 1 || replies.protocol == Protocol::Resp3;
        if has_labels {
            replies.write_map_header(fields.len());
        } else {
            replies.write_array_header(1);
        }
        for (_, label, value) in fields {
            if has_labels {
                replies.write_status(label);
            }
            match value(filter) {
                Some(value) => replies.write_integer(value),
                None => replies.write_null(),
            }
        }
        Ok(())
    })
}

pub fn handle_bf_debug(cx: &mut Context, args: Args) -> CommandResult {
    describe_filter(cx, args, Some(Family::Bloom), |_, filter, replies| {
        replies.write_array_header(1 + filter.layer_count());
        replies.write_bulk(format!("size:{}", filter.len()));
        let hash_bits = filter.hasher().bit_width();
        for LayerHeader { shape, counters } in filter.layer_headers() {
            replies.write_bulk(format!(
                "bytes:{} bits:{} hashes:{} hashwidth:{hash_bits} capacity:{} size:{} ratio:{:.3e}",
                shape.dump_byte_count(),
                shape.dump_byte_count() * 8,
                shape.probe_count(),
                shape.capacity,
                counters.item_count,
                shape.estimate_error_rate(shape.capacity as f64),
            ));
        }
        Ok(())
    })
}

/// The fields of `CF.INFO`.
fn get_cuckoo_info_fields(filter: &Filter) -> [(&'static str, u64); 8] {
    let options = filter.options();
    [
        ("Size", filter.memory()),
        ("Number of buckets", filter.layers()[0].shape().bucket_count()),
        ("Number of filters", filter.layer_count() as u64),
        ("Number of items inserted", filter.len()),
        ("Number of items deleted", filter.removal_count()),
        ("Bucket size", options.bucket_size.into()),
        (
            "Expansion rate",
            if options.is_scaling() { options.expansion.next_power_of_two().into() } else { 0 },
        ),
        ("Max iterations", options.max_iterations.into()),
    ]
}

pub fn handle_cf_info(cx: &mut Context, args: Args) -> CommandResult {
    describe_filter(cx, args, Some(Family::Cuckoo), |_, filter, replies| {
        let fields = get_cuckoo_info_fields(filter);
        replies.write_map_header(fields.len());
        for (label, value) in fields {
            replies.write_status(label);
            replies.write_integer(value);
        }
        Ok(())
    })
}

pub fn handle_cf_debug(cx: &mut Context, args: Args) -> CommandResult {
    describe_filter(cx, args, Some(Family::Cuckoo), |_, filter, replies| {
        let [_, bucket_count, table_count, item_count, removal_count, bucket_size, expansion, max_iterations] =
            get_cuckoo_info_fields(filter).map(|(_, value)| value);
        replies.write_bulk(format!(
            "bktsize:{bucket_size} buckets:{bucket_count} items:{item_count} deletes:{removal_count} filters:{table_count}  \
             max_iterations:{max_iterations} expansion:{expansion}"
        ));
        Ok(())
    })
}

/// A source that has no filter at the moment has only its own fields.
pub fn handle_bf_stats(cx: &mut Context, args: Args) -> CommandResult {
    let source_status = cx.find_source(args.at(1)).map(|source| source.get_status());
    let source_field_count = if source_status.is_some() { SOURCE_STATS_FIELD_COUNT } else { 0 };
    cx.server.keyspace.flush_lookup_counts(args.at(1));
    cx.read_key(args.at(1), |entry, replies| {
        match entry {
            Some(entry) => write_filter_stats(replies, entry, entry.get_any_filter()?, source_field_count),
            None if source_status.is_some() => replies.write_map_header(source_field_count),
            None => return Err(KeyspaceError::NotFound.into()),
        }
        if let Some(status) = &source_status {
            write_source_stats(replies, status);
        }
        Ok(())
    })
}

/// Starts a map that has `extra_field_count` more fields after those of the filter.
fn write_filter_stats(replies: &mut ReplyBuffer, entry: &Entry, filter: &Filter, extra_field_count: usize) {
    let LookupCounts { lookup_count, positive_count } = entry.lookup_counts();
    replies.write_map_header(12 + extra_field_count);
    replies.write_map_key("kind").write_bulk(filter.kind().name());
    replies.write_map_key("error-rate").write_double(filter.error_rate());
    replies.write_map_key("estimated-error-rate").write_double(filter.estimated_error_rate());
    replies.write_map_key("items").write_integer(filter.len());
    replies.write_map_key("capacity").write_integer(filter.capacity());
    replies.write_map_key("fill").write_double(filter.fill());
    replies.write_map_key("bytes").write_integer(entry.memory_bytes());
    replies.write_map_key("layers").write_integer(filter.layer_count());
    replies.write_map_key("lookups").write_integer(lookup_count);
    replies.write_map_key("positives").write_integer(positive_count);
    replies.write_map_key("sealed").write_booleans(&[entry.state == FilterState::SEALED]);
    replies.write_map_key("possible-loss").write_booleans(&[entry.state.has_possible_loss()]);
}

/// Calls `write_reply` with the entry and the filter of the key in `args`. With `Some(family)`, the filter must be of that
/// family.
fn describe_filter(
    cx: &mut Context,
    args: Args,
    family: Option<Family>,
    write_reply: impl FnOnce(&Entry, &Filter, &mut ReplyBuffer) -> CommandResult,
) -> CommandResult {
    cx.read_key(args.at(1), |entry, replies| {
        let entry = entry.ok_or(KeyspaceError::NotFound)?;
        let filter = family.map_or_else(|| entry.get_any_filter(), |family| entry.get_filter(family))?;
        write_reply(entry, filter, replies)
    })
}
