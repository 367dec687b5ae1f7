//! Opens, creates and removes the files of a data directory. Every file is created as a [`TempFile`], so a crash never
//! leaves a partly written file under a data file's name.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::error::{IoOperation, StorageError};
use super::format::file_names::{
    format_segment_name, format_temp_name, get_file_kind, is_temp_file, parse_segment_number,
};
use super::format::header::{FILE_HEADER_BYTES, FORMAT_VERSION, FileHeader};
use super::format::reader::FrameReader;
use super::format::writer::FrameWriter;
use super::fs::disk::{Disk, OpenMode};
use super::fs::handle::FileHandle;

pub(super) struct DataFiles {
    pub disk: Arc<dyn Disk>,
    /// A random number in every file header, which reveals files from another directory. It is 0 until recovery has
    /// read it or a new one has been generated.
    pub directory_id: u64,
}

impl DataFiles {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, directory_id: 0 }
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    /// Includes the names that are not data files.
    pub fn list_names(&self) -> Result<Vec<String>, StorageError> {
        self.disk.list().map_err(self.wrap_error(IoOperation::List, ""))
    }

    pub fn open_file(&self, name: &str, mode: OpenMode) -> Result<FileHandle, StorageError> {
        let file = self.disk.open(name, mode).map_err(self.wrap_error(IoOperation::Open, name))?;
        Ok(FileHandle::new(file, &self.get_path(name)))
    }

    pub fn open_reader(&self, name: &str) -> Result<FrameReader, StorageError> {
        FrameReader::new(self.open_file(name, OpenMode::ReadOnly)?)
    }

    /// Starts a new version of the data file `name`, and writes its header. See [`FileHeader::segment`] for `segment`.
    pub fn create_temp_file<'a>(&'a self, name: &'a str, segment: u64) -> Result<TempFile<'a>, StorageError> {
        let temp_name = format_temp_name(name);
        let file = self.disk.create(&temp_name).map_err(self.wrap_error(IoOperation::Create, &temp_name))?;
        let file = FileHandle::new(file, &self.get_path(&temp_name));
        let directory_id = self.directory_id;
        let temp_file = TempFile {
            files: self,
            final_name: name,
            writer: FrameWriter::new(file, FILE_HEADER_BYTES, directory_id),
        };
        let header = FileHeader { kind: get_file_kind(name), version: FORMAT_VERSION, directory_id, segment };
        temp_file.writer.file.write_at(0, &header.encode(), &[])?;
        Ok(temp_file)
    }

    /// Creates an empty log segment, durably.
    pub fn create_segment(&self, segment: u64) -> Result<FrameWriter, StorageError> {
        self.create_temp_file(&format_segment_name(segment), segment)?.persist()
    }

    pub fn create_hard_link(&self, from: &str, to: &str) -> Result<(), StorageError> {
        self.disk.hard_link(from, to).map_err(self.wrap_error(IoOperation::Create, to))
    }

    pub fn sync_directory(&self) -> Result<(), StorageError> {
        self.disk.sync().map_err(self.wrap_error(IoOperation::Sync, ""))
    }

    /// Removes temporary files and the segments before `first_segment`. The snapshot that contains the changes of those
    /// segments must be durable.
    pub fn remove_obsolete_files(&self, first_segment: u64) -> Result<(), StorageError> {
        for name in self.list_names()? {
            if is_temp_file(&name)
                || parse_segment_number(&name).is_some_and(|segment| segment < first_segment)
            {
                self.disk.remove(&name).map_err(self.wrap_error(IoOperation::Remove, &name))?;
            }
        }
        Ok(())
    }

    /// An empty `name` stands for the directory.
    fn wrap_error(&self, operation: IoOperation, name: &str) -> impl FnOnce(io::Error) -> StorageError {
        move |cause| operation.into_error(self.get_path(name), cause)
    }
}

/// A file that gets its final name only once it is complete and synced. Dropping it before then removes it.
pub(super) struct TempFile<'a> {
    files: &'a DataFiles,
    final_name: &'a str,
    pub writer: FrameWriter,
}

impl TempFile<'_> {
    /// Syncs the file, renames it over any file with its final name, and syncs the directory. Returns a writer that
    /// appends to the renamed file.
    pub fn persist(self) -> Result<FrameWriter, StorageError> {
        let Self { files, final_name, ref writer } = self;
        writer.file.sync()?;
        files
            .disk
            .rename(&format_temp_name(final_name), final_name)
            .map_err(files.wrap_error(IoOperation::Replace, final_name))?;
        files.sync_directory()?;
        let renamed_file = writer.file.with_path(&files.get_path(final_name));
        Ok(FrameWriter::new(renamed_file, writer.offset(), files.directory_id))
    }
}

impl Drop for TempFile<'_> {
    fn drop(&mut self) {
        // After `persist` there is no such file. After any other error, `remove_obsolete_files` removes it later.
        let _ = self.files.disk.remove(&format_temp_name(self.final_name));
    }
}
