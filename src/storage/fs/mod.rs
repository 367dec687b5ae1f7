//! File system access. Storage uses only the traits in [`disk`], so that tests can simulate crashes and I/O errors.

pub(super) mod directory;
pub(super) mod disk;
pub(super) mod handle;
