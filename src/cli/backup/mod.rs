//! Backs up a server or a cluster to a directory, and restores it, for `sepal backup` and `sepal restore`.
//!
//! A backup has one file per shard, which holds the stream of a subscription to that shard's keys. No record in such
//! a stream refers to two keys, so a restore can send each key to whichever node owns it now. A restore makes these
//! passes over the files, and changes nothing before the third:
//!
//! 1. `index` verifies every checksum, and notes the keys that were written while the backup ran.
//! 2. `plan` checks the keys against the target's databases, existing keys and free memory.
//! 3. `loader` loads each filter under a temporary key, and renames it once it is complete.
//! 4. `markers` writes the marker keys, since an application may take one as proof that its filter is there.

mod download;
mod index;
mod keys;
mod loader;
mod manifest;
mod markers;
mod pipeline;
mod plan;
mod records;
mod topology;

pub(super) use self::download::create_backup;
pub(super) use self::keys::VerifiedBackup;
pub(super) use self::loader::{RestoreSummary, restore_backup};
pub(super) use self::plan::check_restore;
pub(super) use self::topology::Topology;
