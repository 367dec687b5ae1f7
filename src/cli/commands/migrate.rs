//! `sepal migrate`: copies the filters of a live server, or of an RDB file, to a server.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::client::{Client, ClientError, ConnectionArgs, Endpoint};
use crate::cli::follow::{FollowOptions, follow_source};
use crate::cli::interrupt::install_signal_handlers;
use crate::cli::output::{create_progress_bar, print_message};
use crate::cli::transfer::{FileMigration, KeySelection, Migration, MigrationSummary, RdbFile};

#[derive(Args)]
pub(super) struct MigrateArgs {
    #[arg(id = "SOURCE")]
    #[arg(
        help = "The server to copy from, such as redis://:password@host:6379, or an RDB file, which may be \
        compressed. With -, the file is read from standard input"
    )]
    source: OsString,
    /// Overwrite filters that already exist on the target
    #[arg(long)]
    replace: bool,
    /// Copy only the keys that match this pattern, in the syntax of KEYS. String keys are copied only with this flag
    #[arg(long = "match", value_name = "PATTERN")]
    pattern: Option<OsString>,
    /// Attach to the source as a replica, and keep applying its writes until Ctrl-C
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl MigrateArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let pattern = self.pattern.as_deref().map(OsStrExt::as_bytes);
        let selection = KeySelection::new(pattern).context("invalid --match")?;
        let summary = match self.get_source_url() {
            Some(url) => {
                let mut source = self.connect_to_source(url)?;
                let target = self.connect_to_target()?;
                install_signal_handlers()?;
                if self.follow {
                    let options =
                        FollowOptions { target: target.endpoint().clone(), pattern, replace: self.replace };
                    return follow_source(source, &options);
                }
                Migration::new(target, self.replace, selection.includes_strings, create_key_progress_bar()?)
                    .run(&mut source, &selection.pattern)?
            }
            None if self.follow => bail!("--follow needs the URL of a server as its source, not a file"),
            None => self.copy_from_file(&selection)?,
        };
        print_message(format_args!(
            "Filters copied: {}. Filters left: {}. Other keys left: {}.",
            summary.copied_filters, summary.skipped_filters, summary.other_keys
        ));
        if summary.copied_markers + summary.skipped_markers > 0 {
            print_message(format_args!(
                "String keys copied: {}. String keys left: {}.",
                summary.copied_markers, summary.skipped_markers
            ));
        }
        if summary.unselected_strings > 0 {
            print_message(format_args!(
                "String keys among the other keys: {}. To copy those of up to 4 KiB, select them with --match PATTERN.",
                summary.unselected_strings
            ));
        }
        if summary.expired_filters > 0 {
            print_message(format_args!("Filters that had expired: {}.", summary.expired_filters));
        }
        if summary.changed_keys > 0 {
            print_message(format_args!(
                "Keys changed on the source during the run: {}. Pause its writers and run again with --replace.",
                summary.changed_keys
            ));
        }
        let is_complete = summary.skipped_filters + summary.skipped_markers + summary.changed_keys == 0;
        Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Returns `None` if the source is a file. A mistyped URL also counts as a URL, because an error about a missing
    /// file would quote its password.
    fn get_source_url(&self) -> Option<&str> {
        let source = self.source.to_str()?;
        let is_url = source.contains("://") || (source.contains([':', '@']) && !Path::new(source).exists());
        is_url.then_some(source)
    }

    fn connect_to_target(&self) -> anyhow::Result<Client> {
        self.connection
            .to_endpoint()
            .and_then(|endpoint| connect_to_server(endpoint, Client::connect_to_primary))
            .context("the target")
    }

    fn connect_to_source(&self, url: &str) -> anyhow::Result<Client> {
        let context = if url.contains("://") { "the source" } else { "the source is not an existing file" };
        self.connection
            .parse_url(url)
            .and_then(|endpoint| connect_to_server(endpoint, Client::connect))
            .context(context)
    }

    fn copy_from_file(&self, selection: &KeySelection) -> anyhow::Result<MigrationSummary> {
        let file = RdbFile::open(Path::new(&self.source))?;
        let name = &file.name;
        let target = self.connect_to_target()?;
        let verified = file
            .verify(selection, &create_progress_bar("Verifying", file.size_bytes)?, |_| Ok(()))
            .with_context(|| format!("cannot read {name}"))?;
        if !verified.summary.has_checksum {
            print_message(format_args!(
                "Warning: the checksum of {name} was not computed (rdbchecksum no), so a damaged filter cannot be \
                 detected."
            ));
        }
        if verified.summary.is_aof_base {
            print_message(format_args!(
                "Warning: {name} is the base of an append-only file (AOF), and lacks the writes in its incremental \
                 files."
            ));
        }
        install_signal_handlers()?;
        FileMigration::new(target, self.replace, create_key_progress_bar()?)
            .run(&file, verified, selection)
            .with_context(|| format!("cannot migrate {name}"))
    }
}

fn create_key_progress_bar() -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} keys {msg}")?))
}

fn connect_to_server(
    endpoint: Endpoint,
    connect: fn(Endpoint) -> Result<Client, ClientError>,
) -> anyhow::Result<Client> {
    ensure!(
        endpoint.database == 0,
        "its URL must name no database: every database is copied to the same number"
    );
    Ok(connect(endpoint)?)
}
