//! Opens an RDB file, and verifies all of it before a migration loads any filter.
//!
//! The verification also builds an index, because a dump's header comes before its cells but depends on fields that
//! the file has after them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::Context;
use indicatif::ProgressBar;
use tempfile::SpooledTempFile;

use super::file_markers::{MarkerReader, MarkerWriter};
use super::selection::KeySelection;
use crate::cli::input::{InputFile, decompress};
use crate::cli::output::create_progress_bar;
use crate::keyspace::MAX_MARKER_BYTES;
use crate::rdb::{FileReader, FileSummary, KeyRecord, RdbError};

const READ_BUFFER_BYTES: usize = 256 << 10;
/// A larger index moves to an unlinked temporary file.
const MAX_INDEX_MEMORY_BYTES: usize = 8 << 20;

pub struct RdbFile {
    /// The name that messages use.
    pub name: String,
    /// Stays open between the passes, because a server that saves again renames a new file to the same path.
    file: File,
    start_offset: u64,
    pub size_bytes: Option<u64>,
}

/// The result of the first pass over a file.
pub struct VerifiedFile {
    pub summary: FileSummary,
    /// The number of keys in the file, whether or not they match the pattern.
    pub(super) key_count: u64,
    pub(super) index: FilterIndex,
    pub(super) markers: MarkerReader,
}

/// An [`IndexEntry`] for each filter that matches the pattern, in the order of the file.
pub(super) struct FilterIndex(BufReader<SpooledTempFile>);

pub(super) struct IndexEntry {
    /// The CRC-64 of the file up to the end of the filter. The second pass compares it before it commits the filter.
    pub checksum: u64,
    /// The dump's header. It is empty if the filter cannot be loaded.
    pub header: Vec<u8>,
}

impl RdbFile {
    /// Copies a pipe to a temporary file, because a migration reads its source twice.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut input = InputFile::from_path(path)?;
        if input.size_bytes.is_none() {
            input
                .spool_to_temporary_file(&create_progress_bar("Buffering", None)?)
                .with_context(|| format!("cannot copy {} to a temporary file", input.name))?;
        }
        let mut file = input.open().with_context(|| format!("cannot read {}", input.name))?;
        let start_offset = file.stream_position()?;
        Ok(Self { name: input.name, file, start_offset, size_bytes: input.size_bytes })
    }

    pub fn from_file(name: &str, file: File) -> Self {
        Self { name: name.into(), file, start_offset: 0, size_bytes: None }
    }

    /// Reads the entire file, and passes each filter and marker key of `selection` to `visit`.
    pub fn verify(
        &self,
        selection: &KeySelection,
        progress: &ProgressBar,
        mut visit: impl FnMut(&KeyRecord) -> anyhow::Result<()>,
    ) -> anyhow::Result<VerifiedFile> {
        let mut reader = self.create_reader(progress)?;
        let mut markers = MarkerWriter::new();
        let mut index = BufWriter::new(SpooledTempFile::new(MAX_INDEX_MEMORY_BYTES));
        let mut key_count = 0;
        while let Some(record) = reader.read_key()? {
            key_count += 1;
            if let Some(filter_type) = record.filter_type
                && selection.matches(&record.key)
            {
                let header = reader.read_filter(filter_type, |_| Ok::<_, RdbError>(()))?.unwrap_or_default();
                let entry = IndexEntry { checksum: reader.compute_checksum()?, header };
                entry.write_to(&mut index).context("cannot write the index to a temporary file")?;
                visit(&record)?;
            } else if reader.has_unread_string() && selection.includes_string(&record.key) {
                let value = reader.read_string()?;
                if value.len() <= MAX_MARKER_BYTES {
                    markers.write_marker(&record, &value).context("cannot write to a temporary file")?;
                    visit(&record)?;
                }
            }
        }
        let summary = reader.finish()?;
        let mut index = index.into_inner().map_err(io::IntoInnerError::into_error)?;
        index.rewind()?;
        Ok(VerifiedFile {
            summary,
            key_count,
            index: FilterIndex(BufReader::new(index)),
            markers: markers.into_reader()?,
        })
    }

    /// Starts a pass over the file. `progress` counts the bytes before decompression.
    pub(super) fn create_reader(
        &self,
        progress: &ProgressBar,
    ) -> anyhow::Result<FileReader<impl BufRead + use<>>> {
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(self.start_offset))?;
        let decompressed = decompress(progress.wrap_read(file))?;
        Ok(FileReader::new(BufReader::with_capacity(READ_BUFFER_BYTES, decompressed))?)
    }
}

impl IndexEntry {
    fn write_to(&self, output: &mut impl Write) -> io::Result<()> {
        output.write_all(&self.checksum.to_le_bytes())?;
        output.write_all(&(self.header.len() as u32).to_le_bytes())?;
        output.write_all(&self.header)
    }
}

impl FilterIndex {
    pub fn read_entry(&mut self) -> io::Result<Option<IndexEntry>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut checksum = [0; 8];
        let mut header_len = [0; 4];
        self.0.read_exact(&mut checksum)?;
        self.0.read_exact(&mut header_len)?;
        let mut header = vec![0; u32::from_le_bytes(header_len) as usize];
        self.0.read_exact(&mut header)?;
        Ok(Some(IndexEntry { checksum: u64::from_le_bytes(checksum), header }))
    }
}
