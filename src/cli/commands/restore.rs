//! `sepal restore`: writes the keys of a backup to a server or a cluster.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;

use crate::cli::backup::{RestoreSummary, Topology, VerifiedBackup, check_restore, restore_backup};
use crate::cli::client::ConnectionArgs;
use crate::cli::interrupt::install_signal_handlers;
use crate::cli::output::print_message;

#[derive(Args)]
pub(super) struct RestoreArgs {
    /// The directory that `backup` wrote
    #[arg(id = "DIR")]
    directory: PathBuf,
    /// Overwrite keys that already exist on the target
    #[arg(long)]
    replace: bool,
    /// Restore each filter's seal instead of setting the possible-loss mark. This is safe only if no item has been
    /// added since the backup began
    #[arg(long)]
    keep_seals: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl RestoreArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let name = self.directory.display();
        let (backup, topology) =
            self.verify_backup_and_target().with_context(|| format!("nothing was restored from {name}"))?;
        install_signal_handlers()?;
        let summary = restore_backup(&backup, &topology, self.replace, self.keep_seals)
            .with_context(|| format!("the restore of {name} is incomplete; run it again with --replace"))?;
        self.print_summary(&summary);
        Ok(ExitCode::SUCCESS)
    }

    fn verify_backup_and_target(&self) -> anyhow::Result<(VerifiedBackup, Topology)> {
        let topology = Topology::fetch(&self.connection.to_endpoint()?)?;
        let backup = VerifiedBackup::open(&self.directory)?;
        check_restore(&backup, &topology, self.replace)?;
        Ok((backup, topology))
    }

    fn print_summary(&self, summary: &RestoreSummary) {
        let RestoreSummary { filter_count, marker_count, sealed_count, omitted_keys } = summary;
        print_message(format_args!(
            "Filters restored: {filter_count}. Marker keys restored: {marker_count}."
        ));
        if omitted_keys.expired_count > 0 {
            print_message(format_args!("Keys that had expired: {}.", omitted_keys.expired_count));
        }
        if omitted_keys.incomplete_count > 0 {
            print_message(format_args!(
                "Filters omitted because a client was still loading them: {}.",
                omitted_keys.incomplete_count
            ));
        }
        if !self.keep_seals && *filter_count > 0 {
            print_message(format_args!(
                "The filters lack any adds after the backup, so they have the possible-loss mark, and BF.GUARD \
                 answers -1 until you seal or rebuild them. Filters that had been sealed: {sealed_count}."
            ));
        }
    }
}
