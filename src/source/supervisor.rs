//! Loads the filter of a source, loads it again after an error, and rebuilds it when it is over capacity or has many
//! deleted rows.
//!
//! A rebuild opens a second session beside the first. An ordinary snapshot would not do, because the stream can deliver
//! a commit before other sessions see it, and the replacement would then get that row from neither.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::error::SourceError;
use super::load::Loader;
use super::registry::Source;
use super::session::SourceSession;
use super::status::SourceState;
use super::table_filter::TableFilter;
use crate::keyspace::Keyspace;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(200);
/// The delay stops doubling at this value, or at the pause that the latest scan requires if that is longer.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// Rebuilds, and loads that keep failing, pause for this multiple of the latest scan's duration.
const SCAN_PAUSE_FACTOR: u32 = 20;
const MIN_REBUILD_INTERVAL: Duration = Duration::from_mins(1);
const REBUILD_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Follows the table until the future is dropped. The caller must then [deactivate](Source::deactivate) the source.
pub(crate) async fn follow_table(source: &Source, keyspace: &Arc<Keyspace>) -> ! {
    let now = Instant::now();
    let mut supervisor = Supervisor {
        source,
        keyspace,
        scan_time: Duration::ZERO,
        attempt_ended_at: now,
        next_rebuild_at: now,
    };
    let mut retry_count = 0;
    source.deactivate(SourceState::Loading);
    loop {
        let error = match supervisor.open_session().await {
            Ok(session) => {
                let (loaded_at, scan_time) = (Instant::now(), supervisor.scan_time);
                let error = supervisor.serve_sessions(session).await;
                // A failure that recurs soon after each load must not restart the backoff.
                if loaded_at.elapsed() >= compute_max_retry_delay(scan_time) {
                    retry_count = 0;
                }
                error
            }
            Err(error) => error,
        };
        let is_reload = matches!(
            error,
            SourceError::CatalogChanged
                | SourceError::UnpublishedColumn { .. }
                | SourceError::LoadBlocksSession
        );
        source.deactivate(if is_reload { SourceState::Loading } else { SourceState::Failed });
        source.record_failure(&error);
        sleep_until(supervisor.attempt_ended_at + compute_retry_delay(supervisor.scan_time, retry_count))
            .await;
        retry_count = retry_count.saturating_add(1);
    }
}

/// Returns the time from the end of one attempt to load the table until the start of the next.
fn compute_retry_delay(scan_time: Duration, retry_count: u32) -> Duration {
    let first_delay = MIN_RETRY_DELAY.max(scan_time * 2);
    first_delay.saturating_mul(2u32.saturating_pow(retry_count)).min(compute_max_retry_delay(scan_time))
}

fn compute_max_retry_delay(scan_time: Duration) -> Duration {
    MAX_RETRY_DELAY.max(scan_time * SCAN_PAUSE_FACTOR)
}

struct Supervisor<'a> {
    source: &'a Source,
    keyspace: &'a Arc<Keyspace>,
    /// How long the latest attempt spent reading the table.
    scan_time: Duration,
    attempt_ended_at: Instant,
    next_rebuild_at: Instant,
}

impl Supervisor<'_> {
    async fn open_session(&mut self) -> Result<SourceSession, SourceError> {
        let settings = &self.source.settings;
        let mut loader = Loader { keyspace: self.keyspace, settings, scan_started_at: None };
        let result = SourceSession::open(self.source, &mut loader).await;
        self.scan_time = loader.scan_started_at.map_or(Duration::ZERO, |start| start.elapsed());
        self.attempt_ended_at = Instant::now();
        result
    }

    /// Serves lookups from `session` and from its replacements, until one of them fails.
    async fn serve_sessions(&mut self, mut session: SourceSession) -> SourceError {
        let source = self.source;
        loop {
            let filter = Arc::clone(&session.filter);
            source.activate(Arc::clone(&filter));
            let (key, items) = (&source.settings.key, filter.count_items());
            tracing::info!(source = key, items, "loaded the table in {:.3?}", self.scan_time);
            session = tokio::select! {
                error = session.run_until_error(source) => return error,
                replacement = self.rebuild_when_needed(&filter) => replacement,
            };
        }
    }

    async fn rebuild_when_needed(&mut self, filter: &TableFilter) -> SourceSession {
        loop {
            sleep_until(self.next_rebuild_at.max(self.attempt_ended_at + self.scan_time * SCAN_PAUSE_FACTOR))
                .await;
            while !filter.needs_rebuild() {
                sleep(REBUILD_CHECK_INTERVAL).await;
            }
            self.next_rebuild_at = Instant::now() + MIN_REBUILD_INTERVAL;
            match self.open_session().await {
                Ok(replacement) => return replacement,
                Err(error) => self.source.record_failure(&error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retry_delay_doubles_up_to_a_limit_that_grows_with_the_scan_time() {
        let compute_delays = |scan_seconds| {
            [0, 1, 2, u32::MAX]
                .map(|count| compute_retry_delay(Duration::from_secs(scan_seconds), count).as_millis())
        };
        assert_eq!(compute_delays(0), [200, 400, 800, 5000]);
        assert_eq!(compute_delays(10), [20_000, 40_000, 80_000, 200_000]);
    }
}
