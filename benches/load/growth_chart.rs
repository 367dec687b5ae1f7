//! Draws bits per item against items as a line chart in SVG.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::chart::{BAR_COLOR, GRID_COLOR, TEXT_COLOR};
use crate::growth::Stage;
use crate::servers::PerServer;

const SIZE: (u32, u32) = (900, 420);
const PEER_COLOR: RGBColor = RGBColor(188, 71, 73);

pub(crate) fn draw_growth_chart(path: &Path, stages: &PerServer<Vec<Stage>>) -> Result<()> {
    let (first, last) =
        stages.sepal.first().zip(stages.sepal.last()).context("no stage of growth was measured")?;
    let all_stages = stages.sepal.iter().chain(stages.peer.iter().flatten());
    let max_bits = all_stages.map(|stage| stage.bits_per_item).fold(0.0, f64::max);
    let create_font = |size: i32| ("sans-serif", size).into_font().color(&TEXT_COLOR);

    let area = SVGBackend::new(path, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("A filter that was never reserved, at an error rate of 1%", create_font(22))
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(
            (first.item_count as f64..last.item_count as f64).log_scale(),
            0.0..max_bits * 1.05,
        )?;
    chart
        .configure_mesh()
        .x_desc("Items, in millions")
        .y_desc("Bits per item")
        .x_label_formatter(&|item_count| (item_count / 1e6).to_string())
        .y_label_formatter(&|bits| bits.to_string())
        .label_style(create_font(16))
        .bold_line_style(GRID_COLOR)
        .light_line_style(TRANSPARENT)
        .draw()?;
    let series =
        [("RedisBloom", stages.peer.as_ref(), PEER_COLOR), ("Sepal", Some(&stages.sepal), BAR_COLOR)];
    for (name, stages, color) in series {
        let Some(stages) = stages else { continue };
        let style = color.stroke_width(2);
        let points = stages.iter().map(|stage| (stage.item_count as f64, stage.bits_per_item));
        chart
            .draw_series(LineSeries::new(points, style))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(create_font(16))
        .draw()?;
    Ok(area.present()?)
}
