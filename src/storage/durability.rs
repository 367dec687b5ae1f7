//! The durability modes that `appendonly` and `appendfsync` select.

/// What must happen to a write before it is acknowledged. A greater mode promises more. The discriminants are stored
/// in the manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Durability {
    /// `appendonly no`: nothing. There is no log, and only snapshots store data.
    SnapshotsOnly = 1,
    /// `appendfsync no`: the write is in the page cache, and the operating system decides when to sync it.
    Written = 2,
    /// `appendfsync everysec`: the write is in the page cache, and the log is synced every second.
    EverySecond = 3,
    /// `appendfsync always`: the write is synced.
    Synced = 4,
}

impl Durability {
    pub fn has_log(self) -> bool {
        self != Self::SnapshotsOnly
    }
}
