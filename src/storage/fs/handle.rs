//! An open file whose errors name its path and the failed operation.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::disk::{File, FileIdentity};
use crate::storage::error::{IoOperation, StorageError};

/// The methods have the semantics of those of [`File`].
#[derive(Clone)]
pub(in crate::storage) struct FileHandle {
    file: Arc<dyn File>,
    path: Arc<Path>,
}

impl FileHandle {
    pub fn new(file: Arc<dyn File>, path: &Path) -> Self {
        Self { file, path: path.into() }
    }

    /// A handle to the same file, for use after it has been renamed to `path`.
    pub fn with_path(&self, path: &Path) -> Self {
        Self::new(Arc::clone(&self.file), path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn identity(&self) -> Result<FileIdentity, StorageError> {
        self.file.identity().map_err(self.wrap_error(IoOperation::Read))
    }

    pub fn size(&self) -> Result<u64, StorageError> {
        self.file.size().map_err(self.wrap_error(IoOperation::Read))
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.file.read_at(offset, buffer).map_err(self.wrap_error(IoOperation::Read))
    }

    pub fn write_at(&self, offset: u64, header: &[u8], payload: &[u8]) -> Result<(), StorageError> {
        self.file.write_at(offset, header, payload).map_err(self.wrap_error(IoOperation::Write))
    }

    pub fn truncate(&self, size: u64) -> Result<(), StorageError> {
        self.file.truncate(size).map_err(self.wrap_error(IoOperation::Truncate))
    }

    pub fn sync(&self) -> Result<(), StorageError> {
        self.file.sync().map_err(self.wrap_error(IoOperation::Sync))
    }

    fn wrap_error(&self, operation: IoOperation) -> impl FnOnce(io::Error) -> StorageError {
        move |cause| operation.into_error(self.path(), cause)
    }
}
