//! Elects a shard's primary after its record in etcd was lost or rolled back. This is a state machine without I/O.
//!
//! The in-sync set of such a record proves nothing, so it is discarded. A primary that still holds its lease writes
//! its own record back. Otherwise each node clears its role, which freezes its copy, and adds a [`CopyReport`].
//! The longest copy becomes primary once no absent node can have a longer one, which holds in two cases:
//!
//! - The primary of the highest epoch is present with all its successors. Any later epoch would have started with
//!   one of these nodes as its primary, and none of them has entered a later epoch.
//! - Every member is present. If any copy is not intact, or a member was abandoned, adds may be missing.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use sepal_filter::internal::now_ms;

use crate::cluster::metadata::{CopyReport, NodeRecord, Recovery, ShardRecord};
use crate::config::Address;

impl ShardRecord {
    /// Stops the recovery from waiting for `addresses`, and for the unknown members if `includes_unknown`.
    pub fn abandon_copies(&self, addresses: &[&Address], includes_unknown: bool) -> Self {
        let mut next_record = self.clone();
        let Some(recovery) = &mut next_record.recovery else { return next_record };
        recovery.is_forced = true;
        for &address in addresses {
            next_record.members.remove(address);
            recovery.copies.remove(address);
            recovery.abandoned.insert(address.clone());
        }
        if includes_unknown {
            recovery.min_copy_count = 0;
        }
        if next_record.members.is_empty() && recovery.min_copy_count == 0 {
            // Spares join a shard that has no members, and their election marks the possible loss.
            next_record.recovery = None;
            next_record.epoch = generate_unused_epoch(next_record.epoch);
        }
        next_record
    }

    /// Returns the record that `node` should write, if any: one with its `report`, or one with `node` as primary.
    pub fn propose_recovery_step(
        &self,
        node: &NodeRecord,
        report: CopyReport,
        may_become_primary: bool,
    ) -> Option<Self> {
        let mut next_record = self.clone();
        let recovery = next_record.recovery.as_mut()?;
        if report.epoch >= self.epoch && !report.members.is_empty() {
            next_record.members.extend(report.members.difference(&recovery.abandoned).cloned());
            recovery.min_copy_count = 0;
        }
        next_record.members.insert(node.address.clone());
        next_record.epoch = next_record.epoch.max(report.epoch);
        recovery.copies.insert(node.address.clone(), report);
        if may_become_primary && let Some(elected_record) = next_record.elect_primary(node) {
            return Some(elected_record);
        }
        (next_record != *self).then_some(next_record)
    }

    /// Returns the record that ends the recovery, if `node` has the longest copy and no other copy is awaited.
    fn elect_primary(&self, node: &NodeRecord) -> Option<Self> {
        let recovery = self.recovery.as_ref()?;
        // An abandoned primary was followed by a later epoch, whose primary was none of its successors.
        let last_primary = recovery.find_last_primary().filter(|copy| copy.epoch >= self.epoch);
        let are_all_present = self.get_missing_copies() == (Vec::new(), 0);
        if last_primary.is_none() && !are_all_present {
            return None;
        }
        let candidates = recovery.copies.iter().filter(|(_, copy)| copy.is_intact || last_primary.is_none());
        let (winner, _) = candidates.max_by_key(|&(address, copy)| {
            (copy.epoch, copy.offset, copy.is_intact, copy.successors.is_some(), Reverse(address))
        })?;
        if *winner != node.address {
            return None;
        }
        let are_all_intact =
            are_all_present && !recovery.is_forced && recovery.copies.values().all(|copy| copy.is_intact);
        let epoch = if are_all_intact { self.epoch + 1 } else { generate_unused_epoch(self.epoch) };
        let mut members = match last_primary {
            Some(copy) => copy.members.difference(&recovery.abandoned).cloned().collect(),
            None => self.members.clone(),
        };
        members.insert(winner.clone());
        Some(Self {
            epoch,
            primary: Some(node.clone()),
            members,
            in_sync: BTreeSet::from([winner.clone()]),
            possible_loss_epoch: if are_all_intact || last_primary.is_some() {
                self.possible_loss_epoch
            } else {
                epoch
            },
            recovery: None,
            ..self.clone()
        })
    }
}

impl Recovery {
    /// Returns the copy of the highest epoch's primary, if it and all its successors' copies are present and intact.
    fn find_last_primary(&self) -> Option<&CopyReport> {
        let highest_epoch = self.copies.values().map(|copy| copy.epoch).max()?;
        let is_intact = |address| self.copies.get(address).is_some_and(|copy| copy.is_intact);
        self.copies.values().find(|copy| {
            copy.is_intact
                && copy.epoch == highest_epoch
                && copy.successors.as_ref().is_some_and(|successors| successors.iter().all(is_intact))
        })
    }
}

