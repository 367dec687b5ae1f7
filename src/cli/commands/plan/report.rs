//! Formats a plan as text: a comparison of the kinds, then the selected kind's command and its growth past capacity.

use indicatif::HumanCount;
use sepal_filter::internal::TextbookFilter;

use super::solver::{Plan, PlansByKind};
use crate::cli::output::format_table;
use crate::cli::quantity::format_size;
use crate::config::{Config, format_rate};
use crate::filter::{Kind, Options};

const FILL_PERCENTS: [u64; 6] = [50, 100, 150, 200, 400, 1000];
/// A scaling window takes less memory when it has less traffic, so its table begins with these.
const LOW_FILL_PERCENTS: [u64; 2] = [1, 10];

pub(super) fn format_report(plans: &PlansByKind, selected: &Plan, textbook: TextbookFilter) -> String {
    format!(
        "{}\nThe textbook filter has m = {} bits and k = {}.\n{}\n{}\n\n{}",
        format_kind_table(plans, textbook),
        HumanCount(textbook.bit_count),
        textbook.probe_count(),
        format_unreserved_size(&selected.options).unwrap_or_default(),
        format_reserve_command(&selected.options),
        format_fill_table(&selected.options),
    )
}

fn format_kind_table(plans: &PlansByKind, textbook: TextbookFilter) -> String {
    let format_row = |name: &str, item_count: u64, error_rate, bytes: u64, probe_count: u32| {
        let bits_per_item = bytes as f64 * 8.0 / item_count as f64;
        vec![
            name.into(),
            HumanCount(item_count).to_string(),
            format_rate(error_rate),
            format_size(bytes),
            format!("{bits_per_item:.2}"),
            probe_count.to_string(),
        ]
    };
    let TextbookFilter { capacity: items, bit_count: bits } = textbook;
    let mut rows = vec![format_row(
        "textbook",
        items,
        textbook.estimate_error_rate(items),
        bits.div_ceil(8),
        textbook.probe_count().into(),
    )];
    let mut error_lines = Vec::new();
    for (kind, plan) in plans {
        match plan {
            Ok(Plan { options, at_capacity }) => {
                rows.push(format_row(
                    kind.name(),
                    options.capacity,
                    options.error_rate,
                    at_capacity.bytes,
                    at_capacity.probes,
                ));
            }
            Err(error) => error_lines.push(format!("No {} filter: {error}.\n", kind.name())),
        }
    }
    format_table(&["Kind", "Items", "Error rate", "Memory", "Bits/item", "k"], rows) + &error_lines.concat()
}

/// The size that a plain filter reaches if it starts with the default capacity.
fn format_unreserved_size(options: &Options) -> Option<String> {
    let initial_capacity = Config::default().default_filter_options().capacity;
    if options.kind != Kind::Plain || !options.is_scaling() || options.capacity <= initial_capacity {
        return None;
    }
    let bytes = Options { capacity: initial_capacity, ..*options }.forecast(options.capacity).ok()?.bytes;
    Some(format!(
        "A plain filter that grows from a capacity of {initial_capacity} takes {}.\n",
        format_size(bytes)
    ))
}

fn format_reserve_command(options: &Options) -> String {
    let Options { capacity, error_rate, kind, .. } = *options;
    let error_rate = if error_rate < 1e-4 { format!("{error_rate:e}") } else { error_rate.to_string() };
    let kind_option = match kind {
        Kind::Cuckoo => {
            return format!("CF.RESERVE key {capacity} ERROR {error_rate} EXPANSION {}", options.expansion);
        }
        Kind::Plain => String::new(),
        Kind::Window { seconds } => format!(" WINDOW {seconds}"),
        _ => format!(" {}", kind.name().to_uppercase()),
    };
    let scaling_option = if options.is_scaling() { "" } else { " NONSCALING" };
    format!("BF.RESERVE key {error_rate} {capacity}{kind_option}{scaling_option}")
}

/// Compares the filter at each of [`FILL_PERCENTS`] with a textbook filter of the same capacity and error rate.
fn format_fill_table(options: &Options) -> String {
    let textbook = TextbookFilter::from_capacity(options.capacity, options.error_rate);
    let format_row = |percent: u64| {
        let item_count = (options.capacity * percent).div_ceil(100);
        let mut row = vec![format!("{percent}%"), HumanCount(item_count).to_string()];
        row.extend(match options.forecast(item_count) {
            Ok(forecast) => {
                [format_rate(forecast.error_rate), format_size(forecast.bytes), forecast.layers.to_string()]
            }
            Err(_) => ["full", "-", "-"].map(String::from),
        });
        row.push(format_rate(textbook.estimate_error_rate(item_count)));
        row
    };
    let follows_traffic = options.kind.is_time_dependent() && options.is_scaling();
    let percents = LOW_FILL_PERCENTS.into_iter().filter(|_| follows_traffic).chain(FILL_PERCENTS);
    format_table(
        &["Fill", "Items", "Expected error", "Memory", "Layers", "Textbook's error"],
        percents.map(format_row).collect(),
    )
}
