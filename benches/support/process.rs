//! A Sepal child process with a temporary data directory. Dropping the handle kills the process.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::client::Client;
use super::wait::wait_until;

const OUTPUT_FILE: &str = "output.txt";

pub(crate) struct SepalProcess {
    pub(crate) address: SocketAddr,
    child: Child,
    flags: &'static [&'static str],
    directory: TempDir,
}

impl SepalProcess {
    /// Returns once the server replies to `PING`. The process inherits the calling thread's CPU affinity.
    pub(crate) fn start(flags: &'static [&'static str]) -> Result<Self> {
        // The system's temporary directory may be a tmpfs, which would hide the cost of the log.
        let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let child = spawn_server(address, directory.path(), flags)?;
        let mut sepal = Self { address, child, flags, directory };
        sepal.wait_until_ready()?;
        Ok(sepal)
    }

    /// Sends `SIGKILL`, restarts on the same files, and returns the time from the spawn to the first `PONG`.
    pub(crate) fn kill_and_restart(&mut self) -> Result<Duration> {
        self.kill()?;
        let start = Instant::now();
        self.child = spawn_server(self.address, self.directory.path(), self.flags)?;
        self.wait_until_ready()?;
        Ok(start.elapsed())
    }

    fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        wait_until("Sepal replies to PING", || {
            if let Some(status) = self.child.try_wait()? {
                let output = fs::read_to_string(self.directory.path().join(OUTPUT_FILE))?;
                bail!("Sepal exited during start-up ({status})\n{output}");
            }
            let reply = Client::connect(self.address).and_then(|mut client| client.query_string("PING", &[]));
            Ok(reply.is_ok_and(|text| text == "PONG"))
        })
    }
}

impl Drop for SepalProcess {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("cannot kill Sepal process {}: {error}", self.child.id());
        }
    }
}

fn spawn_server(address: SocketAddr, directory: &Path, flags: &[&str]) -> Result<Child> {
    let data_directory = directory.join("data");
    fs::create_dir_all(&data_directory)?;
    let output = File::create(directory.join(OUTPUT_FILE))?;
    Command::new(env!("CARGO_BIN_EXE_sepal"))
        .args(["--port", &address.port().to_string(), "--dir"])
        .arg(data_directory)
        .args(flags)
        .stdout(output.try_clone()?)
        .stderr(output)
        .spawn()
        .context("cannot start Sepal")
}
