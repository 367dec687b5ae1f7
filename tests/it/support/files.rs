//! Temporary files and directories, and paths to fixtures.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

pub fn create_temp_dir() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// Resolves `name` relative to the `tests` directory.
pub fn get_test_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

/// Returns the paths of the entries of `dir`, sorted.
pub fn list_files(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Copies the files of `source` into `target`. Existing files are overwritten and keep their inodes.
pub fn copy_files(source: &Path, target: &Path) {
    for path in list_files(source) {
        fs::copy(&path, target.join(path.file_name().unwrap())).unwrap();
    }
}

pub fn create_temp_file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

/// Returns the total size of the files in `dir`. A file that is removed concurrently counts as empty.
pub fn measure_disk_usage(dir: &Path) -> u64 {
    list_files(dir).iter().map(|path| path.metadata().map_or(0, |file| file.len())).sum()
}
