//! Runs the CLI's subcommands and checks their results.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::assertions::assert_contains;
use super::files::create_temp_file;
use super::process::{RunResult, create_sepal_command, run_command, run_expecting_code};
use super::server::Server;
use super::wait::{wait_for, wait_until};

/// Creates a CLI command for the server at `url`. `arguments` holds the subcommand, its key and its flags,
/// separated by spaces.
pub fn create_cli_command_for_url(url: &str, arguments: &str) -> Command {
    let (name, rest) = arguments.split_once(' ').unwrap();
    let mut command = create_sepal_command();
    command.args([name, "--url", url]).args(rest.split_ascii_whitespace());
    command
}

pub fn create_cli_command(server: &Server, arguments: &str) -> Command {
    create_cli_command_for_url(&format_url(server.port), arguments)
}

/// Runs `command` to completion, with `input` piped to its standard input.
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> CliResult {
    let mut process = CliProcess::start(command);
    process.write_in_background(input);
    process.finish()
}

/// A CLI process whose standard input is a pipe. Dropping it kills the process.
pub struct CliProcess {
    pub child: Child,
    pub stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl CliProcess {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with(command, |_| {})
    }

    /// `redirect` may replace any of the three streams.
    pub fn start_with(command: &mut Command, redirect: impl FnOnce(&mut Command)) -> Self {
        let stdout = create_temp_file("");
        let stderr = create_temp_file("");
        let create_file = |file: &NamedTempFile| File::create(file).unwrap();
        redirect(command.stdin(Stdio::piped()).stdout(create_file(&stdout)).stderr(create_file(&stderr)));
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn write(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    /// Closes standard input afterwards. The process need not read all of `input`.
    pub fn write_in_background(&mut self, input: impl AsRef<[u8]>) {
        let mut stdin = self.child.stdin.take().unwrap();
        let input = input.as_ref().to_vec();
        thread::spawn(move || stdin.write_all(&input));
    }

    #[track_caller]
    pub fn wait_for_output(&self, expected: &str) {
        wait_until("the output", || fs::read_to_string(&self.stdout).unwrap() == expected);
    }

    /// Waits until standard error contains `expected`.
    #[track_caller]
    pub fn wait_for_message(&self, expected: &str) {
        wait_until(expected, || {
            let messages = fs::read_to_string(&self.stderr).unwrap();
            assert!(!messages.contains("sepal: "), "{messages}");
            messages.contains(expected)
        });
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes standard input and waits for the process to exit.
    pub fn finish(mut self) -> CliResult {
        self.child.stdin = None;
        self.wait_for_exit()
    }

    /// Waits for the process to exit without closing standard input.
    pub fn wait_for_exit(mut self) -> CliResult {
        let code = wait_for("the CLI process to exit", || self.child.try_wait().unwrap()).code();
        let mut stdout = Vec::new();
        let mut stderr = String::new();
        self.stdout.read_to_end(&mut stdout).unwrap();
        self.stderr.read_to_string(&mut stderr).unwrap();
        CliResult { code, stdout, stderr }
    }
}

impl Drop for CliProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[must_use]
pub struct CliResult {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl CliResult {
    /// Asserts exit code 0 and that standard error contains `expected_stderr`. Returns standard output.
    #[track_caller]
    pub fn assert_success(&self, expected_stderr: &str) -> String {
        self.assert_exit(0, expected_stderr)
    }

    /// Like [`Self::assert_success`], for exit code 1.
    #[track_caller]
    pub fn assert_failure(&self, expected_stderr: &str) -> String {
        self.assert_exit(1, expected_stderr)
    }

    #[track_caller]
    fn assert_exit(&self, code: i32, expected_stderr: &str) -> String {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert_contains(&self.stderr, expected_stderr);
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

pub fn format_url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

/// Runs `migrate --replace`, checks its exit code, and returns its output.
#[track_caller]
pub fn run_migrate(source_port: u16, target_port: u16, expected_code: i32) -> String {
    let arguments = ["migrate", &format_url(source_port), "--replace", "--url", &format_url(target_port)];
    run_expecting_code(create_sepal_command().args(arguments), expected_code)
}

/// Runs `export` or `import` on the key `f`. It must fail with `expected_error`, or succeed if that is
/// `None`.
#[track_caller]
pub fn run_file_subcommand(subcommand: &str, port: u16, path: &Path, expected_error: Option<&str>) {
    let RunResult { code, output } =
        run_command(create_sepal_command().args([subcommand, "f", "--url", &format_url(port)]).arg(path));
    assert_eq!(code, Some(expected_error.is_some().into()), "{output}");
    assert_contains(&output, expected_error.unwrap_or_default());
}
