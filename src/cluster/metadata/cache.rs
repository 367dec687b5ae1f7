//! A copy of the cluster's keys in etcd, which one full read fills and a watch keeps current.
//!
//! The copy always equals etcd's state at [`RecordCache::revision`], because a watch delivers all events of one
//! revision together, and the revisions in order.

use std::collections::BTreeMap;

use super::error::MetadataError;
use super::etcd::{KeyEvent, KeyValue, RangeSnapshot};
use super::records::{NodeRecord, Registration};
use super::shard_record::ShardRecord;
use super::timeline::{RaftPosition, Timeline};
use super::view::ClusterView;

#[derive(Default)]
pub(super) struct RecordCache {
    entries: BTreeMap<String, KeyValue>,
    pub revision: i64,
    /// Read after the `timeline` entry.
    raft_position: RaftPosition,
    /// etcd's revision just before `raft_position` was read.
    raft_revision: i64,
}

impl RecordCache {
    pub fn new(snapshot: RangeSnapshot) -> Self {
        let RangeSnapshot { entries, revision, raft_position } = snapshot;
        let entries = entries.into_iter().map(|entry| (entry.key.clone(), entry)).collect();
        Self { entries, revision, raft_position, raft_revision: revision }
    }

    /// Applies the `events` of one watch response. Returns `false`, and applies none of them, if one changes
    /// `timeline_key`: a Raft position that was read before that change would look like a restore.
    pub fn apply_events(&mut self, mut events: Vec<KeyEvent>, timeline_key: &str) -> bool {
        // The watch starts before the full read.
        events.retain(|event| event.entry.revision > self.revision);
        if events.iter().any(|event| event.entry.key == timeline_key) {
            return false;
        }
        for KeyEvent { entry, is_deletion } in events {
            self.revision = entry.revision;
            if is_deletion {
                self.entries.remove(&entry.key);
            } else {
                self.entries.insert(entry.key.clone(), entry);
            }
        }
        true
    }

    /// Takes the Raft position from `snapshot`, a read of only `timeline_key`. Returns `false` if `snapshot` may belong
    /// to another history than the cached entries.
    pub fn confirm_timeline(&mut self, snapshot: &RangeSnapshot, timeline_key: &str) -> bool {
        let is_same_history = snapshot.entries.first() == self.entries.get(timeline_key)
            && snapshot.revision >= self.revision.max(self.raft_revision)
            && snapshot.raft_position.cluster_id == self.raft_position.cluster_id
            && snapshot.raft_position.term == self.raft_position.term;
        if is_same_history {
            self.raft_position = snapshot.raft_position;
            self.raft_revision = snapshot.revision;
        }
        is_same_history
    }

    /// Decodes the entries, whose keys all start with `key_prefix`.
    pub fn create_view(&self, key_prefix: &str) -> Result<ClusterView, MetadataError> {
        let mut view = ClusterView {
            revision: self.revision,
            raft_position: self.raft_position,
            raft_revision: self.raft_revision,
            ..ClusterView::default()
        };
        for entry in self.entries.values() {
            decode_record(&entry.key[key_prefix.len()..], entry, &mut view)?;
        }
        view.validate_config()?;
        view.clear_removed_shards();
        Ok(view)
    }
}

/// Adds `entry` to `view`. `name` is its key without the cluster's prefix. Unknown keys are ignored.
fn decode_record(name: &str, entry: &KeyValue, view: &mut ClusterView) -> Result<(), MetadataError> {
    let revision = entry.revision;
    match name.split_once('/') {
        None if name == "cluster" => view.config = decode_json(entry)?,
        None if name == "timeline" => {
            let mut timeline: Timeline = decode_json(entry)?;
            timeline.revision = revision;
            view.timeline = Some(timeline);
        }
        Some(("shards", index)) => {
            if index.parse() != Ok(view.shards.len()) {
                return Err(MetadataError::MissingShard { key: entry.key.clone() });
            }
            view.shards.push(ShardRecord { revision, ..decode_json(entry)? });
        }
        Some(("nodes", _)) => {
            let node: NodeRecord = decode_json(entry)?;
            let registration =
                Registration { etcd_lease_id: entry.lease_id, revision, ..decode_json(entry)? };
            view.registrations.insert(node.address.clone(), registration);
            view.nodes.insert(node.address.clone(), node);
        }
        // An inventory with another lease is left over from an earlier registration.
        Some(("~inventories", address)) => {
            let registration = address.parse().ok().and_then(|address| view.registrations.get_mut(&address));
            if let Some(registration) = registration.filter(|stored| stored.etcd_lease_id == entry.lease_id) {
                registration.inventory = Some(decode_json(entry)?);
            }
        }
        _ => {}
    }
    Ok(())
}

fn decode_json<T: serde::de::DeserializeOwned>(entry: &KeyValue) -> Result<T, MetadataError> {
    serde_json::from_slice(&entry.value)
        .map_err(|error| MetadataError::InvalidRecord { key: entry.key.clone(), error })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RAFT_POSITION: RaftPosition = RaftPosition { cluster_id: 7, term: 3, index: Some(100) };

    fn create_entry(key: &str, revision: i64) -> KeyValue {
        KeyValue { key: key.into(), value: Vec::new(), revision, lease_id: 0 }
    }

    fn create_snapshot(timeline_revision: i64, revision: i64) -> RangeSnapshot {
        let entries = vec![create_entry("timeline", timeline_revision)];
        RangeSnapshot { entries, revision, raft_position: RAFT_POSITION }
    }

    #[test]
    fn only_the_events_after_the_full_read_are_applied() {
        let mut cache = RecordCache::new(create_snapshot(5, 10));
        let create_event =
            |key, revision, is_deletion| KeyEvent { entry: create_entry(key, revision), is_deletion };
        let events =
            [("timeline", 5, false), ("a", 10, false), ("b", 11, false), ("c", 11, false), ("b", 14, true)];
        let events = events.map(|(key, revision, is_deletion)| create_event(key, revision, is_deletion));
        assert!(cache.apply_events(events.into(), "timeline"));
        assert_eq!(cache.entries.keys().collect::<Vec<_>>(), ["c", "timeline"]);
        assert_eq!(cache.revision, 14);
        assert!(!cache.apply_events(vec![create_event("timeline", 15, false)], "timeline"));
    }

    #[test]
    fn another_timeline_revision_or_raft_term_requires_a_full_read() {
        let mut cache = RecordCache::new(create_snapshot(5, 10));
        assert!(cache.confirm_timeline(&create_snapshot(5, 20), "timeline"));
        let raft_position = RaftPosition { term: 2, ..RAFT_POSITION };
        let other_term = RangeSnapshot { raft_position, ..create_snapshot(5, 20) };
        for snapshot in [create_snapshot(4, 20), create_snapshot(5, 19), other_term] {
            assert!(!cache.confirm_timeline(&snapshot, "timeline"));
        }
    }
}
