//! An input file: a regular file, which can be read repeatedly, or a stream, which can be read only once.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;

use super::text::READ_BUFFER_BYTES;

pub struct InputFile {
    /// The name that error messages use.
    pub name: String,
    /// `None` for a stream.
    pub size_bytes: Option<u64>,
    handle: InputHandle,
    /// Bytes that were already read from a stream, and precede the rest of it.
    pub prefetched_bytes: Vec<u8>,
}

enum InputHandle {
    /// Open only while it is read, because the number of files may exceed the file descriptor limit.
    Path(PathBuf),
    Stream(File),
    /// An open file, and the offset at which its input begins.
    Seekable(File, u64),
}

pub(super) fn is_standard_input(path: &Path) -> bool {
    path == "-" || path == "/dev/stdin"
}

impl InputFile {
    pub fn from_path(path: &Path) -> anyhow::Result<Self> {
        if is_standard_input(path) {
            return Ok(Self::from_standard_input()?);
        }
        let name = path.display().to_string();
        let metadata = path.metadata().with_context(|| format!("cannot read {name}"))?;
        ensure!(!metadata.is_dir(), "{name} is a directory");
        Ok(Self {
            name,
            size_bytes: metadata.is_file().then_some(metadata.len()),
            handle: InputHandle::Path(path.into()),
            prefetched_bytes: Vec::new(),
        })
    }

    pub fn from_standard_input() -> io::Result<Self> {
        let name = "standard input".into();
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(Self::from_stream(name, file.into()));
        }
        let start_offset = file.stream_position()?;
        Ok(Self {
            name,
            size_bytes: Some(metadata.len().saturating_sub(start_offset)),
            handle: InputHandle::Seekable(file, start_offset),
            prefetched_bytes: Vec::new(),
        })
    }

    pub fn from_stream(name: String, descriptor: OwnedFd) -> Self {
        Self {
            name,
            size_bytes: None,
            handle: InputHandle::Stream(descriptor.into()),
            prefetched_bytes: Vec::new(),
        }
    }

    pub fn has_table_extension(&self) -> bool {
        let name = self.name.to_lowercase();
        let name = [".gz", ".zst", ".xz", ".bz2"].into_iter().fold(name.as_str(), str::trim_end_matches);
        Path::new(name).extension().is_some_and(|extension| extension == "csv" || extension == "tsv")
    }

    /// Whether another process writes the data, so that its failure would look like the end of the input.
    pub fn is_pipe(&self) -> io::Result<bool> {
        let metadata = match &self.handle {
            InputHandle::Path(path) => path.metadata()?,
            InputHandle::Stream(file) | InputHandle::Seekable(file, _) => file.metadata()?,
        };
        Ok(metadata.file_type().is_fifo() || metadata.file_type().is_socket())
    }

    /// Makes the next read of a stream start with `prefetched_bytes` and continue in the open `file`.
    pub fn unread(&mut self, prefetched_bytes: Vec<u8>, file: File) {
        if self.size_bytes.is_none() {
            self.prefetched_bytes = prefetched_bytes;
            self.handle = InputHandle::Stream(file);
        }
    }

    pub fn open(&self) -> io::Result<File> {
        match &self.handle {
            InputHandle::Path(path) => File::open(path),
            InputHandle::Stream(file) => file.try_clone(),
            InputHandle::Seekable(file, start_offset) => {
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(*start_offset))?;
                Ok(file)
            }
        }
    }

    /// Fails if `file` ended before its original size, as happens when another process starts to rewrite it.
    pub fn check_not_truncated(&self, mut file: File) -> anyhow::Result<()> {
        let Some(size_bytes) = self.size_bytes else { return Ok(()) };
        let start_offset =
            if let InputHandle::Seekable(_, start_offset) = self.handle { start_offset } else { 0 };
        ensure!(
            size_bytes == 0 || file.stream_position()? >= start_offset + size_bytes,
            "it became shorter while it was being read"
        );
        Ok(())
    }

    /// Copies a stream's raw bytes to an unlinked file, which cannot outlive the process.
    pub fn spool_to_temporary_file(&mut self, progress: &ProgressBar) -> io::Result<()> {
        let mut file = tempfile::tempfile()?;
        let stream = io::Cursor::new(std::mem::take(&mut self.prefetched_bytes)).chain(self.open()?);
        let mut stream = io::BufReader::with_capacity(READ_BUFFER_BYTES, progress.wrap_read(stream));
        self.size_bytes = Some(io::copy(&mut stream, &mut file)?);
        self.handle = InputHandle::Seekable(file, 0);
        Ok(())
    }
}
