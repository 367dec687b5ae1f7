//! The status page's charts of rates. Each is an SVG polyline in a view box of 100 by 100.

use indicatif::{HumanBytes, HumanCount};

use super::widgets::Severity;
use crate::server::http::rate_history::{Counters, HISTORY_DURATION, RateHistory, RatePoint};

pub(super) struct Chart {
    pub title: &'static str,
    pub severity: Severity,
    /// `None` until the history has two samples.
    pub series: Option<Series>,
}

pub(super) struct Series {
    pub latest_rate: String,
    pub peak_rate: String,
    /// The x coordinate of the oldest point.
    pub start_x: String,
    pub points: String,
}

pub(super) fn create_charts(history: &RateHistory) -> [Chart; 6] {
    let create_chart = |title, counter: fn(&Counters) -> u64, format_rate, severity| Chart {
        title,
        severity,
        series: create_series(&history.compute_rates(counter), format_rate),
    };
    [
        create_chart("Commands", |counters| counters.command_count, format_count_rate, Severity::Note),
        create_chart("Lookup commands", |counters| counters.lookup_count, format_count_rate, Severity::Note),
        create_chart("Add commands", |counters| counters.add_count, format_count_rate, Severity::Note),
        create_chart(
            "Failed commands",
            |counters| counters.error_count,
            format_count_rate,
            Severity::Warning,
        ),
        create_chart("Client traffic", |counters| counters.network_bytes, format_byte_rate, Severity::Note),
        create_chart("Changes", |counters| counters.change_bytes, format_byte_rate, Severity::Note),
    ]
}

/// Scales the rates from zero to their peak, with the latest at the right edge.
fn create_series(rates: &[RatePoint], format_rate: fn(f64) -> String) -> Option<Series> {
    let peak_rate = rates.iter().map(|rate| rate.per_second).fold(0.0, f64::max);
    let format_x =
        |rate: &RatePoint| format!("{:.1}", 100.0 * (1.0 - rate.age.div_duration_f64(HISTORY_DURATION)));
    let format_point = |rate: &RatePoint| {
        let height = if peak_rate > 0.0 { rate.per_second / peak_rate } else { 0.0 };
        format!("{},{:.0}", format_x(rate), 100.0 * (1.0 - height))
    };
    Some(Series {
        latest_rate: format_rate(rates.last()?.per_second),
        peak_rate: format_rate(peak_rate),
        start_x: format_x(rates.first()?),
        points: rates.iter().map(format_point).collect::<Vec<_>>().join(" "),
    })
}

fn format_count_rate(rate: f64) -> String {
    if rate > 0.0 && rate < 10.0 {
        format!("{rate:.1}/s")
    } else {
        format!("{}/s", HumanCount(rate.round() as u64))
    }
}

fn format_byte_rate(rate: f64) -> String {
    format!("{}/s", HumanBytes(rate.round() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_is_scaled_to_its_peak_and_ends_at_the_right_edge() {
        let create_rates = |scale| {
            [(2, 2000.0), (1, 500.0), (0, 0.5)].map(|(quarters, rate)| RatePoint {
                age: HISTORY_DURATION * quarters / 4,
                per_second: rate * scale,
            })
        };
        let series = create_series(&create_rates(1.0), format_count_rate).unwrap();
        assert_eq!(series.points, "50.0,0 75.0,75 100.0,100");
        assert_eq!([series.start_x, series.peak_rate, series.latest_rate], ["50.0", "2,000/s", "0.5/s"]);
        let idle_series = create_series(&create_rates(0.0), format_count_rate).unwrap();
        assert_eq!(idle_series.points, "50.0,100 75.0,100 100.0,100");
    }
}
