//! The results of the storage benchmark's cases.

use anyhow::Result;

use crate::support::options::Options;
use crate::support::table::format_cell;

pub(crate) const COLUMNS: &[&str] = &["Case", "Sepal", "Peer"];

pub(crate) type Case = fn(&Options) -> Result<Vec<Metric>>;

/// One row of the table.
pub(crate) struct Metric {
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) sepal: f64,
    pub(crate) peer: Option<f64>,
}

impl Metric {
    pub(crate) fn new(name: &'static str, unit: &'static str, sepal: f64) -> Self {
        Self { name, unit, sepal, peer: None }
    }

    pub(crate) fn format_cells(&self) -> [String; 2] {
        let format_value = |value: f64| format!("{} {}", (value * 100.0).round() / 100.0, self.unit);
        [format_value(self.sepal), format_cell(self.peer, format_value)]
    }
}
