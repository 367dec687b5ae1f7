//! The settings of the process: its threads, memory, storage and logs.

use super::setting::Mutability::{Restart, Runtime};
use super::setting::Setting;
use crate::config::error::ValueError;
use crate::config::settings::{LogFormat, LogLevel};
use crate::config::size::parse_size;
use crate::config::values::{BOOLEANS, Keywords, format_keyword, parse_in_range, parse_keyword};
use crate::storage::Durability;

const MAX_THREADS: usize = 1024;
const MAX_SLOWLOG_ENTRIES: usize = 100_000;
const FSYNC_POLICIES: &Keywords<Durability> =
    &[("always", Durability::Synced), ("everysec", Durability::EverySecond), ("no", Durability::Written)];
const LOG_LEVELS: &Keywords<LogLevel> = &[
    ("debug", LogLevel::Debug),
    ("verbose", LogLevel::Verbose),
    ("notice", LogLevel::Notice),
    ("warning", LogLevel::Warning),
    ("nothing", LogLevel::Nothing),
];
const LOG_FORMATS: &Keywords<LogFormat> = &[("text", LogFormat::Text), ("json", LogFormat::Json)];

pub(super) const SETTINGS: &[Setting] = &[
    Setting {
        name: "threads",
        help: "Number of threads that serve clients; 0 means one per core",
        mutability: Restart,
        get: |config| config.threads.to_string(),
        set: |config, text| parse_in_range(text, 0..=MAX_THREADS).map(|threads| config.threads = threads),
    },
    Setting {
        name: "maxmemory",
        help: "Maximum memory of the server, such as 4gb; 0 means 75% of the machine's or the container's",
        mutability: Runtime,
        get: |config| config.maxmemory.to_string(),
        set: |config, text| parse_size(text).map(|bytes| config.maxmemory = bytes).ok_or(ValueError::Size),
    },
    Setting {
        name: "dir",
        help: "Directory for the snapshot and the log",
        mutability: Restart,
        get: |config| config.dir.display().to_string(),
        set: |config, text| {
            if text.is_empty() {
                return Err(ValueError::Path);
            }
            config.dir = text.into();
            Ok(())
        },
    },
    Setting {
        name: "appendonly",
        help: "Log every write before acknowledging it: yes or no",
        mutability: Restart,
        get: |config| format_keyword(&config.appendonly, BOOLEANS),
        set: |config, text| parse_keyword(text, BOOLEANS).map(|is_enabled| config.appendonly = is_enabled),
    },
    Setting {
        name: "appendfsync",
        help: "When to sync the log: always, everysec or no",
        mutability: Runtime,
        get: |config| format_keyword(&config.appendfsync, FSYNC_POLICIES),
        set: |config, text| {
            parse_keyword(text, FSYNC_POLICIES).map(|durability| config.appendfsync = durability)
        },
    },
    Setting {
        name: "snapshot-interval",
        help: "Seconds between snapshots, if anything changed; 0 disables periodic snapshots",
        mutability: Runtime,
        get: |config| config.snapshot_interval.to_string(),
        set: |config, text| {
            parse_in_range(text, 0..=u32::MAX.into()).map(|seconds| config.snapshot_interval = seconds)
        },
    },
    Setting {
        name: "loglevel",
        help: "Least severe messages to log: debug, verbose, notice, warning or nothing",
        mutability: Runtime,
        get: |config| format_keyword(&config.loglevel, LOG_LEVELS),
        set: |config, text| parse_keyword(text, LOG_LEVELS).map(|level| config.loglevel = level),
    },
    Setting {
        name: "log-format",
        help: "Format of the messages on standard error: text or json",
        mutability: Runtime,
        get: |config| format_keyword(&config.log_format, LOG_FORMATS),
        set: |config, text| parse_keyword(text, LOG_FORMATS).map(|format| config.log_format = format),
    },
    Setting {
        name: "slowlog-log-slower-than",
        help: "Minimum duration in microseconds of a command in the slow log; -1 disables the slow log",
        mutability: Runtime,
        get: |config| config.slowlog_log_slower_than.to_string(),
        set: |config, text| {
            parse_in_range(text, -1..=i64::MAX).map(|micros| config.slowlog_log_slower_than = micros)
        },
    },
    Setting {
        name: "slowlog-max-len",
        help: "Maximum number of entries in the slow log",
        mutability: Runtime,
        get: |config| config.slowlog_max_len.to_string(),
        set: |config, text| {
            parse_in_range(text, 0..=MAX_SLOWLOG_ENTRIES).map(|count| config.slowlog_max_len = count)
        },
    },
];
