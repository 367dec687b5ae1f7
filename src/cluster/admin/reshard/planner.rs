//! Chooses the slots that move when a shard is added or removed. This performs no I/O.
//!
//! Only the changing shard gains or loses slots, so no key moves twice. The plan evens out memory first, and the number
//! of slots second, because future keys spread over all slots. It depends only on the current map and sizes, so
//! planning again after an interruption continues the same change.

use std::cmp::Reverse;

use crate::record::{ShardChange, SlotMap, SlotSet};

/// A larger transfer is split, which bounds the memory that is used twice and the work that a failure repeats.
const MAX_MOVE_BYTES: u64 = 4 << 30;
/// A transfer may miss its size by one part in this many. Exactness would fragment the ranges.
const TOLERANCE_DIVISOR: u64 = 50;

#[derive(Debug, PartialEq)]
pub(super) struct PlannedMove {
    pub source: u16,
    pub target: u16,
    pub slots: SlotSet,
    pub byte_count: u64,
}

struct ShardLoad {
    shard: u16,
    /// In ascending order.
    slots: Vec<u16>,
    byte_count: u64,
}

impl ShardLoad {
    fn count_slots(&self) -> u64 {
        self.slots.len() as u64
    }
}

/// `slot_bytes` is indexed by slot.
pub(super) fn plan_moves(map: &SlotMap, slot_bytes: &[u64], change: ShardChange) -> Vec<PlannedMove> {
    let measure_shard = |shard: u16| {
        let slots: Vec<_> = map.get_slots(shard).iter().collect();
        ShardLoad { shard, byte_count: sum_bytes(&slots, slot_bytes), slots }
    };
    let other_shards = (0..map.count_shard_indexes() as u16).filter(|&shard| shard != change.get_shard());
    let mut others: Vec<_> = other_shards.map(measure_shard).filter(|load| !load.slots.is_empty()).collect();
    others.sort_by_key(|load| Reverse(load.byte_count));
    match change {
        ShardChange::Add(shard) => plan_addition(&measure_shard(shard), &others, slot_bytes),
        ShardChange::Remove(shard) => plan_removal(measure_shard(shard), &others, slot_bytes),
    }
}

fn plan_addition(target: &ShardLoad, sources: &[ShardLoad], slot_bytes: &[u64]) -> Vec<PlannedMove> {
    // The target reaches this level by taking everything that the sources have above it.
    let find_level = |get_amount: fn(&ShardLoad) -> u64| {
        find_lowest_level(|level| {
            get_amount(target)
                + sources.iter().map(|load| get_amount(load).saturating_sub(level)).sum::<u64>()
                <= level
        })
    };
    let (byte_level, slot_level) = (find_level(|load| load.byte_count), find_level(ShardLoad::count_slots));
    let mut moves = Vec::new();
    let (mut ideal_bytes, mut target_bytes) = (target.byte_count, target.byte_count);
    for source in sources {
        let surplus_bytes = source.byte_count.saturating_sub(byte_level);
        ideal_bytes += surplus_bytes;
        // A source makes up for earlier ones whose filters were too large to move, unless it would fall below the target.
        let max_bytes = surplus_bytes.max(source.byte_count.saturating_sub(target_bytes) / 2);
        let byte_quota = ideal_bytes.saturating_sub(target_bytes).min(max_bytes);
        // The first slot stays, because a shard without slots would look like one that is being added.
        let slots = select_slots(
            &source.slots[1..],
            slot_bytes,
            source.count_slots().saturating_sub(slot_level),
            byte_quota,
        );
        target_bytes += sum_bytes(&slots, slot_bytes);
        append_moves(source.shard, target.shard, &slots, slot_bytes, &mut moves);
    }
    moves
}

/// `targets` must be in descending order of size, so that the smallest takes whatever is left.
fn plan_removal(mut source: ShardLoad, targets: &[ShardLoad], slot_bytes: &[u64]) -> Vec<PlannedMove> {
    // The source's contents fill every target up to this level.
    let find_level = |get_amount: fn(&ShardLoad) -> u64| {
        find_lowest_level(|level| {
            targets.iter().map(|load| level.saturating_sub(get_amount(load))).sum::<u64>()
                >= get_amount(&source)
        })
    };
    let (byte_level, slot_level) = (find_level(|load| load.byte_count), find_level(ShardLoad::count_slots));
    let mut moves = Vec::new();
    let (mut ideal_bytes, mut moved_bytes) = (0, 0);
    for (index, target) in targets.iter().enumerate() {
        ideal_bytes += byte_level.saturating_sub(target.byte_count);
        let slots = if index + 1 == targets.len() {
            source.slots.clone()
        } else {
            let slot_quota = slot_level.saturating_sub(target.count_slots());
            select_slots(&source.slots, slot_bytes, slot_quota, ideal_bytes.saturating_sub(moved_bytes))
        };
        source.slots.retain(|slot| slots.binary_search(slot).is_err());
        moved_bytes += sum_bytes(&slots, slot_bytes);
        append_moves(source.shard, target.shard, &slots, slot_bytes, &mut moves);
    }
    moves
}

