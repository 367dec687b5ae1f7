//! The format that all data files share: a file header, followed by checksummed frames.

pub(super) mod file_names;
pub(super) mod header;
pub(super) mod reader;
pub(super) mod writer;
