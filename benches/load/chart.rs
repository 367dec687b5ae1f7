//! Draws the speed ratios as a horizontal bar chart in SVG.
//!
//! The layout uses fixed pixel sizes, because measuring text would require a font library.

use std::path::Path;

use anyhow::{Result, ensure};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const WIDTH: i32 = 900;
const ROW_HEIGHT: i32 = 24;
const BAR_HALF_HEIGHT: i32 = 8;
const MARGIN: i32 = 20;
const PLOT_TOP: i32 = 72;
const PLOT_LEFT: i32 = 300;
const PLOT_RIGHT: i32 = WIDTH - 80;
const MAX_GRID_LINES: f64 = 10.0;

pub(crate) const TEXT_COLOR: RGBColor = RGBColor(33, 37, 41);
pub(crate) const GRID_COLOR: RGBColor = RGBColor(226, 229, 233);
pub(crate) const BAR_COLOR: RGBColor = RGBColor(64, 145, 108);

pub(crate) struct Bar {
    pub(crate) name: &'static str,
    pub(crate) ratio: f64,
}

pub(crate) fn draw_chart(path: &Path, bars: &[Bar]) -> Result<()> {
    ensure!(!bars.is_empty(), "none of the chart's workloads was measured");
    for Bar { name, ratio } in bars {
        ensure!(ratio.is_finite(), "the ratio of {name:?} is {ratio}: its rounds were too short to measure");
    }
    let axis_max = bars.iter().map(|bar| bar.ratio).fold(1.0, f64::max).ceil();
    let ratio_to_x = |ratio: f64| PLOT_LEFT + (ratio / axis_max * f64::from(PLOT_RIGHT - PLOT_LEFT)) as i32;
    let plot_bottom = PLOT_TOP + ROW_HEIGHT * bars.len() as i32;

    let area = SVGBackend::new(path, (WIDTH as u32, (plot_bottom + 2 * MARGIN) as u32)).into_drawing_area();
    let draw_label = |text: &str, font_size: i32, anchor: HPos, point: (i32, i32)| {
        let font = ("sans-serif", font_size).into_font();
        area.draw_text(text, &font.color(&TEXT_COLOR).pos(Pos::new(anchor, VPos::Center)), point)
    };
    area.fill(&WHITE)?;
    draw_label("Items per second of server CPU: Sepal relative to RedisBloom", 22, HPos::Left, (MARGIN, 24))?;
    draw_label("At 1x, both servers use the same CPU time per item.", 16, HPos::Left, (MARGIN, 48))?;

    for ratio in (0..=axis_max as u32).step_by((axis_max / MAX_GRID_LINES).ceil() as usize) {
        let x = ratio_to_x(f64::from(ratio));
        area.draw(&PathElement::new([(x, PLOT_TOP), (x, plot_bottom)], GRID_COLOR))?;
        draw_label(&format!("{ratio}x"), 15, HPos::Center, (x, plot_bottom + 14))?;
    }
    for (bar, y) in bars.iter().zip((PLOT_TOP + ROW_HEIGHT / 2..).step_by(ROW_HEIGHT as usize)) {
        let bar_right = ratio_to_x(bar.ratio);
        let corners = [(PLOT_LEFT, y - BAR_HALF_HEIGHT), (bar_right, y + BAR_HALF_HEIGHT)];
        area.draw(&Rectangle::new(corners, BAR_COLOR.filled()))?;
        draw_label(bar.name, 16, HPos::Right, (PLOT_LEFT - 10, y))?;
        draw_label(&format!("{:.1}x", bar.ratio), 16, HPos::Left, (bar_right + 8, y))?;
    }
    Ok(area.present()?)
}
