//! Unmeasured bulk operations that fill, verify and delete datasets.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::Result;

use super::dataset::{Dataset, ItemSequence, KeyDistribution};
use super::generator::{Concurrency, Generator, RunLimit};
use super::request::Request;

const BATCH_SIZE: u64 = 1000;
const PIPELINE_DEPTH: usize = 256;

/// Sends `template` for exactly the item numbers in `numbers`, and returns the count of negative replies.
pub(crate) fn send_range(
    address: SocketAddr,
    dataset: Dataset,
    template: &str,
    numbers: Range<u64>,
) -> Result<u64> {
    // The items of a batch share one key, so a dataset with numbered keys sends one item per command.
    let (batch_size, concurrency) = match dataset.keys {
        KeyDistribution::Single => (BATCH_SIZE, Concurrency::new(2, 1)),
        KeyDistribution::PerItem | KeyDistribution::Random { .. } => (1, Concurrency::new(2, PIPELINE_DEPTH)),
    };
    let remainder = (numbers.end - numbers.start) % batch_size;
    let remainder_start = numbers.end - remainder;
    let parts = [(numbers.start..remainder_start, batch_size), (remainder_start..numbers.end, remainder)];
    let mut negative_count = 0;
    for (part, batch_size) in parts {
        if !part.is_empty() {
            let request = Request::new(dataset, template, batch_size as usize);
            let sequence = ItemSequence::ascending_from(part.start);
            let limit = RunLimit::ItemCount(part.end - part.start);
            negative_count +=
                Generator::connect(address, request, concurrency)?.run(sequence, limit)?.negative_count;
        }
    }
    Ok(negative_count)
}

pub(crate) fn add_items(address: SocketAddr, dataset: Dataset, numbers: Range<u64>) -> Result<()> {
    send_range(address, dataset, "BF.MADD $key $items", numbers)?;
    Ok(())
}

/// Deletes every key that the items numbered below `item_count` could have created. `item_count` matters
/// only for [`KeyDistribution::PerItem`].
pub(crate) fn delete_dataset(address: SocketAddr, dataset: Dataset, item_count: u64) -> Result<()> {
    let (keys, key_count) = match dataset.keys {
        KeyDistribution::Single => (KeyDistribution::Single, 1),
        KeyDistribution::PerItem => (KeyDistribution::PerItem, item_count),
        KeyDistribution::Random { key_count } => (KeyDistribution::PerItem, key_count),
    };
    send_range(address, Dataset { keys, ..dataset }, "DEL $key", 0..key_count)?;
    Ok(())
}

/// Calls [`delete_dataset`] before and after `measure`, even if `measure` fails.
pub(crate) fn with_temporary_dataset<T>(
    address: SocketAddr,
    dataset: Dataset,
    item_count: u64,
    measure: impl FnOnce() -> Result<T>,
) -> Result<T> {
    delete_dataset(address, dataset, item_count)?;
    let result = measure();
    let cleanup_result = delete_dataset(address, dataset, item_count);
    let value = result?;
    cleanup_result?;
    Ok(value)
}
