//! Observes how the CLI parses its input.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::cli::{CliResult, create_cli_command, run_with_input};
use super::server::Server;

/// Reveals the items that the CLI parses, by running `check --absent` on an empty filter.
pub struct ItemReader(pub Server);

impl ItemReader {
    pub fn new() -> Self {
        let server = Server::start_empty(&[]);
        server.connect().assert_ok("BF.RESERVE empty 0.01 100");
        Self(server)
    }

    pub fn read_items(&self, flags: &str, input: impl AsRef<[u8]>) -> CliResult {
        run_with_input(&mut create_cli_command(&self.0, &format!("check empty --absent {flags}")), input)
    }
}

pub fn compress_gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
