//! A bounded history of the server's counters, from which the status page draws its charts.
//!
//! It only reads counters that exist anyway, and it is sampled only on a server that has an HTTP port.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::state::ServerState;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
pub(super) const HISTORY_DURATION: Duration = Duration::from_mins(5);

/// The names of commands, after `bf.` or `cf.`.
const LOOKUP_COMMANDS: [&str; 4] = ["exists", "mexists", "guard", "count"];
const ADD_COMMANDS: [&str; 5] = ["add", "addnx", "madd", "insert", "insertnx"];

/// The totals since the server started.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    pub command_count: u64,
    pub lookup_count: u64,
    pub add_count: u64,
    pub error_count: u64,
    pub network_bytes: u64,
    pub change_bytes: u64,
}

impl Counters {
    fn read(server: &ServerState) -> Self {
        let totals = server.collect_command_totals();
        let count_calls = |names: &[&str]| {
            let is_named = |name: &str| name.split_once('.').is_some_and(|(_, name)| names.contains(&name));
            totals.iter().filter(|command| is_named(command.name)).map(|command| command.call_count).sum()
        };
        Self {
            command_count: server.sum_counter(|stats| &stats.processed_commands),
            lookup_count: count_calls(&LOOKUP_COMMANDS),
            add_count: count_calls(&ADD_COMMANDS),
            error_count: totals.iter().map(|command| command.failed_count + command.rejected_count).sum(),
            network_bytes: server.sum_counter(|stats| &stats.bytes_in)
                + server.sum_counter(|stats| &stats.bytes_out),
            change_bytes: server.keyspace.journal.end_position(),
        }
    }
}

/// The average rate between two samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RatePoint {
    /// The time from the end of the interval to the latest sample.
    pub age: Duration,
    pub per_second: f64,
}

/// The samples of the last [`HISTORY_DURATION`], the oldest first.
#[derive(Default)]
pub(super) struct RateHistory(Mutex<VecDeque<(Instant, Counters)>>);

impl RateHistory {
    pub async fn sample_periodically(&self, server: &ServerState) -> ! {
        // Loading moves the journal's position, which would appear as a burst of changes.
        server.storage.wait().await;
        loop {
            self.add_sample(Instant::now(), Counters::read(server));
            sleep(SAMPLE_INTERVAL).await;
        }
    }

    fn add_sample(&self, now: Instant, counters: Counters) {
        let mut samples = self.0.lock();
        while samples.pop_front_if(|(time, _)| now - *time > HISTORY_DURATION).is_some() {}
        samples.push_back((now, counters));
    }

    /// Returns the rate of `counter` in each interval, the oldest first.
    pub fn compute_rates(&self, counter: fn(&Counters) -> u64) -> Vec<RatePoint> {
        let samples = self.0.lock();
        let Some(&(latest_time, _)) = samples.back() else { return Vec::new() };
        let intervals = samples.iter().zip(samples.iter().skip(1));
        let rates = intervals.map(|((start_time, start), (end_time, end))| RatePoint {
            age: latest_time - *end_time,
            per_second: counter(end).saturating_sub(counter(start)) as f64
                / (*end_time - *start_time).as_secs_f64(),
        });
        rates.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_use_the_actual_intervals_and_old_samples_are_dropped() {
        let (history, start_time) = (RateHistory::default(), Instant::now());
        for (seconds, command_count) in [(0, 0), (100, 50), (102, 70), (302, 170)] {
            let counters = Counters { command_count, ..Counters::default() };
            history.add_sample(start_time + Duration::from_secs(seconds), counters);
        }
        let expected_rates = [(200, 10.0), (0, 0.5)]
            .map(|(age, per_second)| RatePoint { age: Duration::from_secs(age), per_second });
        assert_eq!(history.compute_rates(|counters| counters.command_count), expected_rates);
    }
}
