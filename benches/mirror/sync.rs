//! The time of a full sync, and the memory that a mirror needs during it.

use std::fs;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::fixture::{KEY, READY_TIMEOUT, create_sealed_filter, start_ready_mirror};
use crate::support::client::Client;
use crate::support::options::Options;
use crate::support::stats::median;
use crate::support::table::Table;

/// The capacity of a filter of about 130 MB.
const CAPACITY: u64 = 95_000_000;
/// Enough to leave no page of the filter zero, since a sync skips such parts.
const ITEM_COUNT: u64 = 1_000_000;
const REPLACEMENT_KEY: &str = "bench:mirror-replacement";

pub(crate) fn measure_sync(options: &Options, sepal: SocketAddr) -> Result<Table> {
    let mut client = Client::connect(sepal)?;
    for key in [KEY, REPLACEMENT_KEY] {
        create_sealed_filter(
            &mut client,
            key,
            options.scale_count(CAPACITY),
            options.scale_count(ITEM_COUNT),
        )?;
    }
    let initial_megabytes = read_memory_megabytes("VmRSS:")?;
    let mut sync_seconds = Vec::new();
    for _ in 0..options.rounds {
        let start = Instant::now();
        let _mirror = start_ready_mirror(sepal)?;
        sync_seconds.push(start.elapsed().as_secs_f64());
    }
    let mirror = start_ready_mirror(sepal)?;
    let filter_megabytes = mirror.status().byte_count as f64 / 1e6;
    let mut table = Table::new(
        "Syncs",
        "The time until lookups answer, and the peak growth of the process's resident size so far.",
        &["Sync", "Filter, MB", "Seconds", "Peak memory, MB"],
    );
    let mut push_row = |name, seconds: f64| -> Result<()> {
        let peak_megabytes = read_memory_megabytes("VmHWM:")? - initial_megabytes;
        table.push_row(
            name,
            [format!("{filter_megabytes:.1}"), format!("{seconds:.3}"), format!("{peak_megabytes:.1}")],
        );
        Ok(())
    };
    push_row("First sync", median(sync_seconds))?;

    let start = Instant::now();
    client.execute_with_arguments("RENAME", &[REPLACEMENT_KEY, KEY])?;
    mirror.wait_until_ready(READY_TIMEOUT)?;
    push_row("After the filter is replaced", start.elapsed().as_secs_f64())?;
    client.delete_key(KEY)?;
    Ok(table)
}

fn read_memory_megabytes(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("/proc/self/status has no {field}"))?.trim().parse::<f64>()? * 1024.0
        / 1e6)
}
