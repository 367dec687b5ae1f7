//! Exported filters by path, with the `fs` feature. A file is replaced atomically, so a concurrent reader or a crash
//! finds either the old file or the new one.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use super::file::FileError;
use crate::filter::Filter;

/// The permissions of a new file, before the umask applies.
const DEFAULT_MODE: u32 = 0o666;

impl Filter {
    /// Reads the file at `path` with [`read_from`](Self::read_from).
    ///
    /// # Errors
    /// If the file cannot be opened, or as for `read_from`.
    pub fn read_file(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::read_from(BufReader::new(File::open(path)?))
    }

    /// Creates or atomically replaces the file at `path` with the output of [`write_to`](Self::write_to).
    ///
    /// # Errors
    /// If `path` exists and is not a regular file, or writing fails.
    pub fn write_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let replacement = ReplacementFile::create(path.as_ref())?;
        self.write_to(BufWriter::new(replacement.as_file()))?;
        replacement.commit()
    }
}

/// A temporary file that replaces its destination when it is committed, and is deleted otherwise.
pub struct ReplacementFile {
    temporary_file: NamedTempFile,
    destination: PathBuf,
    directory: PathBuf,
}

impl ReplacementFile {
    /// Creates an empty file in the directory of `path`, with the permissions of any file at `path`.
    ///
    /// # Errors
    /// If `path` exists and is not a regular file, or its directory is not writable.
    pub fn create(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path).ok();
        // A rename would replace a symbolic link or a device instead of writing through it.
        let destination = match &metadata {
            Some(metadata) if metadata.is_file() => path.canonicalize()?,
            Some(_) => return Err(io::Error::other("the path is not a regular file")),
            None => path::absolute(path)?,
        };
        let directory = destination
            .parent()
            .ok_or_else(|| io::Error::other("the path has no parent directory"))?
            .to_owned();
        // The file has its final permissions from the start, because its contents include the hash seed.
        let mode = metadata.map_or(DEFAULT_MODE, |metadata| metadata.mode());
        let temporary_file = tempfile::Builder::new()
            .prefix(".sepal-export-")
            .make_in(&directory, |path| File::options().write(true).create_new(true).mode(mode).open(path))?;
        Ok(Self { temporary_file, destination, directory })
    }

    /// The file to write to.
    #[must_use]
    pub fn as_file(&self) -> &File {
        self.temporary_file.as_file()
    }

    /// Syncs the file, and renames it to its destination.
    ///
    /// # Errors
    /// If a sync or the rename fails.
    pub fn commit(self) -> io::Result<()> {
        self.as_file().sync_all()?;
        self.temporary_file.persist(&self.destination)?;
        File::open(self.directory)?.sync_all()
    }
}
