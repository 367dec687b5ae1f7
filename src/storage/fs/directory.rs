//! The implementation of [`Disk`] and [`File`] on the real file system.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use xxhash_rust::xxh3::xxh3_64;

use super::disk::{Disk, File, FileIdentity, OpenMode};
use crate::storage::error::{IoOperation, StorageError};

const LOCK_FILE: &str = "lock";
const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

/// A data directory, which is locked against other processes until this value is dropped.
pub(crate) struct Directory {
    path: PathBuf,
    /// The lock on this handle holds even if the lock file is deleted, but on NFS it excludes only processes of the
    /// same host.
    handle: fs::File,
    /// NFS forwards the lock on a regular file to its server. This is `None` only if no server has used the directory.
    _lock_file: Option<fs::File>,
    boot_id: u64,
    identity: FileIdentity,
}

impl Directory {
    /// Like [`open`](Self::open), but first creates the directory and its lock file if they are missing.
    pub fn create(path: &Path) -> Result<Self, StorageError> {
        create_with_lock_file(path).map_err(|cause| IoOperation::Create.into_error(path, cause))?;
        Self::open(path)
    }

    /// Opens an existing directory for writing.
    pub fn open(path: &Path) -> Result<Self, StorageError> {
        Self::open_and_lock(path, OpenMode::ReadWrite)
    }

    /// Needs no write access, so that a backup on read-only storage can be verified.
    pub fn open_read_only(path: &Path) -> Result<Self, StorageError> {
        Self::open_and_lock(path, OpenMode::ReadOnly)
    }

    fn open_and_lock(path: &Path, mode: OpenMode) -> Result<Self, StorageError> {
        let to_open_error = |cause| IoOperation::Open.into_error(path, cause);
        let to_lock_error = |error| match error {
            TryLockError::WouldBlock => StorageError::Locked(path.into()),
            TryLockError::Error(cause) => IoOperation::Lock.into_error(path, cause),
        };
        let handle = fs::File::open(path).map_err(to_open_error)?;
        handle.try_lock().map_err(to_lock_error)?;
        // NFS grants an exclusive lock only on a file that is open for writing.
        let lock_file = match open_file(&path.join(LOCK_FILE), mode) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            result => Some(result.map_err(to_open_error)?),
        };
        if let Some(file) = &lock_file {
            let lock_result = match mode {
                OpenMode::ReadWrite => file.try_lock(),
                OpenMode::ReadOnly => file.try_lock_shared(),
            };
            lock_result.map_err(to_lock_error)?;
        }
        Ok(Self {
            _lock_file: lock_file,
            boot_id: fs::read(BOOT_ID_PATH).map_or(0, |boot_id| xxh3_64(&boot_id)),
            identity: handle.identity().map_err(to_open_error)?,
            path: path.into(),
            handle,
        })
    }
}

/// Also syncs the parent of each directory that it creates, so that the new entries survive a power loss.
fn create_with_lock_file(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing_count = path.ancestors().take_while(|directory| !directory.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    OpenOptions::new().append(true).create(true).mode(0o600).open(path.join(LOCK_FILE))?;
    for parent in path.ancestors().skip(1).take(missing_count) {
        fs::File::open(parent)?.sync_all()?;
    }
    Ok(())
}

fn open_file(path: &Path, mode: OpenMode) -> io::Result<fs::File> {
    OpenOptions::new().read(true).write(mode == OpenMode::ReadWrite).open(path)
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn boot_id(&self) -> u64 {
        self.boot_id
    }

    fn identity(&self) -> FileIdentity {
        self.identity
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(true).mode(0o600);
        Ok(Arc::new(options.open(self.path.join(name))?))
    }

    fn open(&self, name: &str, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(open_file(&self.path.join(name), mode)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn hard_link(&self, from: &str, to: &str) -> io::Result<()> {
        fs::hard_link(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl File for fs::File {
    fn identity(&self) -> io::Result<FileIdentity> {
        let metadata = self.metadata()?;
        let birth_time = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(FileIdentity {
            inode: metadata.ino(),
            birth_time: birth_time.map_or(0, |time| time.as_nanos() as u64),
        })
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, header: &[u8], payload: &[u8]) -> io::Result<()> {
        let slices = [IoSlice::new(header), IoSlice::new(payload)];
        let written_bytes = rustix::io::retry_on_intr(|| rustix::io::pwritev(self, &slices, offset))?;
        // After a short write, the following calls either write the rest or return the error that stopped it.
        let written_header_bytes = written_bytes.min(header.len());
        let written_payload_bytes = written_bytes.saturating_sub(header.len());
        self.write_all_at(&header[written_header_bytes..], offset + written_header_bytes as u64)?;
        self.write_all_at(
            &payload[written_payload_bytes..],
            offset + (header.len() + written_payload_bytes) as u64,
        )
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
