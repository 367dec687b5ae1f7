//! A server whose settings file a test can change and reload.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use tempfile::TempDir;

use super::client::Client;
use super::files::create_temp_dir;
use super::server::{Server, create_server_command};
use super::wait::wait_for;

const FILE_NAME: &str = "sepal.toml";
const SUCCESS_MESSAGE: &str = "reloaded the settings";
const FAILURE_MESSAGE: &str = "the reload failed";

pub struct ReloadableServer {
    pub server: Server,
    pub settings_path: PathBuf,
    /// The server's working directory, which has the settings file.
    pub directory: TempDir,
}

impl ReloadableServer {
    pub fn start(settings: &str) -> Self {
        Self::start_in(create_temp_dir(), settings, &[], &[])
    }

    pub fn start_in(directory: TempDir, settings: &str, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let settings_path = directory.path().join(FILE_NAME);
        fs::write(&settings_path, settings).unwrap();
        let server = Server::start_empty_with(|data_directory| {
            let mut command = create_server_command(data_directory, &["--config", FILE_NAME]);
            command.args(flags).envs(variables.iter().copied()).current_dir(directory.path());
            command
        });
        Self { server, settings_path, directory }
    }

    /// Replaces the file with `settings`, and returns the log lines of the reload, which must succeed.
    #[track_caller]
    pub fn reload(&self, settings: &str) -> String {
        fs::write(&self.settings_path, settings).unwrap();
        self.send_hangup().unwrap()
    }

    /// Like [`Self::reload`], for a reload that must fail.
    #[track_caller]
    pub fn reload_expecting_failure(&self, settings: &str) -> String {
        fs::write(&self.settings_path, settings).unwrap();
        self.send_hangup().unwrap_err()
    }

    /// Sends `SIGHUP`, and returns the result of the reload with its log lines.
    pub fn send_hangup(&self) -> Result<String, String> {
        let start_offset = self.server.read_log().len();
        self.server.send_signal(Signal::HUP);
        wait_for("the reload to end", || match self.server.read_log().split_off(start_offset) {
            lines if !lines.ends_with('\n') => None,
            lines if lines.contains(SUCCESS_MESSAGE) => Some(Ok(lines)),
            lines => lines.contains(FAILURE_MESSAGE).then_some(Err(lines)),
        })
    }
}

#[track_caller]
pub fn assert_settings(client: &mut Client, expected_values: &[(&str, &str)]) {
    let settings = client.call("CONFIG GET *");
    for (name, expected) in expected_values {
        assert_eq!(settings.get_field(name).to_text(), *expected, "{name}");
    }
}
