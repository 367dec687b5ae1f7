//! Micro-benchmarks of the filter library, in CPU nanoseconds per item.

#[path = "support/stats.rs"]
mod stats;
#[path = "support/table.rs"]
mod table;

use std::hint::black_box;

use fastbloom::BloomFilter;
use sepal::filter::{Error, Filter, Kind, Options};
use xxhash_rust::xxh3::xxh3_64;

use stats::{median, read_thread_cpu_seconds};
use table::{Table, format_cell};

const ITEMS_PER_ROUND: u64 = 1_000_000;
const ROUND_COUNT: u64 = 5;
const TIMED_ITEM_COUNT: u64 = ROUND_COUNT * ITEMS_PER_ROUND;
const GROWN_ITEM_COUNT: u64 = 7_000_000;
const BATCH_SIZE: usize = 1000;

const TITLE: &str = "The library";
const DESCRIPTION: &str =
    "Times are CPU nanoseconds per 24-byte item, hashing included, and the median of five rounds.";
const COLUMNS: &[&str] = &[
    "Filter",
    "Error rate",
    "Bits per stored item",
    "Batch, present",
    "Batch, absent",
    "Single, present",
    "Batch insert",
    "Batch remove",
];

type Item = [u8; 24];

/// The operations that are measured on Sepal's filters and on those of other crates.
trait MeasuredFilter {
    fn contains_item(&self, item: &Item) -> bool;
    fn contains_batch(&self, batch: &[Item]) -> Vec<bool>;
    fn insert_batch(&mut self, batch: &[Item]) -> Result<Vec<bool>, Error>;
    fn size_bytes(&self) -> u64;
}

impl MeasuredFilter for Filter {
    fn contains_item(&self, item: &Item) -> bool {
        self.contains(item)
    }

    fn contains_batch(&self, batch: &[Item]) -> Vec<bool> {
        self.contains_many(batch)
    }

    fn insert_batch(&mut self, batch: &[Item]) -> Result<Vec<bool>, Error> {
        self.insert_many(batch)
    }

    fn size_bytes(&self) -> u64 {
        self.memory()
    }
}

/// `fastbloom` receives Sepal's hash, which is faster than its default hash. It has no batch API.
impl MeasuredFilter for BloomFilter {
    fn contains_item(&self, item: &Item) -> bool {
        self.contains_hash(xxh3_64(item))
    }

    fn contains_batch(&self, batch: &[Item]) -> Vec<bool> {
        batch.iter().map(|item| self.contains_item(item)).collect()
    }

    fn insert_batch(&mut self, batch: &[Item]) -> Result<Vec<bool>, Error> {
        Ok(batch.iter().map(|item| self.insert_hash(xxh3_64(item))).collect())
    }

    fn size_bytes(&self) -> u64 {
        self.num_bits() as u64 / 8
    }
}

/// `qfilter` also receives Sepal's hash and has no batch API.
impl MeasuredFilter for qfilter::Filter {
    fn contains_item(&self, item: &Item) -> bool {
        self.contains_fingerprint(xxh3_64(item))
    }

    fn contains_batch(&self, batch: &[Item]) -> Vec<bool> {
        batch.iter().map(|item| self.contains_item(item)).collect()
    }

    fn insert_batch(&mut self, batch: &[Item]) -> Result<Vec<bool>, Error> {
        batch
            .iter()
            .map(|item| self.insert_fingerprint(false, xxh3_64(item)).map_err(|_| Error::Full))
            .collect()
    }

    fn size_bytes(&self) -> u64 {
        self.memory_usage() as u64
    }
}

/// The results for one filter. The times are per item.
struct Measurement {
    error_rate: f64,
    bits_per_item: f64,
    batch_present_ns: f64,
    batch_absent_ns: f64,
    single_present_ns: f64,
    insert_ns: f64,
    remove_ns: Option<f64>,
}

impl Measurement {
    fn format_cells(&self) -> [String; 7] {
        [
            format!("{:.2e}", self.error_rate),
            format!("{:.1}", self.bits_per_item),
            format!("{:.1}", self.batch_present_ns),
            format!("{:.1}", self.batch_absent_ns),
            format!("{:.1}", self.single_present_ns),
            format!("{:.1}", self.insert_ns),
            format_cell(self.remove_ns, |remove_ns| format!("{remove_ns:.1}")),
        ]
    }
}

