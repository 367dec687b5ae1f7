//! Reads the items of a sequence of input files.

use std::fmt;
use std::io::{self, PipeReader, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, bail};
use indicatif::ProgressBar;

use super::args::FormatArgs;
use super::file::{InputFile, is_standard_input};
use super::format::InputParser;
use super::preflight::Preflight;
use super::sink::ItemSink;
use crate::cli::output::create_progress_bar;

pub struct Input {
    files: Vec<InputFile>,
    parser: InputParser,
    skipped_rules: SkippedRules,
}

/// The number of adblock rules that yielded no item in the last complete read. It displays as a suffix for a
/// subcommand's summary, which is empty for 0.
#[derive(Clone, Default)]
pub struct SkippedRules(Arc<AtomicU64>);

impl fmt::Display for SkippedRules {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0.load(Ordering::Relaxed) {
            0 => Ok(()),
            rule_count => {
                write!(formatter, " Rules skipped, as they do not block a whole domain: {rule_count}.")
            }
        }
    }
}

impl Input {
    /// Reads `paths`, or standard input if there are none. Fails before any item is read if a file is missing.
    pub fn new(paths: &[PathBuf], format: &FormatArgs) -> anyhow::Result<Self> {
        let parser = format.create_parser()?;
        let mut files = paths.iter().map(|path| InputFile::from_path(path)).collect::<Result<Vec<_>, _>>()?;
        if files.is_empty() {
            files.push(InputFile::from_standard_input()?);
        }
        if parser.is_format_unspecified()
            && let Some(input_file) = files.iter().find(|input_file| input_file.has_table_extension())
        {
            bail!(
                "{}: choose a column with --column, or take whole lines with --format lines",
                input_file.name
            );
        }
        Ok(Self { files, parser, skipped_rules: SkippedRules::default() })
    }

    /// Makes reads fail on input that appears to be structured, unless a flag states its format.
    pub fn with_format_detection(mut self) -> Self {
        self.parser.detects_format = true;
        self
    }

    /// A handle that remains valid after a reader thread has consumed the input.
    pub fn get_skipped_rules(&self) -> SkippedRules {
        self.skipped_rules.clone()
    }

    /// The name of the first input file that is a pipe, other than standard input that `paths` names explicitly.
    pub fn find_implicit_pipe(&self, paths: &[PathBuf]) -> io::Result<Option<&str>> {
        let mut paths = paths.iter();
        for input_file in &self.files {
            if !paths.next().is_some_and(|path| is_standard_input(path)) && input_file.is_pipe()? {
                return Ok(Some(&input_file.name));
            }
        }
        Ok(None)
    }

    pub fn replace_with_pipe(&mut self, name: String, pipe: PipeReader) {
        self.files = vec![InputFile::from_stream(name, pipe.into())];
    }

    /// The size before decompression, or `None` if any input file is a stream.
    pub fn total_bytes(&self) -> Option<u64> {
        self.files.iter().map(|input_file| input_file.size_bytes).sum()
    }

    /// Reads all the items to count them. Streams are first saved to temporary files, so that they can be read again.
    pub fn count_items(&mut self) -> anyhow::Result<u64> {
        for input_file in self.files.iter_mut().filter(|input_file| input_file.size_bytes.is_none()) {
            let progress = create_progress_bar("Reading to the end, as there is no --capacity", None)?;
            input_file.spool_to_temporary_file(&progress).with_context(|| {
                format!("cannot save {} in TMPDIR to count it; --capacity avoids that", input_file.name)
            })?;
        }
        let mut counter = CountingSink(0);
        self.read_items(&create_progress_bar("Counting", self.total_bytes())?, &mut counter)?;
        Ok(counter.0)
    }

    /// Parses the start of every regular file and of the first stream, without consuming any item. Later streams are
    /// left unopened, since their writer may be blocked on the first.
    pub fn validate_start(&mut self) -> anyhow::Result<()> {
        let first_stream_index = self.files.iter().position(|input_file| input_file.size_bytes.is_none());
        for (index, input_file) in self.files.iter_mut().enumerate() {
            if input_file.size_bytes.is_none() && Some(index) != first_stream_index {
                continue;
            }
            let file = input_file.open().with_context(|| input_file.name.clone())?;
            let preflight = Preflight::default();
            let mut prefetched_bytes = Vec::new();
            let result =
                self.parser.parse_file(preflight.record_reads(&file, &mut prefetched_bytes), &mut &preflight);
            if !preflight.has_reached_limit() {
                result.with_context(|| input_file.name.clone())?;
            }
            input_file.unread(prefetched_bytes, file);
        }
        Ok(())
    }

    /// Passes every item to `sink`, in order.
    pub fn read_items(&self, progress: &ProgressBar, sink: &mut impl ItemSink) -> anyhow::Result<()> {
        let mut skipped_rule_count = 0;
        for input_file in &self.files {
            skipped_rule_count +=
                self.read_file(input_file, progress, sink).with_context(|| input_file.name.clone())?;
        }
        self.skipped_rules.0.store(skipped_rule_count, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the number of skipped adblock rules.
    fn read_file(
        &self,
        input_file: &InputFile,
        progress: &ProgressBar,
        sink: &mut impl ItemSink,
    ) -> anyhow::Result<u64> {
        let file = input_file.open()?;
        let raw = progress.wrap_read(input_file.prefetched_bytes.as_slice().chain(&file));
        let skipped_rule_count = self.parser.parse_file(raw, sink)?;
        input_file.check_not_truncated(file)?;
        Ok(skipped_rule_count)
    }
}

struct CountingSink(u64);

impl ItemSink for CountingSink {
    fn write_item(&mut self, _: &[u8]) -> io::Result<()> {
        self.0 += 1;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
