//! `sepal plan`: computes the third of item count, error rate and memory from the other two, for each filter kind.

mod plot;
mod report;
mod solver;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use clap::{Args, value_parser};

use self::solver::{PlanQuery, list_kinds};
use crate::cli::quantity::{parse_count, parse_rate, parse_size};
use crate::filter::Kind;

#[derive(Args)]
pub(super) struct PlanArgs {
    /// The number of items, such as 500M. For a window filter, the number per window
    #[arg(long, alias = "capacity", value_name = "COUNT", value_parser = parse_count)]
    items: Option<u64>,
    /// The maximum false-positive rate, such as 0.001 or 0.1%
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    error: Option<f64>,
    /// The memory size, such as 512mb or 2gb
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// The kind whose command and growth are shown
    #[arg(long, default_value = "plain", value_parser = list_kinds(1).map(Kind::name))]
    kind: String,
    /// The length of a window, which does not affect its size
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = value_parser!(u32).range(1..))]
    window: u32,
    /// Plan filters that reject items when full, instead of growing
    #[arg(long)]
    nonscaling: bool,
    /// Plot the error rate against bits per item and against fill, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl PlanArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let query = self.to_query()?;
        let plans = list_kinds(self.window).map(|kind| (kind, query.solve(kind, !self.nonscaling)));
        let (_, selected) = plans
            .iter()
            .find(|(kind, _)| kind.name() == self.kind)
            .with_context(|| format!("unknown kind {}", self.kind))?;
        let selected =
            selected.as_ref().map_err(|error| anyhow!("no {} filter can do that: {error}", self.kind))?;
        let textbook = query.solve_textbook();
        if let Some(path) = &self.plot {
            let svg = plot::render_svg(&plans, selected, textbook)?;
            std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
        }
        match io::stdout().write_all(report::format_report(&plans, selected, textbook).as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    fn to_query(&self) -> anyhow::Result<PlanQuery> {
        Ok(match (self.items, self.error, self.memory) {
            (Some(item_count), Some(error_rate), None) => PlanQuery::Memory { item_count, error_rate },
            (None, Some(error_rate), Some(max_bytes)) => PlanQuery::ItemCount { error_rate, max_bytes },
            (Some(item_count), None, Some(max_bytes)) => PlanQuery::ErrorRate { item_count, max_bytes },
            _ => bail!(
                "give two of --items, --error and --memory, as in: sepal plan --items 500M --error 0.1%"
            ),
        })
    }
}
