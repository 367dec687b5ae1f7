//! The statistics of one filter, and the condition that they indicate.

use sepal_filter::internal::now_ms;

use crate::filter::Kind;
use crate::keyspace::{Entry, LookupCounts, MemoryBudget};
use crate::record::{FilterState, KeyRef};

/// The number of filters that are reported by key. Each one is several Prometheus time series.
pub(super) const MAX_LISTED_FILTERS: usize = 50;
/// The fraction of a capacity from which a warning is shown.
pub(super) const FILL_WARNING_RATIO: f64 = 0.8;
/// The fill ratio from which a filter is checked for enough memory to grow. A filter that has just doubled is
/// about half full.
const GROWTH_CHECK_FILL: f64 = 0.49;
/// The fraction of the configured error rate from which a warning is shown. A scaling filter reaches 80% of
/// that rate before it first grows.
pub(super) const ERROR_WARNING_RATIO: f64 = 0.9;

/// From the least urgent to the most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum FilterCondition {
    Fine,
    AboutToGrow,
    NearRate,
    /// The filter cannot grow, and will soon reject new items.
    FillingUp,
    Full,
    OverRate,
}

impl FilterCondition {
    pub const ALL: [Self; 6] =
        [Self::Fine, Self::AboutToGrow, Self::NearRate, Self::FillingUp, Self::Full, Self::OverRate];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fine => "fine",
            Self::AboutToGrow => "about-to-grow",
            Self::NearRate => "near-rate",
            Self::FillingUp => "filling-up",
            Self::Full => "full",
            Self::OverRate => "over-rate",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct FilterStats {
    pub kind: Kind,
    pub state: FilterState,
    pub item_count: u64,
    pub capacity: u64,
    pub fill: f64,
    pub is_scaling: bool,
    /// Whether the filter grows in small steps, so that it is always nearly full.
    has_quotient_layer: bool,
    /// Whether the filter is scaling, but its next layer would be rejected.
    pub is_growth_blocked: bool,
    pub memory_bytes: u64,
    pub configured_error_rate: f64,
    pub estimated_error_rate: f64,
    pub lookup_counts: LookupCounts,
}

impl FilterStats {
    /// Returns `None` for a marker key.
    pub fn from_entry(entry: &Entry, memory: &MemoryBudget) -> Option<Self> {
        let filter = entry.get_any_filter().ok()?;
        let fill = filter.fill();
        let is_scaling = filter.options().is_scaling();
        Some(Self {
            kind: filter.kind(),
            state: entry.state,
            item_count: filter.len(),
            capacity: filter.capacity(),
            fill,
            is_scaling,
            has_quotient_layer: filter.has_quotient_layer(),
            is_growth_blocked: is_scaling && fill >= GROWTH_CHECK_FILL && !memory.can_grow(filter, now_ms),
            memory_bytes: entry.memory_bytes(),
            configured_error_rate: filter.error_rate(),
            estimated_error_rate: filter.estimated_error_rate(),
            lookup_counts: entry.lookup_counts(),
        })
    }

    /// The estimated error rate divided by the configured one.
    pub fn error_rate_ratio(&self) -> f64 {
        self.estimated_error_rate / self.configured_error_rate
    }

    pub fn condition(&self) -> FilterCondition {
        match self.fill {
            _ if self.error_rate_ratio() > 1.0 => FilterCondition::OverRate,
            1.0.. if !self.is_scaling || self.is_growth_blocked => FilterCondition::Full,
            _ if self.is_growth_blocked => FilterCondition::FillingUp,
            FILL_WARNING_RATIO.. if !self.is_scaling => FilterCondition::FillingUp,
            _ if self.error_rate_ratio() >= ERROR_WARNING_RATIO => FilterCondition::NearRate,
            FILL_WARNING_RATIO.. if !self.has_quotient_layer => FilterCondition::AboutToGrow,
            _ => FilterCondition::Fine,
        }
    }

    /// A sort key that is higher for filters that need attention sooner.
    pub fn urgency(&self) -> (FilterCondition, f64) {
        (self.condition(), self.fill.max(self.error_rate_ratio()))
    }
}

pub(super) struct ListedFilter {
    pub db: u8,
    pub key: Box<[u8]>,
    pub stats: FilterStats,
}

impl ListedFilter {
    pub fn has_key(&self, key: KeyRef) -> bool {
        self.db == key.db && *self.key == *key.bytes
    }
}
