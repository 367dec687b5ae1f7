//! Measures a server's peak resident memory, including the private pages of its forked children.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;

use crate::probe::with_periodic_task;
use crate::support::client::Client;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Whether the local `/proc` lists the child processes of the server at `address`.
pub(crate) fn can_list_children(address: SocketAddr) -> Result<bool> {
    Ok(address.ip().is_loopback() && read_child_pids(get_pid(&mut Client::connect(address)?)?).is_some())
}

/// Returns the peak resident size while `action` runs, as a percentage above the initial size.
pub(crate) fn measure_peak_growth_percent(
    address: SocketAddr,
    action: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    let mut client = Client::connect(address)?;
    let pid = get_pid(&mut client)?;
    let initial_bytes = client.get_refreshed_resident_bytes()?;
    let mut peak_bytes = initial_bytes;
    let take_sample = || {
        let child_pids = read_child_pids(pid).unwrap_or_default();
        let child_bytes: u64 = child_pids.split_whitespace().map(read_private_bytes).sum();
        peak_bytes = peak_bytes.max(client.get_resident_bytes()? + child_bytes as f64);
        Ok(())
    };
    with_periodic_task(SAMPLE_INTERVAL, take_sample, action)?;
    Ok((peak_bytes / initial_bytes - 1.0) * 100.0)
}

fn get_pid(client: &mut Client) -> Result<u32> {
    let [pid] = client.get_info_numbers("server", ["process_id"])?;
    Ok(pid as u32)
}

/// Returns the process ids separated by spaces.
fn read_child_pids(pid: u32) -> Option<String> {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()
}

/// Returns 0 if the process has exited.
fn read_private_bytes(pid: &str) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let parse_kilobytes =
        |line: &str| line.strip_prefix("Private_")?.split_whitespace().nth(1)?.parse::<u64>().ok();
    rollup.lines().filter_map(parse_kilobytes).sum::<u64>() * 1024
}
