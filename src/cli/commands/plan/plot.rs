//! Renders a plan as two SVG charts: the error rate against bits per item, and against fill.

use std::ops::Range;

use indicatif::HumanCount;
use plotters::coord::Shift;
use plotters::prelude::*;
use sepal_filter::internal::TextbookFilter;

use super::solver::{Plan, PlansByKind};
use crate::filter::Options;

const IMAGE_PIXELS: (u32, u32) = (1200, 560);
const LEGEND_HEIGHT_PIXELS: u32 = 50;
/// The error rate axis extends this many powers of ten above and below the selected rate.
const DECADES: i32 = 2;
const STEP_COUNT: u32 = 200;
const MAX_FILL_PERCENT: f64 = 400.0;
/// Filter sizes do not decrease further above this error rate.
const MAX_SAMPLED_RATE: f64 = 0.25;

const TEXT_COLOR: RGBColor = RGBColor(33, 37, 41);
const GRID_COLOR: RGBColor = RGBColor(226, 229, 233);
/// One color per kind, all distinguishable with red-green color blindness.
const KIND_COLORS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Point = (f64, f64);

/// One filter kind's line in each of the two charts.
struct Series {
    name: &'static str,
    color: RGBColor,
    by_bits: Vec<Point>,
    by_fill: Vec<Point>,
}

pub(super) fn render_svg(
    plans: &PlansByKind,
    selected: &Plan,
    textbook: TextbookFilter,
) -> anyhow::Result<String> {
    let Options { capacity, error_rate, .. } = selected.options;
    let rates = error_rate / 10f64.powi(DECADES)..(error_rate * 10f64.powi(DECADES)).min(1.0);
    let all_series = compute_series(plans, textbook, capacity, &rates);
    let points_at_capacity =
        all_series.iter().filter_map(|series| series.by_fill.iter().find(|point| point.0 >= 100.0));
    let min_fill_rate = points_at_capacity.fold(rates.start, |min_rate, point| min_rate.min(point.1 / 10.0));
    let memory_chart = Chart {
        title: &format!("Memory for {} items", HumanCount(capacity)),
        x_label: "Bits per item",
        y_label: "Error rate asked for",
        marked_rate: error_rate,
    };
    let fill_chart = Chart {
        title: "Error past capacity",
        x_label: "Fill (% of capacity)",
        y_label: "Expected error rate",
        marked_rate: error_rate,
    };

    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, IMAGE_PIXELS).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (chart_area, legend_area) = canvas.split_vertically(IMAGE_PIXELS.1 - LEGEND_HEIGHT_PIXELS);
        let (left_area, right_area) = chart_area.split_horizontally(IMAGE_PIXELS.0 / 2);
        memory_chart.draw(&left_area, rates, &all_series, |series| &series.by_bits)?;
        fill_chart.draw(&right_area, min_fill_rate..1.0, &all_series, |series| &series.by_fill)?;
        draw_legend(&legend_area, &all_series)?;
        canvas.present()?;
    }
    Ok(svg)
}

/// Returns the series of the textbook filter, and of each kind that has a plan.
fn compute_series(
    plans: &PlansByKind,
    textbook: TextbookFilter,
    capacity: u64,
    rates: &Range<f64>,
) -> Vec<Series> {
    let mut all_series = vec![Series {
        name: "textbook",
        color: TEXT_COLOR,
        by_bits: sample_bits_per_item(rates, capacity, |rate| {
            Some(TextbookFilter::from_capacity(capacity, rate).bit_count)
        }),
        by_fill: sample_error_rates(textbook.capacity, |item_count| {
            Some(textbook.estimate_error_rate(item_count))
        }),
    }];
    for ((kind, plan), color) in plans.iter().zip(KIND_COLORS) {
        let Ok(Plan { options, .. }) = *plan else { continue };
        let compute_bits =
            |error_rate| Some(Options { capacity, error_rate, ..options }.forecast(capacity).ok()?.bytes * 8);
        let compute_rate = |item_count| Some(options.forecast(item_count).ok()?.error_rate);
        all_series.push(Series {
            name: kind.name(),
            color,
            by_bits: sample_bits_per_item(rates, capacity, compute_bits),
            by_fill: sample_error_rates(options.capacity, compute_rate),
        });
    }
    all_series
}

/// Yields evenly spaced values from 0 to 1.
fn iter_fractions() -> impl Iterator<Item = f64> {
    (0..=STEP_COUNT).map(|step| f64::from(step) / f64::from(STEP_COUNT))
}

fn sample_bits_per_item(
    rates: &Range<f64>,
    item_count: u64,
    compute_bits: impl Fn(f64) -> Option<u64>,
) -> Vec<Point> {
    let rate_ratio = rates.end.min(MAX_SAMPLED_RATE) / rates.start;
    let sampled_rates = iter_fractions().map(|fraction| rates.start * rate_ratio.powf(fraction));
    sampled_rates.filter_map(|rate| Some((compute_bits(rate)? as f64 / item_count as f64, rate))).collect()
}

fn sample_error_rates(capacity: u64, compute_rate: impl Fn(u64) -> Option<f64>) -> Vec<Point> {
    let percents = iter_fractions().map(|fraction| fraction * MAX_FILL_PERCENT);
    percents
        .filter_map(|percent| Some((percent, compute_rate((capacity as f64 * percent / 100.0) as u64)?)))
        .collect()
}

struct Chart<'a> {
    title: &'a str,
    x_label: &'a str,
    y_label: &'a str,
    /// The error rate at which a dashed horizontal line is drawn.
    marked_rate: f64,
}

impl Chart<'_> {
    fn draw(
        &self,
        area: &Area,
        rates: Range<f64>,
        all_series: &[Series],
        get_points: fn(&Series) -> &[Point],
    ) -> anyhow::Result<()> {
        let max_x = all_series.iter().flat_map(get_points).fold(1.0, |max_x, point| point.0.max(max_x));
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, create_text_style(24))
            .margin(20)
            .x_label_area_size(48)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..max_x, rates.clone().log_scale())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID_COLOR)
            .label_style(create_text_style(17))
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .x_label_formatter(&|x| format!("{x:.0}"))
            .y_label_formatter(&|rate| format!("{rate:.0e}"))
            .draw()?;
        chart.draw_series(DashedLineSeries::new(
            [(0.0, self.marked_rate), (max_x, self.marked_rate)],
            5,
            5,
            TEXT_COLOR.into(),
        ))?;
        for series in all_series.iter().rev() {
            let visible_points = get_points(series).iter().copied().filter(|point| point.1 >= rates.start);
            chart.draw_series(LineSeries::new(visible_points, series.color.stroke_width(2)))?;
        }
        Ok(())
    }
}

fn draw_legend(area: &Area, all_series: &[Series]) -> anyhow::Result<()> {
    for (series, left_x) in all_series.iter().zip((130..).step_by(140)) {
        area.draw(&PathElement::new([(left_x, 18), (left_x + 28, 18)], series.color.stroke_width(3)))?;
        area.draw_text(series.name, &create_text_style(19), (left_x + 36, 11))?;
    }
    Ok(())
}

fn create_text_style(font_size: u32) -> TextStyle<'static> {
    ("sans-serif", font_size).into_font().color(&TEXT_COLOR)
}
