//! Detects a `dir` that belongs to Redis. A server that started there would be empty, and would report every item of
//! Redis's filters as absent.

use std::fs;
use std::path::Path;

use super::error::{IoOperation, StorageError};
use super::format::file_names::is_data_file;

const REDIS_SNAPSHOT_FILE: &str = "dump.rdb";

/// Fails if the directory at `path` holds a Redis snapshot and no Sepal data. It writes nothing.
pub(crate) fn reject_redis_directory(path: &Path) -> Result<(), StorageError> {
    let rdb_path = path.join(REDIS_SNAPSHOT_FILE);
    if !rdb_path.exists() {
        return Ok(());
    }
    let to_list_error = |cause| IoOperation::List.into_error(path, cause);
    for entry in fs::read_dir(path).map_err(to_list_error)? {
        if is_data_file(&entry.map_err(to_list_error)?.file_name().to_string_lossy()) {
            return Ok(());
        }
    }
    Err(StorageError::RedisDirectory { rdb_path })
}
