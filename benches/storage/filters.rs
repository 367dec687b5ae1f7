//! Builds filters of a given size in bytes, independently of a server's bits per item.

use std::net::SocketAddr;

use anyhow::Result;

use crate::support::bulk::{add_items, send_range, with_temporary_dataset};
use crate::support::client::Client;
use crate::support::dataset::Dataset;

pub(crate) const FILTER: Dataset = Dataset::with_single_key("storage");
/// Server flags for the cases whose filters may exceed the default `maxmemory`.
pub(crate) const LARGE_MEMORY_FLAGS: &[&str] = &["--maxmemory", "16gb"];

/// A small filter from whose size the capacity of a large filter is extrapolated.
const CALIBRATION: Dataset = Dataset::with_single_key("model");
const CALIBRATION_CAPACITY: u64 = 1_000_000;
/// With 32 items per 4 KB page, one page in 10^14 is empty, so a server gains nothing by skipping empty pages.
const FILTER_BYTES_PER_ITEM: u64 = 128;
/// The capacity of the second layer divided by that of the first, for [`LargeLayer::Second`].
const EXPANSION: u64 = 1000;

/// The layer that holds nearly all of a filter's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LargeLayer {
    /// The filter has its full size when it is reserved.
    First,
    /// The filter reaches its full size when it grows for the first time.
    Second,
}

pub(crate) fn reserve_filter(
    address: SocketAddr,
    dataset: Dataset,
    capacity: u64,
    large_layer: LargeLayer,
) -> Result<()> {
    let flags = match large_layer {
        LargeLayer::First => String::new(),
        LargeLayer::Second => format!("EXPANSION {EXPANSION}"),
    };
    Client::connect(address)?.reserve_filter(&dataset.key(), 0.01, capacity, &flags)
}

pub(crate) fn get_filter_bytes(address: SocketAddr, dataset: Dataset) -> Result<u64> {
    Client::connect(address)?.get_bloom_bytes(&dataset.key())
}

/// Returns the capacity to reserve so that a filter's full size is approximately `bytes`.
pub(crate) fn estimate_capacity(address: SocketAddr, bytes: u64, large_layer: LargeLayer) -> Result<u64> {
    let capacity = match large_layer {
        LargeLayer::First => CALIBRATION_CAPACITY,
        LargeLayer::Second => CALIBRATION_CAPACITY / EXPANSION,
    };
    let calibration_bytes = with_temporary_dataset(address, CALIBRATION, 0, || {
        reserve_filter(address, CALIBRATION, capacity, large_layer)?;
        if large_layer == LargeLayer::Second {
            add_items(address, CALIBRATION, 0..2 * capacity)?;
        }
        get_filter_bytes(address, CALIBRATION)
    })?;
    Ok((bytes as f64 / calibration_bytes as f64 * capacity as f64).ceil() as u64)
}

/// Creates [`FILTER`] with a size of approximately `bytes` and no empty page, and returns its item count.
pub(crate) fn build_filter(address: SocketAddr, bytes: u64) -> Result<u64> {
    let capacity = estimate_capacity(address, bytes, LargeLayer::First)?;
    reserve_filter(address, FILTER, capacity, LargeLayer::First)?;
    let item_count = bytes.div_ceil(FILTER_BYTES_PER_ITEM);
    add_items(address, FILTER, 0..item_count)?;
    Ok(item_count)
}

/// Returns how many of the items numbered below `item_count` the server reports as absent.
pub(crate) fn count_missing_items(address: SocketAddr, dataset: Dataset, item_count: u64) -> Result<u64> {
    send_range(address, dataset, "BF.MEXISTS $key $items", 0..item_count)
}
