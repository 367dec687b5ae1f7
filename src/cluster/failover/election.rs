//! Elects a shard's primary after a node's election deadline has passed. This is a state machine without I/O.
//!
//! Each candidate adds the position of its copy to the shard's record. The candidate with the highest position then
//! writes a record in which it is the primary of the next epoch.

use std::cmp::Reverse;

use crate::cluster::metadata::{EpochOffset, NodeRecord, ShardRecord};
use crate::config::Address;
use crate::record::{ReplicationState, ShardId};

/// This node and its copy of the shard.
pub(super) struct Candidate<'a> {
    pub node: &'a NodeRecord,
    pub shard_id: ShardId,
    pub replication_state: Option<ReplicationState>,
    pub offset: u64,
    /// Whether the other candidates have had time to add their positions to the record.
    pub has_grace_period_elapsed: bool,
}

impl Candidate<'_> {
    /// Returns the record that should replace `record`, if any.
    pub fn propose_record(&self, record: &ShardRecord) -> Option<ShardRecord> {
        let address = &self.node.address;
        let state = self.replication_state.filter(|state| state.shard_id == self.shard_id && state.epoch > 0);
        let position = state.map_or_default(|state| EpochOffset { epoch: state.epoch, offset: self.offset });
        let mut with_candidacy = record.clone();
        with_candidacy.candidates.insert(address.clone(), position);

        if record.in_sync.contains(address) {
            if !state.is_some_and(|state| record.is_copy_intact(address, &state)) {
                return Some(record.demote_node(address));
            }
            // Any in-sync node is a safe choice, but the nodes that are ahead of the winner need a full sync.
            let eligible_nodes: Vec<_> = record
                .in_sync
                .iter()
                .filter(|&other| other == address || !record.is_primary_address(other))
                .collect();
            if self.has_grace_period_elapsed || self.is_winner(&with_candidacy, &eligible_nodes) {
                return Some(promote_node(record, self.node));
            }
        } else if record.in_sync.is_empty() {
            // No copy is known to be complete. Every member must report, or a shorter copy could overwrite a longer one.
            let eligible_nodes: Vec<_> = record.members.iter().collect();
            if self.is_winner(&with_candidacy, &eligible_nodes) {
                let possible_loss_epoch = if record.epoch == 0 { 0 } else { record.epoch + 1 };
                return Some(ShardRecord { possible_loss_epoch, ..promote_node(record, self.node) });
            }
        } else {
            return None;
        }
        (with_candidacy != *record).then_some(with_candidacy)
    }

    /// Whether all `eligible_nodes` are candidates in `record`, and this node ranks highest among them.
    fn is_winner(&self, record: &ShardRecord, eligible_nodes: &[&Address]) -> bool {
        let rankings = eligible_nodes.iter().enumerate().map(|(index, &address)| {
            // Each shard prefers a different index, which spreads a new cluster's primaries over its hosts.
            let tie_breaker = Reverse((index + usize::from(self.shard_id.shard)) % eligible_nodes.len());
            Some((record.candidates.get(address)?, tie_breaker, address))
        });
        let Some(rankings) = rankings.collect::<Option<Vec<_>>>() else { return false };
        rankings.into_iter().max().is_some_and(|(.., winner)| *winner == self.node.address)
    }
}

