//! The effects that commands have on the keyspace.
//!
//! A change records an outcome and not a request: sizes are explicit, times are absolute, and edits name their
//! layers. Applying one therefore depends on neither the clock nor the sizing code.

use std::num::NonZeroU64;

use sepal_filter::internal::{FilterHeader, LayerHeader};

use super::filter_state::FilterState;
use super::key::{DatabaseSwap, KeyRef};
use super::loss::LossEvent;
use super::replication_state::ReplicationState;
use super::slots::SlotOwnership;
use crate::filter::{Operation, Options};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change<'a> {
    /// Creates a filter whose cells are all zero, replacing any value at `key`.
    Create {
        key: KeyRef<'a>,
        expires_at: Option<NonZeroU64>,
        state: FilterState,
        header: FilterHeader,
    },
    /// Stores a string, replacing any value at `key`.
    SetMarker {
        key: KeyRef<'a>,
        expires_at: Option<NonZeroU64>,
        value: &'a [u8],
    },
    /// Appends an empty layer.
    AddLayer {
        key: KeyRef<'a>,
        layer_header: LayerHeader,
    },
    DropLayer {
        key: KeyRef<'a>,
        layer_index: u16,
    },
    /// Replaces the options that determine how a filter grows. Its kind and its hash function stay the same.
    SetOptions {
        key: KeyRef<'a>,
        options: Options,
    },
    /// Repeats the effect of adds or removals on the filter's cells.
    Edit {
        key: KeyRef<'a>,
        edits: &'a [u8],
    },
    /// Overwrites a slice of a layer.
    WriteCells {
        key: KeyRef<'a>,
        layer_index: u16,
        offset: u64,
        bytes: &'a [u8],
    },
    SetState {
        key: KeyRef<'a>,
        state: FilterState,
    },
    SetExpiry {
        key: KeyRef<'a>,
        expires_at: Option<NonZeroU64>,
    },
    Delete {
        key: KeyRef<'a>,
    },
    /// Replaces any value at `to`.
    Rename {
        from: KeyRef<'a>,
        to: KeyRef<'a>,
    },
    /// Replaces any value at `to`.
    Copy {
        from: KeyRef<'a>,
        to: KeyRef<'a>,
    },
    /// Replaces any value at `to` with the result of a set operation.
    Combine {
        operation: Operation,
        to: KeyRef<'a>,
        sources: Vec<KeyRef<'a>>,
        header: FilterHeader,
    },
    /// Empties one database, or all of them if `db` is `None`. Hidden keys stay.
    Flush {
        db: Option<u8>,
    },
    /// Also ends the rebuilds in both databases. Their hidden tables are not exchanged.
    SwapDatabases(DatabaseSwap),
    SetDefaultSeed(u64),
    /// Unseals and marks every filter, and clears [`ReplicationState::is_intact`].
    MarkPossibleLoss(LossEvent),
    /// Sets the cause and the time that are reported for marked filters. It changes no filter.
    SetLossEvent(LossEvent),
    /// Also ends every rebuild. A cluster id of 0 removes the replication state.
    SetReplicationState(ReplicationState),
    /// Hides the keys of the slots that the shard does not own, and ends their rebuilds. `None` hides no key.
    SetSlotOwnership(Option<Box<SlotOwnership>>),
    /// Declares that mirrors may hold leases of up to `lease_ms`, or none if it is 0. It changes no filter.
    SetMirrorLease {
        lease_ms: u32,
    },
}

impl<'a> Change<'a> {
    /// Whether the change modifies the layers or options of an existing filter, and depends on no other key.
    pub fn modifies_filter(&self) -> bool {
        matches!(
            self,
            Self::AddLayer { .. }
                | Self::DropLayer { .. }
                | Self::SetOptions { .. }
                | Self::Edit { .. }
                | Self::WriteCells { .. }
        )
    }

    /// Whether the change gives existing cells another key or layer index.
    pub fn relocates_cells(&self) -> bool {
        matches!(
            self,
            Self::Rename { .. }
                | Self::Copy { .. }
                | Self::Combine { .. }
                | Self::DropLayer { .. }
                | Self::SwapDatabases(_)
        )
    }

    /// Whether the change may replace, delete or unseal keys of `db` without naming them.
    pub fn affects_database(&self, db: u8) -> bool {
        match *self {
            Self::Flush { db: flushed_db } => flushed_db.is_none_or(|flushed_db| flushed_db == db),
            Self::SwapDatabases(swap) => swap.contains(db),
            Self::MarkPossibleLoss(_) => true,
            _ => false,
        }
    }

    /// The key that must exist for the change to apply, or that the change creates. `None` for a global change.
    pub fn subject_key(&self) -> Option<KeyRef<'a>> {
        match *self {
            Self::Create { key, .. }
            | Self::SetMarker { key, .. }
            | Self::AddLayer { key, .. }
            | Self::DropLayer { key, .. }
            | Self::SetOptions { key, .. }
            | Self::Edit { key, .. }
            | Self::WriteCells { key, .. }
            | Self::SetState { key, .. }
            | Self::SetExpiry { key, .. }
            | Self::Delete { key }
            | Self::Rename { from: key, .. }
            | Self::Copy { from: key, .. }
            | Self::Combine { to: key, .. } => Some(key),
            Self::Flush { .. }
            | Self::SwapDatabases(_)
            | Self::SetDefaultSeed(_)
            | Self::MarkPossibleLoss(_)
            | Self::SetLossEvent(_)
            | Self::SetMirrorLease { .. }
            | Self::SetSlotOwnership(_)
            | Self::SetReplicationState(_) => None,
        }
    }
}

/// The origin of a sequence of changes, which decides how they are replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamPart {
    /// The log, or a primary's replication stream. Every change must apply.
    Log,
    /// A piece of a subscription's image: changes that recreate filters as the scan found them.
    Image,
    /// Changes that happened while the image was copied. Those to a filter whose image has not begun are skipped.
    Live,
}
