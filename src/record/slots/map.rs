//! The assignment of slots to shards. etcd stores it as JSON, and each shard stores a copy with its filters.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::set::{SLOT_COUNT, SlotSet};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlotMap {
    /// Sorted and without gaps. A shard may own any number of ranges.
    #[serde(rename = "slots")]
    pub ranges: Vec<SlotRange>,
    /// 0 for the map that `sepal cluster init` writes. Every change adds 1, and so does a cancelled move.
    #[serde(rename = "slots_version", default, skip_serializing_if = "is_zero")]
    pub version: u64,
    /// The `add-shard` or `remove-shard` command that has not finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_change: Option<ShardChange>,
    /// Their indexes are never used again, so a node that returns with old data cannot join a newer shard by mistake.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub removed_shards: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlotRange {
    pub first: u16,
    pub last: u16,
    pub shard: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ShardChange {
    Add(u16),
    Remove(u16),
}

/// The transfer of some slots from one shard to another. A cluster runs one at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlotMove {
    /// The version of the slot map that ends the move, whether it transfers the slots or cancels the move.
    pub version: u64,
    pub source: u16,
    pub target: u16,
    pub slots: SlotSet,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(version: &u64) -> bool {
    *version == 0
}

impl ShardChange {
    pub fn get_shard(self) -> u16 {
        let (Self::Add(shard) | Self::Remove(shard)) = self;
        shard
    }
}

/// The arguments of `sepal cluster` that request the change.
impl fmt::Display for ShardChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(_) => f.write_str("add-shard"),
            Self::Remove(shard) => write!(f, "remove-shard {shard}"),
        }
    }
}

impl SlotMap {
    /// Creates version 0, which divides the slots evenly among `shard_count` shards.
    pub fn new(shard_count: u16) -> Self {
        let get_first_slot =
            |shard: u16| (u32::from(shard) * u32::from(SLOT_COUNT) / u32::from(shard_count)) as u16;
        let ranges = (0..shard_count).map(|shard| SlotRange {
            first: get_first_slot(shard),
            last: get_first_slot(shard + 1) - 1,
            shard,
        });
        Self { ranges: ranges.collect(), version: 0, shard_change: None, removed_shards: BTreeSet::new() }
    }

    /// Whether the ranges are in order and cover every slot once, and no removed shard has any.
    pub fn is_valid(&self) -> bool {
        let end_slot = self.ranges.iter().try_fold(0, |next_slot, range| {
            let is_valid = range.first == next_slot
                && (next_slot..SLOT_COUNT).contains(&range.last)
                && !self.removed_shards.contains(&range.shard);
            is_valid.then(|| range.last + 1)
        });
        end_slot == Some(SLOT_COUNT)
    }

    /// One more than the highest index that any shard has had.
    pub fn count_shard_indexes(&self) -> usize {
        let owners = self.ranges.iter().map(|range| range.shard);
        let others = self.shard_change.map(ShardChange::get_shard).max(self.removed_shards.last().copied());
        owners.chain(others).max().map_or(0, |shard| usize::from(shard) + 1)
    }

    #[inline]
    pub fn find_shard(&self, slot: u16) -> Option<u16> {
        self.ranges.get(self.ranges.partition_point(|range| range.last < slot)).map(|range| range.shard)
    }

    pub fn get_slots(&self, shard: u16) -> SlotSet {
        let ranges = self.ranges.iter().filter(|range| range.shard == shard);
        ranges.flat_map(|range| range.first..=range.last).collect()
    }

    /// Returns the next version, in which every slot keeps its shard.
    pub fn to_next_version(&self) -> Self {
        Self { version: self.version + 1, ..self.clone() }
    }

    /// Returns the next version, in which the slots of `slot_move` belong to its target.
    pub fn apply_move(&self, slot_move: &SlotMove) -> Self {
        let mut ranges = Vec::<SlotRange>::new();
        for old_range in &self.ranges {
            for slot in old_range.first..=old_range.last {
                let shard = if slot_move.slots.contains(slot) { slot_move.target } else { old_range.shard };
                match ranges.last_mut() {
                    Some(range) if range.shard == shard => range.last = slot,
                    _ => ranges.push(SlotRange { first: slot, last: slot, shard }),
                }
            }
        }
        Self { ranges, ..self.to_next_version() }
    }

    /// Whether `slot_move` starts from this map, and has slots that all belong to its source.
    pub fn allows_move(&self, slot_move: &SlotMove) -> bool {
        let SlotMove { version, source, target, ref slots } = *slot_move;
        version.checked_sub(1) == Some(self.version)
            && source != target
            && usize::from(target) < self.count_shard_indexes()
            && !self.removed_shards.contains(&target)
            && !slots.is_empty()
            && slots.is_subset(&self.get_slots(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_ranges(map: &SlotMap) -> Vec<(u16, u16, u16)> {
        map.ranges.iter().map(|range| (range.first, range.last, range.shard)).collect()
    }

    #[test]
    fn a_move_splits_and_merges_ranges() {
        let map = SlotMap::new(2);
        let slot_move =
            SlotMove { version: 1, source: 0, target: 1, slots: (5..7).chain(8000..8192).collect() };
        assert!(map.allows_move(&slot_move));
        let next_map = map.apply_move(&slot_move);
        assert_eq!(list_ranges(&next_map), [(0, 4, 0), (5, 6, 1), (7, 7999, 0), (8000, 16_383, 1)]);
        assert!(next_map.is_valid() && !next_map.allows_move(&slot_move));
        let reverse_move = SlotMove { version: 2, source: 1, target: 0, ..slot_move };
        assert_eq!(next_map.apply_move(&reverse_move), SlotMap { version: 2, ..map });
    }

    #[test]
    fn a_move_needs_slots_of_its_source_and_an_existing_target() {
        let map = SlotMap { removed_shards: [2].into(), ..SlotMap::new(2) };
        assert_eq!(map.count_shard_indexes(), 3);
        for (target, slots) in [(1, 8191..8193), (1, 0..0), (0, 0..1), (2, 0..1), (3, 0..1)] {
            assert!(!map.allows_move(&SlotMove { version: 1, source: 0, target, slots: slots.collect() }));
        }
    }
}
