//! `sepal build`: writes the input's items to an exported filter, with no server. The output file changes only after
//! the entire input has been added.

use std::fs;
use std::io::BufWriter;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use sepal_filter::internal::ReplacementFile;

use super::create_args::{CreateArgs, MIN_COUNTED_CAPACITY};
use crate::cli::client::{Batch, BatchResults};
use crate::cli::input::{FILES_HELP, FormatArgs, Input};
use crate::cli::interrupt::{check_interrupt, install_signal_handlers};
use crate::cli::output::{create_progress_bar, print_message};
use crate::cli::pipeline::{BatchExecutor, PipelineError, run_pipeline};
use crate::cli::quantity::format_size;
use crate::filter::Filter;

#[derive(Args)]
#[command(
    after_help = "Without --capacity, the input is counted first, and the filter is sized for that count."
)]
#[command(mut_arg("ttl_seconds", |arg| arg.hide(true)))]
pub(super) struct BuildArgs {
    /// The file to create or replace
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    output_path: PathBuf,
    #[arg(id = "FILE", help = FILES_HELP)]
    paths: Vec<PathBuf>,
    /// Write the file even if the input has no items
    #[arg(long)]
    allow_empty: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    create: CreateArgs,
}

impl BuildArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut input = Input::new(&self.paths, &self.format)?.with_format_detection();
        let skipped_rules = input.get_skipped_rules();
        let mut options = self.create.to_local_options()?;
        let describe_output_error = || format!("cannot write {}", self.output_path.display());
        self.validate_output_path().with_context(describe_output_error)?;
        if self.create.capacity.is_none() {
            options.capacity = input.count_items()?.max(MIN_COUNTED_CAPACITY);
        }

        let mut executor = InsertExecutor(Filter::new(&options).context("cannot create the filter")?);
        let progress = create_progress_bar("Building", input.total_bytes())?;
        let counts =
            run_pipeline(input, &progress, &mut executor, |_, _| Ok(())).context("no file was written")?;
        ensure!(
            counts.total() > 0 || self.allow_empty,
            "the input has no items, so no file was written; --allow-empty accepts that"
        );
        let file_bytes = write_filter(&executor.0, &self.output_path).with_context(describe_output_error)?;
        print_message(format_args!(
            "Wrote {} to {}. Items loaded: {}. New: {}. Sized for: {}.{skipped_rules}",
            format_size(file_bytes),
            self.output_path.display(),
            counts.total(),
            counts.positive,
            options.capacity
        ));
        Ok(ExitCode::SUCCESS)
    }

    /// Fails before the input is read if the output cannot be written, or if it would overwrite an input file.
    fn validate_output_path(&self) -> anyhow::Result<()> {
        let get_file_id = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        if let Some(output_id) = get_file_id(&self.output_path) {
            let mut input_paths = self.paths.iter().map(PathBuf::as_path).chain([Path::new("/dev/stdin")]);
            ensure!(input_paths.all(|path| get_file_id(path) != Some(output_id)), "it is also an input file");
        }
        ReplacementFile::create(&self.output_path)?;
        Ok(())
    }
}

/// Returns the size of the file. Signals are handled only from here on, when there is a temporary file to delete.
fn write_filter(filter: &Filter, path: &Path) -> anyhow::Result<u64> {
    install_signal_handlers()?;
    let replacement = ReplacementFile::create(path)?;
    filter.write_to(BufWriter::new(replacement.as_file()))?;
    let file_bytes = replacement.as_file().metadata()?.len();
    check_interrupt()?;
    replacement.commit()?;
    Ok(file_bytes)
}

struct InsertExecutor(Filter);

impl BatchExecutor for InsertExecutor {
    fn max_in_flight(&self) -> usize {
        1
    }

    fn submit_batch(&mut self, _: &Batch) -> Result<(), PipelineError> {
        Ok(())
    }

    fn receive_results(&mut self, batch: &Batch) -> Result<BatchResults, PipelineError> {
        Ok(BatchResults { values: self.0.insert_many(batch.items())?, first_rejection: None })
    }
}
