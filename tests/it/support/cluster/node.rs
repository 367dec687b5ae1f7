//! A cluster node, which keeps its port and data directory across restarts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::ports::allocate_port;
use crate::support::client::Client;
use crate::support::data_directory::LOG_PADDING_BYTE;
use crate::support::files::{create_temp_dir, list_files};
use crate::support::process::create_sepal_command;
use crate::support::server::Server;
use crate::support::wait::wait_until;

pub struct Node {
    pub server: Option<Server>,
    pub port: u16,
    pub dir: TempDir,
    /// Overrides the address that is derived from `port`.
    pub advertised_address: Option<String>,
    /// Overrides the binary that is being tested.
    pub program: Option<PathBuf>,
    flags: Vec<String>,
}

impl Node {
    pub fn new(port: u16, flags: Vec<String>) -> Self {
        Self { server: None, port, dir: create_temp_dir(), advertised_address: None, program: None, flags }
    }

    /// Creates a node that connects to etcd and to other nodes without relays.
    pub fn with_etcd_url(etcd_url: &str) -> Self {
        Self::new(allocate_port(), ["--etcd", etcd_url, "--cluster-port", "auto"].map(String::from).into())
    }

    pub fn get_address(&self) -> String {
        self.advertised_address.clone().unwrap_or_else(|| format!("127.0.0.1:{}", self.port))
    }

    pub fn create_command(&self, dir: &Path) -> Command {
        let mut command = self.program.as_ref().map_or_else(create_sepal_command, Command::new);
        // Sepal 0.1.0 would read `config/sepal.toml` from the repository's root.
        command.env_clear().current_dir(std::env::temp_dir());
        command.args([
            "--port",
            &self.port.to_string(),
            "--advertise",
            &self.get_address(),
            "--threads",
            "2",
            "--dir",
        ]);
        command.arg(dir).args(&self.flags);
        command
    }

    pub fn start(&mut self) {
        self.server = Some(Server::spawn(&mut self.create_command(self.dir.path())).wait_until_loaded());
    }

    pub fn get_server(&self) -> &Server {
        self.server.as_ref().unwrap()
    }

    pub fn kill(&mut self) {
        self.server.take().unwrap().kill();
    }

    /// Sends `SIGTERM`, and waits for a clean exit.
    pub fn stop(&mut self) {
        self.server.take().unwrap().stop();
    }

    /// Opens a `READONLY` connection, so that a replica serves lookups too.
    pub fn connect(&self) -> Client {
        let mut client = self.get_server().connect();
        client.assert_ok("READONLY");
        client
    }

    /// Repeats `command` until it fails with an error that contains `expected`.
    #[track_caller]
    pub fn wait_for_error(&self, command: &str, expected: &str) {
        let mut client = self.connect();
        wait_until(expected, || {
            let reply = client.call(command);
            reply.has_error() && reply.to_error().contains(expected)
        });
    }

    /// Copies the data directory, and removes `truncated_bytes` from the end of the log's data.
    pub fn copy_data_directory(&self, truncated_bytes: usize) -> TempDir {
        let copy = create_temp_dir();
        for path in list_files(self.dir.path()) {
            let name = path.file_name().unwrap();
            let mut bytes = fs::read(&path).unwrap();
            let written_bytes =
                bytes.iter().rposition(|&byte| byte != LOG_PADDING_BYTE).map_or(0, |last| last + 1);
            if name.to_string_lossy().starts_with("log")
                && truncated_bytes > 0
                && written_bytes > 2 * truncated_bytes
            {
                bytes.truncate(written_bytes - truncated_bytes);
            }
            fs::write(copy.path().join(name), bytes).unwrap();
        }
        copy
    }
}
