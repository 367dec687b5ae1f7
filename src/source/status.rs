//! The statistics of a source, for `BF.STATS`, the metrics and the status page. They contain no password.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SourceState {
    /// This node is not the primary of the key, so it does not connect to PostgreSQL.
    #[default]
    Standby,
    Loading,
    /// The only state in which `BF.GUARD` answers 0.
    Ready,
    /// The filter is loaded, but the latest barrier has exceeded its timeout.
    Behind,
    /// The latest attempt has failed, and the next one has not loaded the table yet.
    Failed,
}

impl SourceState {
    pub const ALL: [Self; 5] = [Self::Standby, Self::Loading, Self::Ready, Self::Behind, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Standby => "standby",
            Self::Loading => "loading",
            Self::Ready => "ready",
            Self::Behind => "behind",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SourceStatus {
    pub key: String,
    pub table: String,
    pub column: String,
    pub state: SourceState,
    /// The duration of the latest barrier, or the age of the pending one if that is more. `None` without a filter.
    pub lag: Option<Duration>,
    /// The size of the log that PostgreSQL retains for the source's slots.
    pub retained_wal_bytes: u64,
    /// The number of completed barriers, each of which is one statement.
    pub barrier_count: u64,
    /// The number of those that exceeded the timeout.
    pub late_barrier_count: u64,
    pub total_barrier_time: Duration,
    pub max_barrier_time: Duration,
    /// The number of completed loads, including rebuilds.
    pub load_count: u64,
    pub failure_count: u64,
    /// The error of the latest failure, with its remedy, until a load completes.
    pub last_error: Option<String>,
    pub item_count: u64,
    pub memory_bytes: u64,
}

impl SourceStatus {
    /// Zero before the first barrier.
    pub fn compute_mean_barrier_time(&self) -> Duration {
        self.total_barrier_time.div_f64(self.barrier_count.max(1) as f64)
    }
}