/// Returns an epoch above any that an absent node can have entered, since two histories must never share an epoch.
/// The Unix time in seconds qualifies, because a shard changes its primary less than once a second.
fn generate_unused_epoch(highest_known_epoch: u64) -> u64 {
    (highest_known_epoch + 1).max(now_ms() / 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_node(port: u16) -> NodeRecord {
        NodeRecord {
            address: format!("host:{port}").parse().unwrap(),
            cluster_port: 0,
            cluster_tls: false,
            instance_id: 0,
        }
    }

    fn to_addresses(ports: &[u16]) -> BTreeSet<Address> {
        ports.iter().map(|&port| create_node(port).address).collect()
    }

    /// Returns a record that was restored from a backup in which all three members were in sync.
    fn create_restored_record() -> ShardRecord {
        let members = to_addresses(&[1, 2, 3]);
        let backup = ShardRecord {
            epoch: 5,
            primary: Some(create_node(1)),
            in_sync: members.clone(),
            members,
            ..Default::default()
        };
        backup.begin_recovery()
    }

    fn create_replica_copy(epoch: u64, offset: u64) -> CopyReport {
        CopyReport { epoch, offset, is_intact: true, successors: None, members: to_addresses(&[1, 2, 3]) }
    }

    fn create_primary_copy(epoch: u64, offset: u64, successors: &[u16]) -> CopyReport {
        CopyReport { successors: Some(to_addresses(successors)), ..create_replica_copy(epoch, offset) }
    }

    /// Runs two rounds of proposals. Returns the new primary's port and whether a loss is marked.
    fn run_election(mut record: ShardRecord, copies: &[(u16, CopyReport)]) -> Option<(u16, bool)> {
        for (port, copy) in copies.iter().chain(copies) {
            record = record.propose_recovery_step(&create_node(*port), copy.clone(), true).unwrap_or(record);
        }
        let primary = record.primary?;
        assert!(copies.iter().all(|(_, copy)| copy.epoch < record.epoch));
        Some((primary.address.port, record.possible_loss_epoch == record.epoch))
    }

    #[test]
    fn replicas_wait_for_the_last_primary() {
        let mut copies = vec![(2, create_replica_copy(5, 10)), (3, create_replica_copy(5, 20))];
        assert_eq!(run_election(create_restored_record(), &copies), None);
        copies.push((1, create_primary_copy(5, 30, &[1])));
        assert_eq!(run_election(create_restored_record(), &copies), Some((1, false)));
    }

    #[test]
    fn a_primary_waits_only_for_the_nodes_that_could_have_succeeded_it() {
        assert_eq!(
            run_election(create_restored_record(), &[(1, create_primary_copy(5, 30, &[1]))]),
            Some((1, false))
        );
        let primary = (1, create_primary_copy(5, 30, &[1, 2]));
        assert_eq!(
            run_election(create_restored_record(), &[primary.clone(), (3, create_replica_copy(5, 9))]),
            None
        );
        assert_eq!(
            run_election(create_restored_record(), &[primary.clone(), (2, create_replica_copy(6, 40))]),
            None
        );
        assert_eq!(
            run_election(create_restored_record(), &[primary.clone(), (2, CopyReport::default())]),
            None
        );
        assert_eq!(
            run_election(create_restored_record(), &[primary, (2, create_replica_copy(5, 31))]),
            Some((2, false))
        );
    }

    #[test]
    fn a_primary_that_was_abandoned_before_the_backup_is_not_elected() {
        let mut copies = vec![(4, create_primary_copy(4, 30, &[4]))];
        assert_eq!(run_election(create_restored_record(), &copies), None);
        copies.push((1, create_primary_copy(5, 20, &[1])));
        assert_eq!(run_election(create_restored_record(), &copies), Some((1, false)));
    }

    #[test]
    fn a_member_that_joined_after_the_backup_is_waited_for() {
        let later_copy = CopyReport { members: to_addresses(&[2, 3, 4]), ..create_replica_copy(6, 20) };
        let mut copies = vec![
            (1, create_primary_copy(5, 10, &[1, 2, 3])),
            (2, later_copy),
            (3, create_replica_copy(5, 10)),
        ];
        assert_eq!(run_election(create_restored_record(), &copies), None);
        copies.push((4, create_primary_copy(7, 30, &[4])));
        assert_eq!(run_election(create_restored_record(), &copies), Some((4, false)));
    }

    #[test]
    fn a_lost_or_abandoned_copy_marks_a_possible_loss() {
        let mut copies = vec![(2, create_replica_copy(5, 10)), (3, create_replica_copy(5, 20))];
        let forced = create_restored_record().abandon_copies(&[&create_node(1).address], false);
        assert_eq!(run_election(forced, &copies), Some((3, true)));
        copies.push((1, CopyReport::default()));
        assert_eq!(run_election(create_restored_record(), &copies), Some((3, true)));
    }

    #[test]
    fn with_unknown_members_the_number_of_copies_decides() {
        let record = ShardRecord::new_in_recovery(5, to_addresses(&[2]), 2);
        let create_copy = |offset| CopyReport { members: BTreeSet::new(), ..create_replica_copy(5, offset) };
        assert_eq!(run_election(record.clone(), &[(2, create_copy(10))]), None);
        assert_eq!(
            run_election(record.clone(), &[(2, create_copy(10)), (1, create_copy(20))]),
            Some((1, false))
        );
        assert_eq!(run_election(record.abandon_copies(&[], true), &[(2, create_copy(10))]), Some((2, true)));
    }
}
