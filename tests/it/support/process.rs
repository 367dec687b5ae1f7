//! Child processes. No process outlives its handle.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait::wait_for;

/// Creates a command that runs the Sepal binary and inherits no settings from the environment.
pub fn create_sepal_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sepal"));
    command.env_clear();
    command
}

pub fn create_command_with_sepal_on_path(program: &str) -> Command {
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_sepal")).parent().unwrap();
    let mut command = Command::new(program);
    command.env("PATH", format!("{}:{}", binary_directory.display(), std::env::var("PATH").unwrap()));
    command
}

/// Makes `shell` run the shell commands in `setup` and then `exec` `command`.
pub fn wrap_in_shell(mut shell: Command, setup: &str, command: &Command) -> Command {
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    shell
        .args(["-ec", &format!("{setup}; exec \"$0\" \"$@\"")])
        .arg(command.get_program())
        .args(command.get_args());
    shell
}

pub struct RunResult {
    /// `None` if a signal terminated the process.
    pub code: Option<i32>,
    /// Standard output and standard error, interleaved.
    pub output: String,
}

/// Runs `command`, which must exit within the test timeout.
pub fn run_command(command: &mut Command) -> RunResult {
    Process::spawn(command).wait_for_exit()
}

/// Asserts that `command` exits with `expected_code`, and returns its output.
#[track_caller]
pub fn run_expecting_code(command: &mut Command, expected_code: i32) -> String {
    let RunResult { code, output } = run_command(command);
    assert_eq!(code, Some(expected_code), "{output}");
    output
}

/// Asserts that `command` exits with code 1, and returns its output.
#[track_caller]
pub fn run_expecting_failure(command: &mut Command) -> String {
    run_expecting_code(command, 1)
}

/// A child process whose output goes to a temporary file. Dropping it kills the process.
pub struct Process {
    pub(super) child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let clone_file = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(clone_file()).stderr(clone_file()).spawn().unwrap();
        Self { child, output }
    }

    pub fn read_output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap_or_default()).into_owned()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[cfg(feature = "cluster")]
    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait_for_exit(&mut self) -> RunResult {
        let code = self.wait().code();
        RunResult { code, output: self.read_output() }
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            println!("the process printed:\n{}", self.read_output());
        }
    }
}

/// Asserts that `command` succeeds, and returns its standard output followed by its standard error.
/// Unlike [`run_command`], it has no timeout and keeps the command's standard input.
pub fn capture_output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{text}");
    text
}
