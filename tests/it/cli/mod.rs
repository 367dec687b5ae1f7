//! The subcommands of the `sepal` binary.

mod backup;
mod backup_errors;
mod build;
mod certificates;
mod completions;
mod connections;
mod export_consistency;
mod export_fixtures;
mod export_import;
mod format_detection;
mod input_files;
mod input_formats;
mod migrate;
mod migrate_consistency;
mod migrate_follow;
mod migrate_follow_redis;
mod migrate_live;
mod migrate_rdb;
mod migrate_rdb_errors;
mod plan;
mod rebuild;
mod streaming;
