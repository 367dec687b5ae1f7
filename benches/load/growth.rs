//! Measures the size of a filter that was never reserved, at every stage of its growth.

use anyhow::Result;

use crate::servers::{PerServer, Server, Servers};
use crate::support::bulk::{add_items, with_temporary_dataset};
use crate::support::dataset::Dataset;
use crate::support::options::Options;
use crate::support::runner::Runner;
use crate::support::table::Table;

const DATASET: Dataset = Dataset::with_single_key("growth");
const FIRST_ITEM_COUNT: u64 = 100_000;
const SEPAL_ITEM_COUNT: u64 = 200_000_000;
/// The peer's adds are too slow for more.
const PEER_ITEM_COUNT: u64 = 30_000_000;
/// The size is sampled each time the item count increases by `1 / STAGE_DIVISOR`.
const STAGE_DIVISOR: u64 = 100;
/// Below this count, the server's other memory would dominate the resident size.
const MIN_RESIDENT_ITEM_COUNT: u64 = 30_000_000;
/// Reading the resident size takes up to a second.
const STAGES_PER_RESIDENT_SAMPLE: usize = 8;

const TITLE: &str = "Growth";
const DESCRIPTION: &str = "\
One filter grows from the default options, on Sepal to 200 million distinct items and on the peer to 30 million. From
100,000 items on, `BF.INFO SIZE` is read after every 1% of growth. The resident size is the increase of the whole
process, from 30 million items on.";
const COLUMNS: &[&str] = &["Bits per item", "Sepal", "Peer"];

pub(crate) struct Stage {
    pub(crate) item_count: u64,
    pub(crate) bits_per_item: f64,
    resident_bits_per_item: Option<f64>,
}

/// Returns the stages of each server, unless the case was not selected or has failed.
pub(crate) fn run_case(
    options: &Options,
    servers: &mut Servers,
    runner: &mut Runner,
) -> Option<PerServer<Vec<Stage>>> {
    let label = format!("{TITLE}: never reserved");
    if !options.is_selected(&label) {
        return None;
    }
    let stages = runner.run_case(&label, || {
        servers.measure_each(|server| {
            let item_count =
                options.scale_count(if server.is_sepal { SEPAL_ITEM_COUNT } else { PEER_ITEM_COUNT });
            with_temporary_dataset(server.address, DATASET, item_count, || measure_stages(server, item_count))
        })
    })?;
    let sizes = stages.map(|stages| stages.iter().map(|stage| stage.bits_per_item).collect::<Vec<_>>());
    let resident_sizes =
        stages.map(|stages| stages.iter().filter_map(|stage| stage.resident_bits_per_item).collect());
    let find_highest = |values: &Vec<f64>| values.iter().copied().reduce(f64::max);
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    for (name, values) in [
        ("Lowest", sizes.map(|sizes| sizes.iter().copied().reduce(f64::min))),
        ("Mean", sizes.map(|sizes| Some(sizes.iter().sum::<f64>() / sizes.len() as f64))),
        ("Highest", sizes.map(find_highest)),
        ("Highest resident", resident_sizes.map(find_highest)),
    ] {
        table.push_row(
            name,
            values.format_cells(|value| value.map_or("-".into(), |value| format!("{value:.1}"))),
        );
    }
    runner.add_table(&table);
    Some(stages)
}

fn measure_stages(server: &Server, final_count: u64) -> Result<Vec<Stage>> {
    let mut client = server.connect_client()?;
    let initial_resident_bytes = client.get_refreshed_resident_bytes()?;
    let mut stages = Vec::new();
    let mut item_count = 0;
    while item_count < final_count {
        let next_count = (item_count + item_count / STAGE_DIVISOR).max(FIRST_ITEM_COUNT).min(final_count);
        add_items(server.address, DATASET, item_count..next_count)?;
        item_count = next_count;
        let to_bits_per_item = |bytes: f64| bytes * 8.0 / item_count as f64;
        let mut resident_bits_per_item = None;
        if item_count >= MIN_RESIDENT_ITEM_COUNT && stages.len() % STAGES_PER_RESIDENT_SAMPLE == 0 {
            resident_bits_per_item =
                Some(to_bits_per_item(client.get_refreshed_resident_bytes()? - initial_resident_bytes));
        }
        let bits_per_item = to_bits_per_item(client.get_bloom_bytes(&DATASET.key())? as f64);
        stages.push(Stage { item_count, bits_per_item, resident_bits_per_item });
    }
    Ok(stages)
}
