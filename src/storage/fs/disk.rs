//! The operations and guarantees that storage requires of a file system.

use std::io;
use std::path::Path;
use std::sync::Arc;

/// One directory. A power loss may undo any change to its entries until [`sync`](Disk::sync) succeeds.
pub(crate) trait Disk: Send + Sync {
    fn path(&self) -> &Path;
    /// Changes when the machine restarts. It is 0 on a system that has no boot id.
    fn boot_id(&self) -> u64;
    fn identity(&self) -> FileIdentity;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Creates an empty file, or truncates the existing file called `name`.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open(&self, name: &str, mode: OpenMode) -> io::Result<Arc<dyn File>>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn hard_link(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A power loss may drop or tear any write until [`sync`](File::sync) succeeds. After a failed sync, the writes that it
/// covered may be lost even if a later sync succeeds.
pub(crate) trait File: Send + Sync {
    fn identity(&self) -> io::Result<FileIdentity>;
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes `header` followed by `payload`. After an error, a prefix of those bytes may have been written.
    fn write_at(&self, offset: u64, header: &[u8], payload: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenMode {
    ReadOnly,
    ReadWrite,
}

/// Distinguishes a file or a directory from a copy of it. It omits the device number, which changes between mounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileIdentity {
    pub inode: u64,
    /// Unix time in nanoseconds.
    pub birth_time: u64,
}

impl FileIdentity {
    /// A field that is 0 on either side is unknown, and is not compared.
    pub fn differs_from(self, other: Self) -> bool {
        let is_different = |left: u64, right: u64| left != right && left != 0 && right != 0;
        is_different(self.inode, other.inode) || is_different(self.birth_time, other.birth_time)
    }
}
