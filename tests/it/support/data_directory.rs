//! Inspecting, corrupting and verifying the files of a data directory.

use std::fs;
use std::path::{Path, PathBuf};

use super::files::list_files;
use super::process::{create_sepal_command, run_expecting_code};

/// The byte that pads the last log segment of a running server.
pub const LOG_PADDING_BYTE: u8 = 0xA5;

/// Returns the last file in `dir`, by name, whose name starts with `prefix`.
pub fn find_last_file(dir: &Path, prefix: &str) -> PathBuf {
    list_files(dir)
        .into_iter()
        .rfind(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix))
        .unwrap()
}

pub fn edit_file(path: &Path, modify: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    modify(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn flip_middle_bit(path: &Path) {
    edit_file(path, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    });
}

/// Runs `sepal verify`, asserts its exit code, and returns its report.
#[track_caller]
pub fn run_verify(dir: &Path, flags: &[&str], expected_code: i32) -> String {
    run_expecting_code(create_sepal_command().arg("verify").arg(dir).args(flags), expected_code)
}
