//! The limits that several parts of the engine enforce.

use std::time::Duration;

/// The total run time of all scripts in one transaction, or of a single script. A script holds the locks of its
/// keys, so other clients may wait this long.
pub(crate) const MAX_SCRIPT_TIME: Duration = Duration::from_secs(5);
/// The memory of one Luau state.
pub(super) const MAX_MEMORY_BYTES: usize = 256 << 20;
pub(super) const MAX_SOURCE_BYTES: usize = 1 << 20;
