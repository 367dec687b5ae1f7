//! The `sepal` program: argument parsing, the subcommands and the code that they share.
//!
//! `commands` has one module per subcommand. The tools that process items read them with `input`, and `pipeline`
//! sends them in batches through `client`. The tools that copy entire filters use `transfer`, and `follow` applies
//! the writes of a live Redis.

mod backup;
mod client;
mod commands;
mod follow;
mod input;
mod interrupt;
mod output;
mod pipeline;
mod quantity;
mod transfer;

use std::process::ExitCode;

use clap::Parser;

use self::commands::Cli;
use self::output::print_message;

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => cli.run().unwrap_or_else(|error| report_failure(&format!("sepal: {error:#}"))),
        // An unknown flag exits with 1 like any other unknown setting, whereas clap would exit with 2.
        Err(error) if error.use_stderr() => report_failure(error.to_string().trim_end()),
        Err(help) => {
            let _ = help.print();
            ExitCode::SUCCESS
        }
    }
}

fn report_failure(message: &str) -> ExitCode {
    print_message(redact_url_credentials(message));
    ExitCode::FAILURE
}

/// Removes from `message` each URL argument that has credentials. An error quotes a misplaced URL as a file name or
/// as an unknown argument.
fn redact_url_credentials(message: &str) -> String {
    let mut message = message.to_owned();
    for argument in std::env::args_os() {
        if let Some((_, after_scheme)) = argument.to_string_lossy().split_once("://")
            && (after_scheme.contains('@') || after_scheme.contains("password="))
        {
            message = message.replace(after_scheme, "...");
        }
    }
    message
}
