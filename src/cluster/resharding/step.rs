//! Decides what a primary does next, from its shard's slot ownership and the records in etcd. This performs no I/O.

use crate::record::{SlotMap, SlotMove, SlotOwnership};

#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    /// Log etcd's map as the shard's own.
    AdoptMap,
    /// Write the shard's map to etcd, once it is committed. The shard has ended a move, or etcd was rolled back.
    PublishMap(&'a SlotMap),
    DeleteStaleKeys,
    Export(&'a SlotMove),
    /// Write the shard's import back to etcd, which has lost it. Only the source can end a move.
    RestoreMove(&'a SlotMove),
}

pub(super) fn choose_step<'a>(
    ownership: Option<&'a SlotOwnership>,
    published_map: &SlotMap,
    published_move: Option<&'a SlotMove>,
) -> Option<Step<'a>> {
    // A cluster whose map has never changed needs no ownership records.
    let Some(ownership) = ownership else { return (published_map.version > 0).then_some(Step::AdoptMap) };
    if ownership.map.version > published_map.version {
        return Some(Step::PublishMap(&ownership.map));
    }
    // If two maps have the same version, the shard's was never published, and so no other shard has relied on it.
    if ownership.map != *published_map {
        return Some(Step::AdoptMap);
    }
    if ownership.has_stale_keys {
        return Some(Step::DeleteStaleKeys);
    }
    match published_move {
        Some(slot_move) => (slot_move.source == ownership.shard).then_some(Step::Export(slot_move)),
        None => ownership.import.as_ref().map(Step::RestoreMove),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: u16 = 0;
    const TARGET: u16 = 1;

    struct Scenario {
        old_map: SlotMap,
        slot_move: SlotMove,
        moved_map: SlotMap,
    }

    impl Scenario {
        fn new() -> Self {
            let old_map = SlotMap::new(3).to_next_version();
            let slot_move = SlotMove { version: 2, source: SOURCE, target: TARGET, slots: (0..9).collect() };
            Self { moved_map: old_map.apply_move(&slot_move), old_map, slot_move }
        }

        fn create_ownership(&self, shard: u16) -> SlotOwnership {
            SlotOwnership { shard, map: self.old_map.clone(), import: None, has_stale_keys: false }
        }
    }

    #[test]
    fn a_shard_logs_no_ownership_until_the_map_changes() {
        assert_eq!(choose_step(None, &SlotMap::new(3), None), None);
        assert_eq!(choose_step(None, &Scenario::new().old_map, None), Some(Step::AdoptMap));
    }

    #[test]
    fn only_the_source_starts_a_move() {
        let scenario @ Scenario { old_map, slot_move, .. } = &Scenario::new();
        for (shard, expected) in [(SOURCE, Some(Step::Export(slot_move))), (TARGET, None), (2, None)] {
            assert_eq!(
                choose_step(Some(&scenario.create_ownership(shard)), old_map, Some(slot_move)),
                expected
            );
        }
    }

    #[test]
    fn a_source_keeps_its_keys_until_its_release_is_published() {
        let scenario @ Scenario { old_map, slot_move, moved_map } = &Scenario::new();
        let released =
            SlotOwnership::adopt_map(Some(&scenario.create_ownership(SOURCE)), SOURCE, moved_map.clone());
        // The second case is an etcd that was restored from before the move.
        for published_move in [Some(slot_move), None] {
            assert_eq!(
                choose_step(Some(&released), old_map, published_move),
                Some(Step::PublishMap(moved_map))
            );
        }
        assert_eq!(choose_step(Some(&released), moved_map, None), Some(Step::DeleteStaleKeys));
        assert_eq!(choose_step(Some(&released), &old_map.to_next_version(), None), Some(Step::AdoptMap));
    }

    #[test]
    fn a_target_keeps_its_import_until_the_next_version() {
        let scenario @ Scenario { old_map, slot_move, moved_map } = &Scenario::new();
        let importing = scenario.create_ownership(TARGET).begin_import(slot_move).unwrap();
        assert_eq!(choose_step(Some(&importing), old_map, Some(slot_move)), None);
        assert_eq!(choose_step(Some(&importing), old_map, None), Some(Step::RestoreMove(slot_move)));
        let cancelled_map = old_map.to_next_version();
        for (map, next_step) in [(moved_map, None), (&cancelled_map, Some(Step::DeleteStaleKeys))] {
            assert_eq!(choose_step(Some(&importing), map, None), Some(Step::AdoptMap));
            let adopted = SlotOwnership::adopt_map(Some(&importing), TARGET, map.clone());
            assert_eq!(choose_step(Some(&adopted), map, None), next_step);
        }
    }

    #[test]
    fn an_older_copy_adopts_the_map_before_it_joins_a_later_move() {
        let scenario @ Scenario { slot_move, moved_map, .. } = &Scenario::new();
        let later_move = SlotMove { version: 3, slots: (9..20).collect(), ..slot_move.clone() };
        for shard in [SOURCE, TARGET] {
            let older_copy = scenario.create_ownership(shard);
            assert_eq!(choose_step(Some(&older_copy), moved_map, Some(&later_move)), Some(Step::AdoptMap));
        }
    }
}
