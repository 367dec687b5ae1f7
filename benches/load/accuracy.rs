//! Measures false-positive rates with items in realistic formats.
//!
//! The error rate of one small filter depends on the hashes of its few items, so the small cases average many
//! filters with distinct items. This varies the hashes as a new seed would, and also works on the peer.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::servers::{Server, Servers};
use crate::support::bulk::with_temporary_dataset;
use crate::support::client::Client;
use crate::support::dataset::{Dataset, hash_number};
use crate::support::options::Options;
use crate::support::runner::Runner;
use crate::support::table::Table;
use crate::workload_table::GROWN;

const DATASET: Dataset = Dataset::with_single_key("accuracy");
const BATCH_SIZE: u64 = 1000;
const KMER_LENGTH: u64 = 31;

const TITLE: &str = "Accuracy";
const DESCRIPTION: &str = "\
Each filter is filled and then queried for items that were never added. The rates of small filters are averages over
many sets of items. The last column is the requested rate plus three standard deviations of sampling error.";
const COLUMNS: &[&str] = &["Case", "Requested rate", "Sepal", "Peer", "Lookups", "Requested + 3 sigma"];

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    error_rate: f64,
    /// Whether each filter is reserved as `NONSCALING` for `item_count` items, or grows from the defaults.
    is_reserved: bool,
    filter_count: u64,
    /// The number of items added to each filter.
    item_count: u64,
    /// The number of absent items looked up in each filter.
    lookup_count: u64,
}

#[rustfmt::skip]
const CASES: [Case; 4] = [
    Case { name: "NONSCALING, 100 items", error_rate: 1e-4, is_reserved: true,
        filter_count: 1000, item_count: 100, lookup_count: 2000 },
    Case { name: "NONSCALING, 1,000 items", error_rate: 1e-6, is_reserved: true,
        filter_count: 200, item_count: 1000, lookup_count: 50_000 },
    Case { name: "NONSCALING, 1 million items", error_rate: 1e-2, is_reserved: true,
        filter_count: 1, item_count: 1_000_000, lookup_count: 500_000 },
    Case { name: "Grown to 10 million", error_rate: 1e-2, is_reserved: false,
        filter_count: 1, item_count: GROWN.initial_item_count, lookup_count: 500_000 },
];

/// Maps each item number to a distinct item.
type ItemFormat = fn(u64) -> Vec<u8>;

const ITEM_FORMATS: [(&str, ItemFormat); 4] =
    [("integers", format_integer), ("URLs", format_url), ("UUIDs", format_uuid), ("k-mers", format_kmer)];

impl Case {
    /// A case with many filters tests their small size, so it scales `filter_count` and keeps `item_count`.
    fn apply_scale(mut self, options: &Options) -> Self {
        if self.filter_count > 1 {
            self.filter_count = options.scale_count(self.filter_count);
        } else {
            self.item_count = options.scale_count(self.item_count);
            self.lookup_count = options.scale_count(self.lookup_count);
        }
        self
    }

    fn total_lookup_count(&self) -> f64 {
        (self.filter_count * self.lookup_count) as f64
    }

    fn measure_error_rate(&self, server: &Server, format: ItemFormat) -> Result<f64> {
        let mut client = server.connect_client()?;
        let key = DATASET.key();
        let mut false_positive_count = 0;
        for filter_index in 0..self.filter_count {
            let first_present = filter_index * (self.item_count + self.lookup_count);
            let first_absent = first_present + self.item_count;
            client.delete_key(&key)?;
            if self.is_reserved {
                client.reserve_filter(&key, self.error_rate, self.item_count, "NONSCALING")?;
            }
            send_items(&mut client, "BF.MADD", format, first_present..first_absent)?;

            let checked_count = self.item_count.min(self.lookup_count);
            let present_numbers = first_present..first_present + checked_count;
            let found_count = send_items(&mut client, "BF.MEXISTS", format, present_numbers)?;
            ensure!(
                found_count == checked_count,
                "only {found_count} of {checked_count} present items were found"
            );

            let absent_numbers = first_absent..first_absent + self.lookup_count;
            false_positive_count += send_items(&mut client, "BF.MEXISTS", format, absent_numbers)?;
        }
        Ok(false_positive_count as f64 / self.total_lookup_count())
    }
}

pub(crate) fn run_cases(options: &Options, servers: &mut Servers, runner: &mut Runner) {
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    for case in CASES.map(|case| case.apply_scale(options)) {
        for (format_name, format) in ITEM_FORMATS {
            let name = format!("{}, {format_name}", case.name);
            let label = format!("{TITLE}: {name}");
            if !options.is_selected(&label) {
                continue;
            }
            let measure = |server: &mut Server| {
                with_temporary_dataset(server.address, DATASET, 0, || case.measure_error_rate(server, format))
            };
            let Some(rates) = runner.run_case(&label, || servers.measure_each(measure)) else { continue };
            let [sepal, peer] = rates.format_cells(|rate| format!("{rate:.2e}"));
            let requested = format!("{:e}", case.error_rate);
            let lookup_count = case.total_lookup_count();
            let standard_deviation = (case.error_rate * (1.0 - case.error_rate) / lookup_count).sqrt();
            let upper_bound = format!("{:.2e}", case.error_rate + 3.0 * standard_deviation);
            table.push_row(&name, [requested, sepal, peer, lookup_count.to_string(), upper_bound]);
        }
    }
    runner.add_table(&table);
}

/// Sends the items for `numbers` in batches, and returns the count of positive replies.
fn send_items(client: &mut Client, command: &str, format: ItemFormat, numbers: Range<u64>) -> Result<u64> {
    let command = format!("{command} {}", DATASET.key());
    let mut positive_count = 0;
    for start in numbers.clone().step_by(BATCH_SIZE as usize) {
        let batch: Vec<_> = (start..numbers.end.min(start + BATCH_SIZE)).map(format).collect();
        positive_count += client.query_sum(&command, &batch)?;
    }
    Ok(positive_count)
}

fn format_integer(number: u64) -> Vec<u8> {
    number.to_string().into_bytes()
}

fn format_url(number: u64) -> Vec<u8> {
    format!("https://shop{}.example.com/products/{}?ref=home", number % 100, number / 100).into_bytes()
}

/// Returns the text form of a version 4 UUID.
fn format_uuid(number: u64) -> Vec<u8> {
    let mut text = format!("{:016x}{:016x}", hash_number(number), hash_number(!number)).into_bytes();
    text[12] = b'4';
    text[16] = b"89ab"[usize::from(text[16] % 4)];
    for dash_index in [8, 13, 18, 23] {
        text.insert(dash_index, b'-');
    }
    text
}

/// Returns the bases at `offset` in a pseudo-random genome, so consecutive k-mers share all but one base.
fn format_kmer(offset: u64) -> Vec<u8> {
    let word_index = offset / 32;
    let genome = u128::from(hash_number(word_index)) | u128::from(hash_number(word_index + 1)) << 64;
    let bases = (genome >> (offset % 32 * 2)) as u64;
    (0..KMER_LENGTH).map(|index| b"ACGT"[(bases >> (index * 2) & 3) as usize]).collect()
}
