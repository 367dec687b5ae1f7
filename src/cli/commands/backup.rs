//! `sepal backup`: writes all keys of a server or a cluster to a directory.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;

use crate::cli::backup::create_backup;
use crate::cli::client::ConnectionArgs;
use crate::cli::interrupt::install_signal_handlers;
use crate::cli::output::print_message;
use crate::cli::quantity::format_size;

#[derive(Args)]
pub(super) struct BackupArgs {
    /// The directory for the backup, which must be missing or empty
    #[arg(id = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl BackupArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let endpoint = self.connection.to_endpoint()?;
        let name = self.directory.display();
        install_signal_handlers()?;
        let (shard_count, file_bytes) =
            create_backup(&endpoint, &self.directory).with_context(|| format!("cannot back up to {name}"))?;
        print_message(format_args!(
            "Backed up {} to {name}. Shards: {shard_count}.",
            format_size(file_bytes)
        ));
        Ok(ExitCode::SUCCESS)
    }
}
