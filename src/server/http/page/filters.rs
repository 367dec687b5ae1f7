//! The rows of the status page's table of filters.

use indicatif::{HumanBytes, HumanCount};

use super::widgets::{Meter, Severity, Tag};
use crate::config::format_rate;
use crate::record::FilterState;
use crate::server::http::filter_stats::{
    ERROR_WARNING_RATIO, FILL_WARNING_RATIO, FilterCondition, FilterStats, ListedFilter,
};
use crate::server::http::key_label::format_label;

pub(super) struct FilterRow {
    pub db: u8,
    pub key: String,
    pub kind: &'static str,
    pub seal: Tag,
    pub condition: Tag,
    pub fill: Meter,
    pub error: Meter,
    pub absent: Option<Meter>,
    pub size: HumanBytes,
}

impl FilterCondition {
    pub(super) fn get_severity(self) -> Severity {
        match self {
            Self::Fine => Severity::Good,
            Self::AboutToGrow => Severity::Note,
            Self::NearRate | Self::FillingUp => Severity::Warning,
            Self::Full | Self::OverRate => Severity::Bad,
        }
    }
}

impl From<&ListedFilter> for FilterRow {
    fn from(listed: &ListedFilter) -> Self {
        let stats = &listed.stats;
        Self {
            db: listed.db,
            key: format_label(&listed.key),
            kind: stats.kind.name(),
            seal: create_seal_tag(stats.state),
            condition: Tag(stats.condition().get_severity(), stats.condition().name()),
            fill: create_fill_meter(stats),
            error: Meter {
                ratio: stats.error_rate_ratio(),
                caption: format!(
                    "{} of {}",
                    format_rate(stats.estimated_error_rate),
                    format_rate(stats.configured_error_rate)
                ),
                severity: Severity::from_ratio(stats.error_rate_ratio(), ERROR_WARNING_RATIO),
            },
            absent: Meter::from_lookup_counts(stats.lookup_counts),
            size: HumanBytes(stats.memory_bytes),
        }
    }
}

fn create_seal_tag(state: FilterState) -> Tag {
    match state {
        FilterState::SEALED => Tag(Severity::Good, "sealed"),
        _ if state.has_possible_loss() => Tag(Severity::Bad, "possible loss"),
        _ if state.unloaded_bytes() > 0 => Tag(Severity::Warning, "loading"),
        _ => Tag(Severity::Neutral, "not sealed"),
    }
}

fn create_fill_meter(stats: &FilterStats) -> Meter {
    let is_about_to_grow = stats.is_scaling && !stats.is_growth_blocked && stats.fill >= FILL_WARNING_RATIO;
    Meter {
        ratio: stats.fill,
        severity: if is_about_to_grow {
            FilterCondition::AboutToGrow.get_severity()
        } else {
            Severity::from_ratio(stats.fill, FILL_WARNING_RATIO)
        },
        ..Meter::from_usage(stats.item_count, stats.capacity, HumanCount)
    }
}
