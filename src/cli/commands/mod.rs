//! The command line's grammar, and one module per subcommand.
//!
//! clap shows the doc comments of subcommands and arguments as help text. Text that is not valid Markdown is in a
//! `help` attribute instead.

mod backup;
mod build;
mod check;
mod cluster;
mod create_args;
mod dedupe;
mod export;
mod import;
mod load;
mod migrate;
mod plan;
mod rebuild;
mod restore;
mod serve;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

#[derive(Parser)]
#[command(name = "sepal", version, args_conflicts_with_subcommands = true)]
#[command(
    about = "A Bloom-filter server that speaks the Redis protocol. Without a subcommand, it runs the server."
)]
pub(super) struct Cli {
    #[command(flatten)]
    serve: serve::ServeArgs,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::ServeArgs),
    /// Add the items of files or standard input to a filter
    Load(load::LoadArgs),
    /// Replace a live filter from files or from a command's output
    Rebuild(rebuild::RebuildArgs),
    /// Print the items that may be in a filter
    Check(check::CheckArgs),
    /// Print each item that a filter has not seen, and add it
    Dedupe(dedupe::DedupeArgs),
    /// From any two of items, error rate and memory, compute the third, for each kind of filter
    Plan(plan::PlanArgs),
    /// Write the items of files or standard input to a filter file, with no server
    Build(build::BuildArgs),
    /// Write a filter to a file, for `import`, `check --file` or the library
    Export(export::ExportArgs),
    /// Load a filter from a file that `export` or `build` wrote
    Import(import::ImportArgs),
    /// Copy the filters of a live Redis or an RDB file, with their databases and expiry times, to --url
    Migrate(migrate::MigrateArgs),
    /// Write all keys of a server or a cluster to a directory, while clients go on writing
    Backup(backup::BackupArgs),
    /// Load a directory that `backup` wrote into a server or a cluster
    Restore(restore::RestoreArgs),
    /// Check a data directory that no server is using
    Verify(verify::VerifyArgs),
    /// Set up, inspect and repair a cluster
    #[command(subcommand, arg_required_else_help = false)]
    Cluster(cluster::ClusterCommand),
    /// Print a shell's completion script
    Completions {
        #[arg(id = "SHELL")]
        shell: Shell,
    },
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command.unwrap_or(Command::Serve(self.serve)) {
            Command::Serve(args) => args.run(),
            Command::Load(args) => args.run(),
            Command::Rebuild(args) => args.run(),
            Command::Check(args) => args.run(),
            Command::Dedupe(args) => args.run(),
            Command::Plan(args) => args.run(),
            Command::Build(args) => args.run(),
            Command::Export(args) => args.run(),
            Command::Import(args) => args.run(),
            Command::Migrate(args) => args.run(),
            Command::Backup(args) => args.run(),
            Command::Restore(args) => args.run(),
            Command::Verify(args) => args.run(),
            Command::Cluster(command) => command.run(),
            Command::Completions { shell } => print_completions(shell),
        }
    }
}

fn print_completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sepal", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
