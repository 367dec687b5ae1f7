//! Hash slots, the map that assigns them to shards, and one shard's record of the slots that it owns.

mod map;
mod ownership;
mod set;

pub(crate) use map::{ShardChange, SlotMap, SlotMove, SlotRange};
pub(crate) use ownership::SlotOwnership;
pub(crate) use set::{SLOT_COUNT, SlotSet};
