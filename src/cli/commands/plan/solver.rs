//! Finds the filter options that satisfy two given quantities.

use anyhow::Context;
use sepal_filter::internal::TextbookFilter;

use crate::cli::quantity::format_size;
use crate::filter::{Forecast, Kind, Options};

pub(super) fn list_kinds(window_seconds: u32) -> [Kind; 6] {
    let window = Kind::Window { seconds: window_seconds };
    [Kind::Plain, Kind::Classic, Kind::Counting, Kind::Deletable, window, Kind::Cuckoo]
}

/// Each variant names the unknown quantity, and holds the two given quantities.
#[derive(Clone, Copy)]
pub(super) enum PlanQuery {
    Memory { item_count: u64, error_rate: f64 },
    ItemCount { error_rate: f64, max_bytes: u64 },
    ErrorRate { item_count: u64, max_bytes: u64 },
}

/// The solution for one filter kind.
pub(super) struct Plan {
    pub options: Options,
    pub at_capacity: Forecast,
}

/// For each kind, its plan or the reason why it has none.
pub(super) type PlansByKind = [(Kind, anyhow::Result<Plan>)];

impl PlanQuery {
    pub fn solve(self, kind: Kind, is_scaling: bool) -> anyhow::Result<Plan> {
        let build_options = |item_count, error_rate| {
            let options = Options::new(item_count, error_rate).kind(kind);
            let options = if is_scaling { options } else { options.expansion(0) };
            options.validate().map(|()| options)
        };
        let describe_shortage = |max_bytes| format!("it needs more than {}", format_size(max_bytes));
        let options = match self {
            Self::Memory { item_count, error_rate } => build_options(item_count, error_rate)?,
            Self::ItemCount { error_rate, max_bytes } => build_options(1, error_rate)?
                .with_most_capacity(max_bytes)
                .context(describe_shortage(max_bytes))?,
            Self::ErrorRate { item_count, max_bytes } => build_options(item_count, 0.5)?
                .with_lowest_error_rate(max_bytes)
                .context(describe_shortage(max_bytes))?,
        };
        Ok(Plan { options, at_capacity: options.forecast(options.capacity)? })
    }

    pub fn solve_textbook(self) -> TextbookFilter {
        match self {
            Self::Memory { item_count, error_rate } => TextbookFilter::from_capacity(item_count, error_rate),
            Self::ItemCount { error_rate, max_bytes } => {
                TextbookFilter::from_bit_count(max_bytes.saturating_mul(8), error_rate)
            }
            Self::ErrorRate { item_count, max_bytes } => {
                TextbookFilter { capacity: item_count, bit_count: max_bytes.saturating_mul(8) }
            }
        }
    }
}
