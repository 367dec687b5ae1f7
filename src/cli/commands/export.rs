//! `sepal export`: writes a server's filter to a file, which is replaced atomically.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::Args;
use sepal_filter::internal::{DumpChunk, Family, FileWriter, ReplacementFile};

use crate::cli::client::{Client, ConnectionArgs, RemoteFilter, Request};
use crate::cli::interrupt::install_signal_handlers;
use crate::cli::output::{create_progress_bar, print_message};
use crate::cli::quantity::format_size;
use crate::cli::transfer::{
    ChunkSink, DumpFingerprint, DumpOutcome, DumpReader, LocalCopy, SourceInfo, StagedFilter, TransferError,
};

#[derive(Args)]
pub(super) struct ExportArgs {
    /// The filter's key
    #[arg(id = "KEY")]
    key: OsString,
    /// The filter's file
    #[arg(id = "FILE")]
    path: PathBuf,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl ExportArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let filter = RemoteFilter::connect(self.connection.to_endpoint()?, &self.key)?;
        let file_bytes = export_filter(filter, &self.path)
            .with_context(|| format!("cannot export to {}", self.path.display()))?;
        print_message(format_args!("Exported {} to {}.", format_size(file_bytes), self.path.display()));
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns the size of the file.
fn export_filter(mut filter: RemoteFilter, path: &Path) -> anyhow::Result<u64> {
    let family = filter.require_family()?;
    let key = &filter.key;
    install_signal_handlers()?;
    let source = SourceInfo::fetch(&mut filter.client)?;
    let dump_from_server = |client: &mut Client, key: &[u8]| {
        write_dump_file(path, family, |sink| DumpReader { client, source, family, key }.read_into(sink))
    };
    let mut outcome = dump_from_server(&mut filter.client, key)?;
    // A filter under constant writes may change during every dump, so the second attempt reads a copy of it.
    if let DumpOutcome::Changed(_) = outcome {
        outcome = match LocalCopy::download(&mut filter.client, key)? {
            Some(copy) => write_dump_file(path, family, |sink| {
                copy.dump_into(family, sink)?;
                Ok(DumpOutcome::Complete(DumpFingerprint::default()))
            })?,
            None => StagedFilter::new(&mut filter.client, family, key)?.run_with_cleanup(|copy| {
                copy.execute_write(&Request::new("COPY").arg(key).arg(&copy.temporary_key))
                    .context("the filter keeps changing, and the server cannot make a copy to read")?;
                dump_from_server(copy.client, &copy.temporary_key)
            })?,
        };
    }
    match outcome {
        DumpOutcome::Complete(_) => Ok(path.metadata()?.len()),
        DumpOutcome::Changed(change) => bail!("the filter changed while it was read ({change})"),
        DumpOutcome::Empty(_) => {
            bail!("the filter is empty, and this server returns no dump for an empty filter")
        }
        DumpOutcome::Unsupported(error) => bail!(error),
    }
}

/// Replaces the file at `path` only if the outcome is [`DumpOutcome::Complete`].
fn write_dump_file(
    path: &Path,
    family: Family,
    write_chunks: impl FnOnce(&mut FileSink<&mut dyn Write>) -> Result<DumpOutcome, TransferError>,
) -> anyhow::Result<DumpOutcome> {
    let replacement = ReplacementFile::create(path)?;
    let progress = create_progress_bar("Exporting", None)?;
    let mut output = BufWriter::new(progress.wrap_write(replacement.as_file()));
    let mut sink = FileSink { output: Some(&mut output as &mut dyn Write), family, writer: None };
    let outcome = write_chunks(&mut sink)?;
    sink.finish()?;
    drop(output);
    if let DumpOutcome::Complete(_) = outcome {
        replacement.commit()?;
    }
    Ok(outcome)
}

/// Creates `writer` from `output` when the header arrives, because the possible-loss mark is unknown until then.
struct FileSink<W> {
    output: Option<W>,
    family: Family,
    writer: Option<FileWriter<W>>,
}

impl<W: Write> FileSink<W> {
    fn finish(self) -> io::Result<()> {
        self.writer.map_or(Ok(()), FileWriter::finish)
    }
}

impl<W: Write> ChunkSink for FileSink<W> {
    fn write_header(&mut self, header: &DumpChunk, has_possible_loss: bool) -> Result<(), TransferError> {
        let output = self.output.take().ok_or(TransferError::MisplacedHeader)?;
        self.writer = Some(FileWriter::new(output, self.family, has_possible_loss)?);
        self.write_cells(header)
    }

    fn write_cells(&mut self, chunk: &DumpChunk) -> Result<(), TransferError> {
        let writer = self.writer.as_mut().ok_or(TransferError::MisplacedHeader)?;
        Ok(writer.write_chunk(chunk.cursor, &chunk.data)?)
    }
}
