//! Runs `sepal migrate --follow`.

use rustix::process::Signal;

use super::cli::{CliProcess, CliResult, create_cli_command_for_url, format_url};

pub fn spawn_follower(source_url: &str, target_port: u16, flags: &str) -> CliProcess {
    let arguments = format!("migrate {source_url} --follow {flags}");
    CliProcess::start(&mut create_cli_command_for_url(&format_url(target_port), &arguments))
}

/// Returns once the follower has loaded the snapshot.
pub fn start_follower(source_port: u16, target_port: u16, flags: &str) -> CliProcess {
    let follower = spawn_follower(&format_url(source_port), target_port, flags);
    follower.wait_for_message("Caught up");
    follower
}

pub fn interrupt_follower(follower: CliProcess) -> CliResult {
    follower.send_signal(Signal::INT);
    follower.wait_for_exit()
}
