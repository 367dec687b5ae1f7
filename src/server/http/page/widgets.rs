//! The elements that several sections of the status page share.

use std::fmt::Display;
use std::time::Duration;

use indicatif::HumanCount;

use crate::keyspace::LookupCounts;
use crate::server::http::filter_stats::FILL_WARNING_RATIO;

/// The most rows of a table of nodes or mirrored keys.
pub(super) const MAX_TABLE_ROWS: usize = 50;

/// Selects an element's colour.
#[derive(Clone, Copy)]
pub(super) enum Severity {
    Neutral,
    Good,
    Note,
    Warning,
    Bad,
}

impl Severity {
    pub fn from_ratio(ratio: f64, warning_ratio: f64) -> Self {
        match ratio {
            1.0.. => Self::Bad,
            _ if ratio >= warning_ratio => Self::Warning,
            _ => Self::Good,
        }
    }

    pub fn css_class(self) -> &'static str {
        match self {
            Self::Neutral => "neutral",
            Self::Good => "good",
            Self::Note => "note",
            Self::Warning => "warn",
            Self::Bad => "bad",
        }
    }
}

/// A short coloured label.
pub(super) struct Tag(pub Severity, pub &'static str);

/// A bar that shows a ratio.
pub(super) struct Meter {
    pub ratio: f64,
    pub caption: String,
    pub severity: Severity,
}

impl Meter {
    pub fn from_usage<T: Display>(used: u64, limit: u64, format_value: fn(u64) -> T) -> Self {
        let ratio = used as f64 / limit as f64;
        Self {
            ratio,
            caption: format!("{} of {}", format_value(used), format_value(limit)),
            severity: Severity::from_ratio(ratio, FILL_WARNING_RATIO),
        }
    }

    /// The share of lookups that were answered "absent", or `None` if there were no lookups.
    pub fn from_lookup_counts(LookupCounts { lookup_count, positive_count }: LookupCounts) -> Option<Self> {
        // A lookup can run between the reads of the two counters.
        let absent_count = lookup_count.saturating_sub(positive_count);
        (lookup_count > 0).then(|| Self {
            severity: Severity::Neutral,
            ..Self::from_usage(absent_count, lookup_count, HumanCount)
        })
    }

    /// Rounded down, so that 100 means full.
    pub fn percent(&self) -> u64 {
        (self.ratio * 100.0) as u64
    }
}

pub(super) fn format_milliseconds(duration: Duration) -> String {
    format!("{:.2} ms", duration.as_secs_f64() * 1e3)
}
