//! The command-line flags that the `load` and `storage` benchmarks have in common.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, ensure};

/// Above this scale, the numbers of added items would overlap the range reserved for absent items.
const MAX_SCALE: f64 = 10.0;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A running Redis with Bloom filters to compare with
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve_address)]
    pub(crate) peer: Option<SocketAddr>,
    /// Run only the rows whose name contains SUBSTRING; repeat the flag to select more rows
    #[arg(long, value_name = "SUBSTRING")]
    only: Vec<String>,
    /// Multiply sizes and durations by F; row names state the sizes at scale 1
    #[arg(long, value_name = "F", default_value_t = 1.0, value_parser = parse_scale)]
    pub(crate) scale: f64,
    /// The number of measurements per median
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,
    /// Passed by `cargo bench`
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    pub(crate) fn is_selected(&self, row_name: &str) -> bool {
        let row_name = row_name.to_lowercase();
        self.only.is_empty() || self.only.iter().any(|substring| row_name.contains(&substring.to_lowercase()))
    }

    pub(crate) fn scale_count(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil() as u64
    }
}

/// `cargo test --all-targets` runs benchmarks without arguments, and must not start minutes of load.
pub(crate) fn is_test_run() -> bool {
    std::env::args_os().len() == 1
}

pub(crate) fn resolve_address(address: &str) -> Result<SocketAddr> {
    // Both servers bind IPv4 by default, while `localhost` may resolve to IPv6 first.
    let preferred = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    preferred.with_context(|| format!("{address} resolves to no IP address"))
}

fn parse_scale(text: &str) -> Result<f64> {
    let scale = text.parse()?;
    ensure!(scale > 0.0 && scale <= MAX_SCALE, "the scale must be greater than 0 and at most {MAX_SCALE}");
    Ok(scale)
}