/// Returns the record of the next epoch, with `node` as the primary. The old primary's lease has expired, so it leaves
/// the in-sync set in the same write.
fn promote_node(record: &ShardRecord, node: &NodeRecord) -> ShardRecord {
    let mut next_record = match &record.primary {
        Some(old_primary) => record.demote_node(&old_primary.address),
        None => record.clone(),
    };
    next_record.in_sync.insert(node.address.clone());
    next_record.candidates.clear();
    ShardRecord { epoch: record.epoch + 1, primary: Some(node.clone()), ..next_record }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARD_ID: ShardId = ShardId { cluster: 1, shard: 0 };

    fn create_node(port: u16) -> NodeRecord {
        let address = format!("host:{port}").parse().unwrap();
        NodeRecord { address, cluster_port: 0, cluster_tls: false, instance_id: 0 }
    }

    fn create_record(in_sync_ports: &[u16]) -> ShardRecord {
        let to_addresses = |ports: &[u16]| ports.iter().map(|&port| create_node(port).address).collect();
        ShardRecord {
            epoch: 5,
            primary: Some(create_node(1)),
            members: to_addresses(&[1, 2, 3]),
            in_sync: to_addresses(in_sync_ports),
            ..ShardRecord::default()
        }
    }

    fn create_state(epoch: u64, is_intact: bool) -> ReplicationState {
        ReplicationState { shard_id: SHARD_ID, epoch, revision: 40, is_intact, ..ReplicationState::default() }
    }

    fn create_candidate(node: &NodeRecord, state: Option<ReplicationState>, offset: u64) -> Candidate<'_> {
        let replication_state =
            state.map(|state| ReplicationState { address_digest: node.address.digest(), ..state });
        Candidate { node, shard_id: SHARD_ID, replication_state, offset, has_grace_period_elapsed: false }
    }

    fn propose_as(
        port: u16,
        record: &ShardRecord,
        state: Option<ReplicationState>,
        offset: u64,
    ) -> Option<ShardRecord> {
        create_candidate(&create_node(port), state, offset).propose_record(record)
    }

    #[test]
    fn the_in_sync_node_with_the_highest_offset_wins_unless_the_grace_period_elapses() {
        let state = Some(create_state(5, true));
        let record = propose_as(2, &create_record(&[1, 2, 3]), state, 8).unwrap();
        assert_eq!(record.epoch, 5);
        assert_eq!(propose_as(2, &record, state, 8), None);
        assert!(propose_as(3, &record, state, 9).unwrap().is_primary_address(&create_node(3).address));
        let node = create_node(2);
        let candidate = Candidate { has_grace_period_elapsed: true, ..create_candidate(&node, state, 8) };
        assert!(candidate.propose_record(&record).unwrap().is_primary_address(&node.address));
    }

    #[test]
    fn a_directory_that_was_restored_from_a_backup_leaves_the_in_sync_set() {
        let min_state_revisions = [(create_node(2).address, 41)].into();
        let record = ShardRecord { min_state_revisions, ..create_record(&[1, 2]) };
        assert_eq!(propose_as(2, &record, Some(create_state(5, true)), 9), Some(create_record(&[1])));
    }

    #[test]
    fn only_an_intact_in_sync_member_becomes_primary() {
        let record = create_record(&[1, 2]);
        let intact_state = create_state(5, true);
        let expected = ShardRecord { epoch: 6, primary: Some(create_node(2)), ..create_record(&[2]) };
        assert_eq!(propose_as(2, &record, Some(intact_state), 9), Some(expected));
        assert_eq!(propose_as(3, &record, Some(intact_state), 9), None);
        let other_shard_state =
            ReplicationState { shard_id: ShardId { shard: 1, ..SHARD_ID }, ..intact_state };
        for state in [Some(create_state(5, false)), None, Some(other_shard_state)] {
            assert_eq!(propose_as(2, &record, state, 9), Some(create_record(&[1])));
        }
    }

    #[test]
    fn without_in_sync_nodes_the_longest_copy_wins_once_all_members_are_candidates() {
        let copies =
            [(1, None, 0), (3, Some(create_state(5, false)), 70), (2, Some(create_state(4, true)), 90)];
        let mut record = create_record(&[1]);
        for (round, (port, state, offset)) in copies.into_iter().cycle().take(9).enumerate() {
            record = propose_as(port, &record, state, offset).unwrap_or(record);
            if record.epoch == 6 {
                assert!(
                    round > 3
                        && record.is_primary_address(&create_node(3).address)
                        && record.possible_loss_epoch == 6
                );
                return;
            }
        }
        panic!("no primary was elected: {record:?}");
    }
}
