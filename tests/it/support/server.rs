//! Runs the real server binary. Every wait has a timeout, and no server outlives its handle.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal};
use tempfile::{NamedTempFile, TempDir};

use super::client::Client;
use super::files::create_temp_dir;
use super::process::{Process, create_sepal_command, wrap_in_shell};
use super::wait::{wait_for, wait_until};

/// Creates a command that starts a server on an ephemeral port, with `dir` as its data directory.
pub fn create_server_command(dir: &Path, flags: &[&str]) -> Command {
    let mut command = create_sepal_command();
    command.args(["--port", "auto", "--dir"]).arg(dir).args(flags);
    command
}

fn parse_port_after(log: &str, prefix: &str) -> Option<u16> {
    log.split_once(prefix)?.1.split_once(|c: char| !c.is_ascii_digit())?.0.parse().ok()
}

pub struct Server {
    process: Process,
    pub port: u16,
    /// Declared after `process`, so that the directory is removed after the process has exited.
    owned_dir: Option<TempDir>,
}

impl Server {
    /// Starts a server on a new temporary data directory.
    pub fn start_empty(flags: &[&str]) -> Self {
        Self::start_empty_with(|dir| create_server_command(dir, flags))
    }

    /// Starts an empty server that requires `password`.
    pub fn start_with_password(password: &str) -> Self {
        Self::start_empty(&["--requirepass", password])
    }

    /// Starts an empty server whose configuration file contains `settings`.
    pub fn start_with_config(settings: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, settings).unwrap();
        Self::start_empty(&["--config", file.path().to_str().unwrap()])
    }

    /// Starts an empty server after running the shell commands in `setup`, such as `ulimit`.
    pub fn start_after_shell_setup(setup: &str, flags: &[&str]) -> Self {
        Self::start_empty_with(|dir| {
            wrap_in_shell(Command::new("sh"), setup, &create_server_command(dir, flags))
        })
    }

    pub fn start_empty_with(create_command: impl FnOnce(&Path) -> Command) -> Self {
        let dir = create_temp_dir();
        let mut server = Self::spawn(&mut create_command(dir.path())).wait_until_loaded();
        server.owned_dir = Some(dir);
        server
    }

    pub fn start(dir: &Path, flags: &[&str]) -> Self {
        Self::spawn(&mut create_server_command(dir, flags)).wait_until_loaded()
    }

    /// Returns once the server is listening, which may be before it has loaded its data.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let port = wait_for("the server to listen", || {
            assert_eq!(process.child.try_wait().unwrap(), None, "the server did not start");
            parse_port_after(&process.read_output(), "listening on 127.0.0.1:")
        });
        Self { process, port, owned_dir: None }
    }

    pub fn wait_until_loaded(mut self) -> Self {
        wait_until("the data to load", || {
            assert_eq!(self.process.child.try_wait().unwrap(), None, "the server did not load its data");
            self.read_log().contains("ready after")
        });
        self
    }

    #[track_caller]
    pub fn wait_for_log(&self, expected: &str) {
        wait_until(expected, || self.read_log().contains(expected));
    }

    /// Returns the port of a secondary listener, such as `TLS` or `HTTP`.
    pub fn get_port(&self, service: &str) -> u16 {
        parse_port_after(&self.read_log(), &format!("listening for {service} on 127.0.0.1:")).unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.child)
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.port)
    }

    pub fn read_log(&self) -> String {
        self.process.read_output()
    }

    pub fn send_signal(&self, signal: Signal) {
        self.process.send_signal(signal);
    }

    /// Sends `SIGSTOP` and waits until every thread has stopped, which takes a while on a loaded machine.
    #[cfg(feature = "cluster")]
    pub fn pause(&self) {
        use rustix::process::{WaitId, WaitIdOptions, waitid};

        self.send_signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        wait_for("the server to stop", || waitid(WaitId::Pid(self.pid()), options).unwrap());
    }

    /// Asserts that the server is still running. Dropping `self` then sends `SIGKILL`.
    pub fn kill(mut self) {
        assert_eq!(self.process.child.try_wait().unwrap(), None, "the server had already exited");
    }

    pub fn stop(self) {
        self.send_signal(Signal::TERM);
        self.assert_clean_exit();
    }

    pub fn assert_clean_exit(mut self) {
        assert_eq!(self.process.wait().code(), Some(0));
    }
}
/// Starts an empty server with `appendonly no`.
pub fn start_server_without_log() -> Server {
    Server::start_empty(&["--appendonly", "no"])
}
