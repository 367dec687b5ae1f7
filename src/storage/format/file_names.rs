//! The names of the files in a data directory.

use super::header::FileKind;

pub(in crate::storage) const SNAPSHOT_FILE: &str = "snapshot";
pub(in crate::storage) const MANIFEST_FILE: &str = "manifest";
const SEGMENT_PREFIX: &str = "log-";
const TEMP_SUFFIX: &str = ".tmp";

pub(in crate::storage) fn format_segment_name(segment: u64) -> String {
    format!("{SEGMENT_PREFIX}{segment:010}")
}

/// Accepts only the exact output of [`format_segment_name`].
pub(in crate::storage) fn parse_segment_number(name: &str) -> Option<u64> {
    let segment = name.strip_prefix(SEGMENT_PREFIX)?.parse().ok()?;
    (name == format_segment_name(segment)).then_some(segment)
}

pub(in crate::storage) fn format_temp_name(name: &str) -> String {
    format!("{name}{TEMP_SUFFIX}")
}

/// Whether `name` is the snapshot, the manifest or a log segment. Recovery ignores all other files.
pub(in crate::storage) fn is_data_file(name: &str) -> bool {
    name == SNAPSHOT_FILE || name == MANIFEST_FILE || parse_segment_number(name).is_some()
}

pub(in crate::storage) fn is_temp_file(name: &str) -> bool {
    name.strip_suffix(TEMP_SUFFIX).is_some_and(is_data_file)
}

/// `name` must be that of a [data file](is_data_file).
pub(in crate::storage) fn get_file_kind(name: &str) -> FileKind {
    match name {
        SNAPSHOT_FILE => FileKind::Snapshot,
        MANIFEST_FILE => FileKind::Manifest,
        _ => FileKind::Segment,
    }
}
