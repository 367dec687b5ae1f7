//! Measures the resident memory of many small filters, and the sizes of reserved filters.

use std::f64::consts::LN_2;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::servers::{PerServer, Server, Servers};
use crate::support::bulk::{add_items, with_temporary_dataset};
use crate::support::dataset::{Dataset, KeyDistribution};
use crate::support::options::Options;
use crate::support::runner::Runner;
use crate::support::table::{Table, format_cell};

const DATASET: Dataset = Dataset::with_single_key("memory");
const TINY_FILTERS: Dataset = Dataset::new("tiny", KeyDistribution::PerItem);
const TINY_FILTER_COUNT: u64 = 500_000;
const CAPACITIES: [(u64, &str); 2] = [(10_000, "10,000"), (1_000_000, "1 million")];
const ERROR_RATES: [f64; 5] = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6];
const WINDOW_SECONDS: u32 = 2;
const ITEMS_PER_WINDOW: u32 = 40;

const TITLE: &str = "Memory";
const DESCRIPTION: &str = "\
Sizes are from `BF.INFO SIZE`, except in the resident row and for the window, whose size is the highest
`MEMORY USAGE` during two windows. The ratio divides Sepal's size by the peer's, or by the
textbook size of a Bloom filter with that error rate.";
const COLUMNS: &[&str] = &["Case", "Unit", "Sepal", "Peer", "Ratio", "Relative to"];

struct Row {
    name: String,
    unit: &'static str,
    sizes: PerServer<f64>,
    /// If set, the denominator of the ratio instead of the peer's size.
    textbook_size: Option<f64>,
}

impl Row {
    fn new(name: &str, unit: &'static str, sizes: PerServer<f64>) -> Self {
        Self { name: name.to_owned(), unit, sizes, textbook_size: None }
    }

    fn format_cells(&self) -> [String; 5] {
        let (ratio, reference) = match self.textbook_size {
            Some(textbook_size) => (Some(self.sizes.sepal / textbook_size), "textbook"),
            None => (self.sizes.sepal_to_peer_ratio(), "peer"),
        };
        let [sepal, peer] = self.sizes.format_cells(|size| format!("{size:.2}"));
        let ratio = format_cell(ratio, |ratio| format!("{ratio:.3}x"));
        [self.unit.to_owned(), sepal, peer, ratio, reference.to_owned()]
    }
}

pub(crate) fn run_cases(options: &Options, servers: &mut Servers, runner: &mut Runner) {
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    let mut run_case = |name: &str, measure: &dyn Fn(&mut Servers, &str) -> Result<Vec<Row>>| {
        let label = format!("{TITLE}: {name}");
        if options.is_selected(&label) {
            for row in runner.run_case(&label, || measure(servers, name)).unwrap_or_default() {
                table.push_row(&row.name, row.format_cells());
            }
        }
    };
    run_case("500,000 filters of one item, resident", &|servers, name| {
        let filter_count = options.scale_count(TINY_FILTER_COUNT);
        let bytes = servers.measure_each(|server| measure_resident_bytes_per_filter(server, filter_count))?;
        Ok(vec![Row::new(name, "bytes each", bytes)])
    });
    for (name_prefix, is_scaling) in [("Reserved for", true), ("NONSCALING,", false)] {
        let flags = if is_scaling { "" } else { "NONSCALING" };
        for (capacity, capacity_label) in CAPACITIES {
            for error_rate in ERROR_RATES {
                let textbook_size = if is_scaling { None } else { Some(-error_rate.ln() / (LN_2 * LN_2)) };
                run_case(&format!("{name_prefix} {capacity_label} at {error_rate:e}"), &|servers, name| {
                    let bits = servers
                        .measure_each(|server| measure_bits_per_item(server, error_rate, capacity, flags))?;
                    Ok(vec![Row { textbook_size, ..Row::new(name, "bits per item", bits) }])
                });
            }
        }
    }
    run_case("WINDOW for 1,000 at 1e-3, with 40 items per window", &|servers, name| {
        let sizes = servers
            .measure_each(|server| server.is_sepal.then(|| measure_window_bytes(server)).transpose())?;
        // RedisBloom has no window filters.
        Ok(sizes
            .sepal
            .map(|sepal| Row::new(name, "bytes", PerServer { sepal, peer: None }))
            .into_iter()
            .collect())
    });
    runner.add_table(&table);
}

fn measure_resident_bytes_per_filter(server: &Server, filter_count: u64) -> Result<f64> {
    let mut client = server.connect_client()?;
    with_temporary_dataset(server.address, TINY_FILTERS, filter_count, || {
        let initial_bytes = client.get_refreshed_resident_bytes()?;
        add_items(server.address, TINY_FILTERS, 0..filter_count)?;
        Ok((client.get_refreshed_resident_bytes()? - initial_bytes) / filter_count as f64)
    })
}

/// Fills a reserved filter to `capacity`, and returns its size in bits per item.
fn measure_bits_per_item(server: &Server, error_rate: f64, capacity: u64, flags: &str) -> Result<f64> {
    with_temporary_dataset(server.address, DATASET, capacity, || {
        let mut client = server.connect_client()?;
        client.reserve_filter(&DATASET.key(), error_rate, capacity, flags)?;
        add_items(server.address, DATASET, 0..capacity)?;
        Ok(client.get_bloom_bytes(&DATASET.key())? as f64 * 8.0 / capacity as f64)
    })
}

/// Adds items at a steady rate for two windows, and returns the highest size of the key.
fn measure_window_bytes(server: &Server) -> Result<f64> {
    with_temporary_dataset(server.address, DATASET, 1, || {
        let mut client = server.connect_client()?;
        let key = DATASET.key();
        client.reserve_filter(&key, 0.001, 1000, &format!("WINDOW {WINDOW_SECONDS}"))?;
        let mut max_bytes = 0;
        for item in 0..2 * ITEMS_PER_WINDOW {
            client.execute(&format!("BF.ADD {key} {item}"))?;
            max_bytes = max_bytes.max(client.query_sum("MEMORY", &["USAGE", &key])?);
            sleep(Duration::from_secs(WINDOW_SECONDS.into()) / ITEMS_PER_WINDOW);
        }
        Ok(max_bytes as f64)
    })
}
