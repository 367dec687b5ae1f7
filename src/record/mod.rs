//! The [`Change`] record, which describes one effect on the keyspace, and its binary encoding.
//!
//! The log, snapshots and replication all carry sequences of changes. `docs/storage-format.md` specifies the bytes.

mod buffer;
mod change;
mod codec;
mod filter_state;
mod key;
mod loss;
mod replication_state;
mod slots;
#[cfg(test)]
mod tests;

pub(crate) use buffer::ChangeBuffer;
pub(crate) use change::{Change, StreamPart};
pub(crate) use codec::{ChangeReader, REPLICATION_STATE_CHANGE_BYTES, encode_create};
pub(crate) use filter_state::FilterState;
pub(crate) use key::{DATABASE_COUNT, DatabaseSwap, KeyRef, OwnedKey, TABLE_COUNT, truncate_for_display};
pub(crate) use loss::{LossCause, LossEvent};
pub(crate) use replication_state::{ReplicationState, ShardId};
pub(crate) use slots::{SLOT_COUNT, ShardChange, SlotMap, SlotMove, SlotOwnership, SlotRange, SlotSet};
