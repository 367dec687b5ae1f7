//! The filter that the cases share, and its mirrors.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use sepal_mirror::{Mirror, MirrorOptions};

use crate::support::client::Client;

pub(crate) const KEY: &str = "bench:mirror";
pub(crate) const READY_TIMEOUT: Duration = Duration::from_mins(1);
const ERROR_RATE: f64 = 0.01;
const FILL_BATCH_SIZE: u64 = 1000;

pub(crate) fn format_item(number: u64) -> String {
    format!("user:{number:011}")
}

/// Replaces `key` with a filter that contains the items numbered below `item_count`.
pub(crate) fn create_filter(client: &mut Client, key: &str, capacity: u64, item_count: u64) -> Result<()> {
    client.delete_key(key)?;
    client.reserve_filter(key, ERROR_RATE, capacity, "")?;
    for start in (0..item_count).step_by(FILL_BATCH_SIZE as usize) {
        let items: Vec<_> = (start..item_count.min(start + FILL_BATCH_SIZE)).map(format_item).collect();
        client.execute_with_arguments(&format!("BF.MADD {key}"), &items)?;
    }
    Ok(())
}

pub(crate) fn create_sealed_filter(
    client: &mut Client,
    key: &str,
    capacity: u64,
    item_count: u64,
) -> Result<()> {
    create_filter(client, key, capacity, item_count)?;
    client.execute_with_arguments("BF.SEAL", &[key])?;
    Ok(())
}

pub(crate) fn start_ready_mirror(address: SocketAddr) -> Result<Mirror> {
    let mirror = Mirror::connect(&format!("redis://{address}"), KEY, MirrorOptions::default())?;
    mirror.wait_until_ready(READY_TIMEOUT)?;
    Ok(mirror)
}