/// Returns the lowest level for which `is_sufficient` holds. It must then hold for all higher levels too.
fn find_lowest_level(is_sufficient: impl Fn(u64) -> bool) -> u64 {
    // 4 PiB, so that the sum over all shards cannot overflow.
    let (mut low, mut high) = (0, 1 << 52);
    while low < high {
        let middle = u64::midpoint(low, high);
        (low, high) = if is_sufficient(middle) { (low, middle) } else { (middle + 1, high) };
    }
    low
}

/// Takes the last `slot_quota` of `slots`, and then corrects their size with the slots nearest to that boundary.
/// Returns them in ascending order.
fn select_slots(slots: &[u16], slot_bytes: &[u64], slot_quota: u64, byte_quota: u64) -> Vec<u16> {
    let (kept_slots, taken_slots) = slots.split_at(slots.len().saturating_sub(slot_quota as usize));
    let tolerance = byte_quota / TOLERANCE_DIVISOR;
    let mut byte_count = sum_bytes(taken_slots, slot_bytes);
    let mut selected_slots = taken_slots.to_vec();
    selected_slots.retain(|&slot| {
        let (size, excess) = (slot_bytes[usize::from(slot)], byte_count.saturating_sub(byte_quota));
        let is_returned = excess > tolerance && (1..=2 * excess).contains(&size);
        byte_count -= if is_returned { size } else { 0 };
        !is_returned
    });
    for &slot in kept_slots.iter().rev() {
        let (size, shortfall) = (slot_bytes[usize::from(slot)], byte_quota.saturating_sub(byte_count));
        if shortfall > tolerance && (1..2 * shortfall).contains(&size) {
            selected_slots.push(slot);
            byte_count += size;
        }
    }
    selected_slots.sort_unstable();
    selected_slots
}

fn append_moves(source: u16, target: u16, slots: &[u16], slot_bytes: &[u64], moves: &mut Vec<PlannedMove>) {
    let first_index = moves.len();
    for &slot in slots {
        let size = slot_bytes[usize::from(slot)];
        match moves[first_index..].last_mut() {
            Some(last) if size == 0 || last.byte_count == 0 || last.byte_count + size <= MAX_MOVE_BYTES => {
                last.slots.insert(slot);
                last.byte_count += size;
            }
            _ => moves.push(PlannedMove {
                source,
                target,
                slots: [slot].into_iter().collect(),
                byte_count: size,
            }),
        }
    }
}

