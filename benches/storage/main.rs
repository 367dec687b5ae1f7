//! Measures recovery times, and the latency that snapshots and very large filters cause for other clients.
//!
//! `cargo bench --bench storage` prints a Markdown table. Each case starts its own Sepal without CPU affinity.
//! At scale 1, a run needs 10 GB of memory and 20 GB of disk. A peer receives `BGSAVE`, which replaces its
//! dump file.

mod filters;
mod metric;
mod probe;
mod recovery;
mod resident;
mod stalls;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "each benchmark uses only a part of the shared code")]
mod support;

use std::process::ExitCode;

use clap::Parser;

use metric::{COLUMNS, Case};
use support::options::{Options, is_test_run};
use support::runner::Runner;
use support::table::Table;

const TITLE: &str = "Recovery and stalls";
const DESCRIPTION: &str = "The maximum latency is that of one client that sends single lookups and adds.";

const CASES: [(&str, Case); 8] = [
    ("kill -9", recovery::measure_lost_adds),
    ("Snapshot of 930 MB", recovery::measure_snapshot_with_writes),
    ("Restart with 930 MB", recovery::measure_restart),
    ("One 8 GB filter", recovery::measure_huge_filter),
    ("5 million small filters", recovery::measure_small_filters),
    ("4 GB filter, created and deleted", |options| {
        stalls::measure_medians(options, stalls::measure_create_and_delete)
    }),
    ("4 GB layer, grown", |options| stalls::measure_medians(options, stalls::measure_growth)),
    ("Union of two 1 GB filters", |options| stalls::measure_medians(options, stalls::measure_union)),
];

/// Measures recovery and stalls. Only keys that start with `bench:` are modified.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    if is_test_run() {
        return ExitCode::SUCCESS;
    }
    let Arguments { options } = Arguments::parse();
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    let mut runner = Runner::default();
    for (name, case) in CASES.into_iter().filter(|(name, _)| options.is_selected(name)) {
        for metric in runner.run_case(name, || case(&options)).unwrap_or_default() {
            table.push_row(&format!("{name}: {}", metric.name), metric.format_cells());
        }
    }
    runner.add_table(&table);
    runner.finish()
}
