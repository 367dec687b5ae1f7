//! Copies entire filters as the chunks of their dumps, for `export`, `import` and `migrate`.

mod dump;
mod error;
mod file_markers;
mod file_migration;
mod filter_batch;
mod local_copy;
mod migration;
mod rdb_file;
mod report;
mod scan;
mod selection;
mod source;
mod staged_filter;
mod sync_stream;

pub(super) use self::dump::{ChunkSink, DumpFingerprint, DumpOutcome, DumpReader};
pub(super) use self::error::TransferError;
pub(super) use self::file_migration::FileMigration;
pub(super) use self::local_copy::LocalCopy;
pub(super) use self::migration::Migration;
pub(super) use self::rdb_file::{RdbFile, VerifiedFile};
pub(super) use self::report::MigrationSummary;
pub(super) use self::selection::KeySelection;
pub(super) use self::source::SourceInfo;
pub(super) use self::staged_filter::{
    MAX_LOADSYNC_BYTES, StagedFilter, build_loadsync_request, generate_temporary_key,
};
pub(super) use self::sync_stream::{StreamReply, build_memory_request, compute_image_limit};