fn sum_bytes(slots: &[u16], slot_bytes: &[u64]) -> u64 {
    slots.iter().map(|&slot| slot_bytes[usize::from(slot)]).sum()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::record::{SLOT_COUNT, SlotMove};

    /// Returns the size of each slot, for `key_count` keys of `key_bytes` in random slots below `end_slot`.
    fn scatter_keys(seed: u64, key_count: usize, key_bytes: u64, end_slot: u16) -> Vec<u64> {
        let mut rng = Rng::with_seed(seed);
        let mut slot_bytes = vec![0; SLOT_COUNT.into()];
        (0..key_count).for_each(|_| slot_bytes[usize::from(rng.u16(..end_slot))] += key_bytes);
        slot_bytes
    }

    /// Applies the first `max_move_count` moves of the plan, each of which must be valid.
    fn apply_plan(map: &SlotMap, slot_bytes: &[u64], change: ShardChange, max_move_count: usize) -> SlotMap {
        let map = SlotMap { shard_change: Some(change), ..map.clone() };
        plan_moves(&map, slot_bytes, change).into_iter().take(max_move_count).fold(map, |map, planned| {
            let PlannedMove { source, target, slots, .. } = planned;
            let slot_move = SlotMove { version: map.version + 1, source, target, slots };
            assert!(map.allows_move(&slot_move), "{slot_move:?}");
            map.apply_move(&slot_move)
        })
    }

    fn list_shard_bytes(map: &SlotMap, slot_bytes: &[u64]) -> Vec<u64> {
        let shards = 0..map.count_shard_indexes() as u16;
        shards.map(|shard| sum_bytes(&map.get_slots(shard).iter().collect::<Vec<_>>(), slot_bytes)).collect()
    }

    #[track_caller]
    fn assert_balanced(mut amounts: Vec<u64>, max_ratio: f64) {
        amounts.sort_unstable();
        assert!(amounts[amounts.len() - 1] as f64 <= amounts[0] as f64 * max_ratio, "{amounts:?}");
    }

    #[test]
    fn an_empty_cluster_is_balanced_by_slot_count() {
        let slot_bytes = vec![0; SLOT_COUNT.into()];
        let map = apply_plan(&SlotMap::new(3), &slot_bytes, ShardChange::Add(3), usize::MAX);
        assert_balanced((0..4).map(|shard| map.get_slots(shard).len() as u64).collect(), 1.001);
        assert_eq!(map.ranges.len(), 6);
        let map = apply_plan(&map, &slot_bytes, ShardChange::Remove(1), usize::MAX);
        assert_balanced([0, 2, 3].map(|shard| map.get_slots(shard).len() as u64).into(), 1.001);
        assert!(map.get_slots(1).is_empty());
    }

    #[test]
    fn growing_and_shrinking_balances_memory_with_few_ranges() {
        for (seed, key_count) in [(1, 1024), (2, 5000), (3, 300_000)] {
            let slot_bytes = scatter_keys(seed, key_count, 1000, SLOT_COUNT);
            let mut map = SlotMap::new(1);
            for shard in 1..6 {
                map = apply_plan(&map, &slot_bytes, ShardChange::Add(shard), usize::MAX);
                assert_balanced(list_shard_bytes(&map, &slot_bytes), 1.08);
            }
            for shard in (1..6).rev() {
                assert!(map.ranges.len() < 400, "{} ranges for {key_count} keys", map.ranges.len());
                map = apply_plan(&map, &slot_bytes, ShardChange::Remove(shard), usize::MAX);
                map.shard_change = None;
                assert_eq!(map.count_shard_indexes(), usize::from(shard));
                assert_balanced(list_shard_bytes(&map, &slot_bytes), 1.08);
            }
        }
    }

    #[test]
    fn only_the_shard_with_too_much_memory_gives_keys() {
        let slot_bytes = scatter_keys(4, 1000, 1000, SLOT_COUNT / 2);
        let map = apply_plan(&SlotMap::new(2), &slot_bytes, ShardChange::Add(2), usize::MAX);
        let [first, second, added] = list_shard_bytes(&map, &slot_bytes).try_into().unwrap();
        assert_eq!(second, 0);
        assert_balanced(vec![first, added], 1.05);
    }

    #[test]
    fn large_filters_move_only_where_that_improves_the_balance() {
        let mut slot_bytes = vec![0; SLOT_COUNT.into()];
        slot_bytes[16_000] = 1 << 30;
        let map = apply_plan(&SlotMap::new(1), &slot_bytes, ShardChange::Add(1), usize::MAX);
        assert_eq!(list_shard_bytes(&map, &slot_bytes), [1 << 30, 0]);

        // Each of eight shards has four filters, and so less than half a filter too much.
        let slot_bytes: Vec<_> = (0..SLOT_COUNT).map(|slot| u64::from(slot % 512 == 7) << 20).collect();
        let map = apply_plan(&SlotMap::new(8), &slot_bytes, ShardChange::Add(8), usize::MAX);
        assert_balanced(list_shard_bytes(&map, &slot_bytes), 4.0 / 3.0 + 0.01);
    }

    #[test]
    fn planning_again_continues_an_interrupted_change() {
        let slot_bytes = scatter_keys(5, 20_000, 1000, SLOT_COUNT);
        let interrupted_map = apply_plan(&SlotMap::new(4), &slot_bytes, ShardChange::Add(4), 2);
        let map = apply_plan(&interrupted_map, &slot_bytes, ShardChange::Add(4), usize::MAX);
        assert_balanced(list_shard_bytes(&map, &slot_bytes), 1.05);
    }

    #[test]
    fn a_large_transfer_is_split() {
        let slot_bytes = vec![2 << 20; SLOT_COUNT.into()];
        let moves = plan_moves(&SlotMap::new(2), &slot_bytes, ShardChange::Remove(1));
        assert_eq!(moves.iter().map(|planned| planned.byte_count).collect::<Vec<_>>(), [MAX_MOVE_BYTES; 4]);
    }
}
