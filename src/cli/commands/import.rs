//! `sepal import`: loads an exported filter into a server. The key changes only after the entire file has been read.

use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use sepal_filter::internal::FileReader;

use crate::cli::client::{ConnectionArgs, RemoteFilter};
use crate::cli::interrupt::{check_interrupt, install_signal_handlers};
use crate::cli::output::{create_progress_bar, print_message};
use crate::cli::transfer::StagedFilter;

const KEY_EXISTS_MESSAGE: &str = "the key exists; --replace overwrites it";

#[derive(Args)]
pub(super) struct ImportArgs {
    /// The filter's key
    #[arg(id = "KEY")]
    key: OsString,
    /// The filter's file
    #[arg(id = "FILE")]
    path: PathBuf,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// Overwrite the key if it exists
    #[arg(long, help_heading = None)]
    replace: bool,
}

impl ImportArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let filter = RemoteFilter::connect(self.connection.to_endpoint()?, &self.key)?;
        self.import_file(filter).with_context(|| format!("cannot import {}", self.path.display()))?;
        print_message(format_args!("Imported {}.", self.path.display()));
        Ok(ExitCode::SUCCESS)
    }

    fn import_file(&self, mut filter: RemoteFilter) -> anyhow::Result<()> {
        ensure!(self.replace || filter.family.is_none(), KEY_EXISTS_MESSAGE);
        let file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        let progress = create_progress_bar("Importing", metadata.is_file().then_some(metadata.len()))?;
        let mut reader = FileReader::new(BufReader::new(progress.wrap_read(file)))?;
        let family = reader.family();
        install_signal_handlers()?;
        StagedFilter::new(&mut filter.client, family, &filter.key)?.run_with_cleanup(|staged| {
            let header = reader.read_chunk()?.context("the file has no filter header")?;
            staged.load_header(header.cursor, &header.data, reader.has_possible_loss())?;
            while let Some(chunk) = reader.read_chunk()? {
                check_interrupt()?;
                staged.load_chunk(chunk.cursor, &chunk.data)?;
            }
            ensure!(staged.commit(None, self.replace)?, KEY_EXISTS_MESSAGE);
            Ok(())
        })
    }
}
