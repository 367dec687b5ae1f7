//! A real `redis-server` without RedisBloom. A test that uses it is ignored by default.

use std::process::Command;

use tempfile::TempDir;

use super::client::Client;
use super::files::create_temp_dir;
use super::mock_server::bind_listener;
use super::process::Process;
use super::wait::wait_until;

pub struct RedisServer {
    _process: Process,
    pub port: u16,
    /// The port of the cluster bus, which is open only with `--cluster-enabled yes`.
    pub bus_port: u16,
    _dir: TempDir,
}

impl RedisServer {
    pub fn start(flags: &[&str]) -> Self {
        let dir = create_temp_dir();
        let [port, bus_port] = [bind_listener(), bind_listener()].map(|(_, port)| port);
        let mut command = Command::new("redis-server");
        command.args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--cluster-port",
            &bus_port.to_string(),
        ]);
        command.args(["--save", "", "--repl-diskless-sync-delay", "0", "--dir"]).arg(dir.path()).args(flags);
        let process = Process::spawn(&mut command);
        wait_until("Redis to start", || process.read_output().contains("Ready to accept connections"));
        Self { _process: process, port, bus_port, _dir: dir }
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.port)
    }
}