fn main() -> Result<(), Error> {
    // `cargo test --all-targets` runs this program without `--bench`.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    let large = Options::new(100_000_000, 0.01);
    for (name, options, item_count) in
        [("100,000 at 1%", Options::new(100_000, 0.01), 90_000), ("100 million at 1%", large, 90_000_000)]
    {
        let error_rate = add_sepal_row(&mut table, name, options, item_count)?;
        let mut fastbloom =
            BloomFilter::with_false_pos(error_rate).seed(&0).expected_items(item_count as usize);
        let measurement = measure_filter(&mut fastbloom, item_count)?;
        table.push_row("... `fastbloom` at that error rate", measurement.format_cells());
    }
    add_sepal_row(&mut table, "20 million at 1e-6", Options::new(20_000_000, 1e-6), 14_000_000)?;
    let unreserved = Options::new(100, 0.01);
    add_sepal_row(&mut table, "Grown from 100 to 7 million", unreserved, GROWN_ITEM_COUNT)?;
    add_sepal_row(&mut table, "... with expansion 2", unreserved.expansion(2), GROWN_ITEM_COUNT)?;
    // Its fingerprints must be sized for the final item count in advance.
    let mut qfilter = qfilter::Filter::new_resizeable(100, 1 << 32, 0.01).map_err(|_| Error::Capacity)?;
    let measurement = measure_filter(&mut qfilter, GROWN_ITEM_COUNT)?;
    table.push_row("... `qfilter`, resizable to 4 billion", measurement.format_cells());
    for kind in
        [Kind::Classic, Kind::Counting, Kind::Deletable, Kind::Window { seconds: 86_400 }, Kind::Cuckoo]
    {
        add_sepal_row(
            &mut table,
            &format!("100 million at 1%, {}", kind.name()),
            large.kind(kind),
            90_000_000,
        )?;
    }
    print!("{table}");
    Ok(())
}

/// Measures one of Sepal's filters, adds its row to `table`, and returns its measured error rate.
fn add_sepal_row(table: &mut Table, name: &str, options: Options, item_count: u64) -> Result<f64, Error> {
    eprintln!("running: {name}");
    let mut filter = Filter::new(&options)?;
    let mut measurement = measure_filter(&mut filter, item_count)?;
    if filter.kind().removes() {
        measurement.remove_ns =
            Some(measure_ns_per_item(|index| index, |batch| drop(black_box(filter.remove_many(batch)))));
    }
    table.push_row(name, measurement.format_cells());
    Ok(measurement.error_rate)
}

/// Fills `filter` with `item_count` items, and then measures lookups and inserts.
fn measure_filter(filter: &mut impl MeasuredFilter, item_count: u64) -> Result<Measurement, Error> {
    for start in (0..item_count).step_by(BATCH_SIZE) {
        filter.insert_batch(&build_items(start..start + BATCH_SIZE as u64))?;
    }
    let present_number = |index| index % item_count;
    let absent_number = |index| item_count + index;

    let batch_present_ns =
        measure_ns_per_item(present_number, |batch| drop(black_box(filter.contains_batch(batch))));
    let mut false_positive_count = 0;
    let batch_absent_ns = measure_ns_per_item(absent_number, |batch| {
        false_positive_count += filter.contains_batch(batch).iter().filter(|&&is_found| is_found).count();
    });
    let single_present_ns = measure_ns_per_item(present_number, |batch| {
        for item in batch {
            black_box(filter.contains_item(item));
        }
    });
    let bits_per_item = filter.size_bytes() as f64 * 8.0 / item_count as f64;
    // A small filter has no capacity for `TIMED_ITEM_COUNT` new items, so it receives its existing items again.
    let insert_number =
        |index| if item_count > TIMED_ITEM_COUNT { absent_number(index) } else { present_number(index) };
    let insert_ns = measure_ns_per_item(insert_number, |batch| drop(black_box(filter.insert_batch(batch))));
    Ok(Measurement {
        error_rate: false_positive_count as f64 / TIMED_ITEM_COUNT as f64,
        bits_per_item,
        batch_present_ns,
        batch_absent_ns,
        single_present_ns,
        insert_ns,
        remove_ns: None,
    })
}

/// Returns the median CPU time per item of `process_batch`. `item_number` maps each index below
/// `TIMED_ITEM_COUNT` to an item number. Building the items is not part of the measured time.
fn measure_ns_per_item(item_number: impl Fn(u64) -> u64, mut process_batch: impl FnMut(&[Item])) -> f64 {
    median((0..ROUND_COUNT).map(|round| {
        let indexes = round * ITEMS_PER_ROUND..(round + 1) * ITEMS_PER_ROUND;
        let items = build_items(indexes.map(&item_number));
        let initial_cpu_seconds = read_thread_cpu_seconds();
        for batch in items.chunks(BATCH_SIZE) {
            process_batch(batch);
        }
        (read_thread_cpu_seconds() - initial_cpu_seconds) * 1e9 / ITEMS_PER_ROUND as f64
    }))
}

fn build_items(numbers: impl Iterator<Item = u64>) -> Vec<Item> {
    numbers.map(|number| bytemuck::cast([number, 0, 0])).collect()
}
