//! Events after which filters may lack acknowledged adds.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LossEvent {
    pub cause: LossCause,
    /// Unix time in milliseconds.
    pub detected_at: u64,
}

/// The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LossCause {
    /// The machine restarted while acknowledged writes could be unsynced.
    MachineCrash = 1,
    /// The server ran without a log and stopped without a final snapshot.
    NoLog = 2,
    RestoredBackup = 3,
    Repair = 4,
    /// Every in-sync node of a shard lost its data, or may have lost part of it.
    LostReplicas = 5,
    /// A filter with the possible-loss mark was copied from another server.
    ImportedFilter = 6,
}

impl LossCause {
    pub(super) const ALL: [Self; 6] = [
        Self::MachineCrash,
        Self::NoLog,
        Self::RestoredBackup,
        Self::Repair,
        Self::LostReplicas,
        Self::ImportedFilter,
    ];
}

impl fmt::Display for LossCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MachineCrash => "machine-crash",
            Self::NoLog => "no-log",
            Self::RestoredBackup => "restored-backup",
            Self::Repair => "repair",
            Self::LostReplicas => "lost-replicas",
            Self::ImportedFilter => "imported-filter",
        })
    }
}
