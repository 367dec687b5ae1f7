//! The part of the tracking table that one lock protects.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::AHashMap;

/// The approximate memory of a key in the three maps, without its bytes.
const KEY_OVERHEAD_BYTES: usize = 256;
/// A list of ids can have twice the capacity that it needs.
const TRACKER_ID_BYTES: usize = 2 * size_of::<TrackerId>();

pub(super) type TrackerId = u64;

#[derive(Default)]
pub(super) struct Partition {
    entries: AHashMap<Arc<[u8]>, TrackedKey>,
    keys_by_sequence: BTreeMap<u64, Arc<[u8]>>,
    keys_by_deadline: BTreeMap<(u64, u64), Arc<[u8]>>,
    next_sequence: u64,
    used_bytes: usize,
}

struct TrackedKey {
    /// Orders the keys by their first registration, and distinguishes keys that have the same deadline.
    sequence: u64,
    /// The Unix time in milliseconds at which replies about the key change without a write.
    deadline_ms: Option<u64>,
    /// Sorted.
    tracker_ids: Vec<TrackerId>,
}

/// A key whose trackers must now be notified.
pub(super) struct RemovedKey {
    pub key: Arc<[u8]>,
    pub tracker_ids: Vec<TrackerId>,
}

impl Partition {
    pub fn key_count(&self) -> usize {
        self.entries.len()
    }

    pub fn earliest_deadline(&self) -> Option<u64> {
        self.keys_by_deadline.first_key_value().map(|(&(deadline_ms, _), _)| deadline_ms)
    }

    /// A key keeps the earliest of its deadlines.
    pub fn insert(&mut self, key: &[u8], tracker_id: TrackerId, deadline_ms: Option<u64>) {
        let entry = if let Some(entry) = self.entries.get_mut(key) {
            entry
        } else {
            let sequence = self.next_sequence;
            self.next_sequence += 1;
            self.used_bytes += key.len() + KEY_OVERHEAD_BYTES;
            let key = Arc::<[u8]>::from(key);
            self.keys_by_sequence.insert(sequence, Arc::clone(&key));
            self.entries.entry(key).or_insert(TrackedKey {
                sequence,
                deadline_ms: None,
                tracker_ids: Vec::new(),
            })
        };
        if let Err(index) = entry.tracker_ids.binary_search(&tracker_id) {
            entry.tracker_ids.insert(index, tracker_id);
            self.used_bytes += TRACKER_ID_BYTES;
        }
        if let Some(deadline_ms) = deadline_ms
            && entry.deadline_ms.is_none_or(|old_deadline_ms| deadline_ms < old_deadline_ms)
        {
            if let Some(old_deadline_ms) = entry.deadline_ms.replace(deadline_ms) {
                self.keys_by_deadline.remove(&(old_deadline_ms, entry.sequence));
            }
            let key = Arc::clone(&self.keys_by_sequence[&entry.sequence]);
            self.keys_by_deadline.insert((deadline_ms, entry.sequence), key);
        }
    }

    /// Removes the registrations of `key`, except that of `kept_id`.
    pub fn remove_except(&mut self, key: &[u8], kept_id: Option<TrackerId>) -> Option<RemovedKey> {
        let deadline_ms = self.entries.get(key)?.deadline_ms;
        let mut removed_key = self.remove(key)?;
        if let Some(kept_id) = kept_id
            && let Ok(index) = removed_key.tracker_ids.binary_search(&kept_id)
        {
            removed_key.tracker_ids.remove(index);
            self.insert(key, kept_id, deadline_ms);
        }
        Some(removed_key)
    }

    pub fn remove_due_keys(&mut self, now_ms: u64) -> Vec<RemovedKey> {
        let mut due_keys = Vec::new();
        while self.earliest_deadline().is_some_and(|deadline_ms| deadline_ms <= now_ms)
            && let Some((_, key)) = self.keys_by_deadline.pop_first()
        {
            due_keys.extend(self.remove(&key));
        }
        due_keys
    }

    pub fn evict_oldest_keys(&mut self, max_bytes: usize) -> Vec<RemovedKey> {
        let mut evicted_keys = Vec::new();
        while self.used_bytes > max_bytes
            && let Some((_, key)) = self.keys_by_sequence.pop_first()
        {
            evicted_keys.extend(self.remove(&key));
        }
        evicted_keys
    }

    fn remove(&mut self, key: &[u8]) -> Option<RemovedKey> {
        let (key, TrackedKey { sequence, deadline_ms, tracker_ids }) = self.entries.remove_entry(key)?;
        self.keys_by_sequence.remove(&sequence);
        if let Some(deadline_ms) = deadline_ms {
            self.keys_by_deadline.remove(&(deadline_ms, sequence));
        }
        self.used_bytes -= key.len() + KEY_OVERHEAD_BYTES + tracker_ids.len() * TRACKER_ID_BYTES;
        Some(RemovedKey { key, tracker_ids })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_keys(removed_keys: &[RemovedKey]) -> Vec<&[u8]> {
        removed_keys.iter().map(|removed_key| &*removed_key.key).collect()
    }

    #[test]
    fn a_key_is_due_at_its_earliest_deadline_and_removal_returns_all_its_memory() {
        let mut partition = Partition::default();
        for (key, tracker_id, deadline_ms) in
            [(b"a", 2, Some(30)), (b"a", 1, Some(10)), (b"a", 1, None), (b"b", 1, Some(20)), (b"c", 1, None)]
        {
            partition.insert(key, tracker_id, deadline_ms);
        }
        assert_eq!(partition.remove_except(b"a", Some(1)).unwrap().tracker_ids, [2]);
        assert!(partition.remove_due_keys(9).is_empty());
        assert_eq!(list_keys(&partition.remove_due_keys(10)), [b"a"]);
        assert_eq!(list_keys(&partition.evict_oldest_keys(partition.used_bytes - 1)), [b"b"]);
        assert_eq!(partition.earliest_deadline(), None);
        assert_eq!(list_keys(&partition.evict_oldest_keys(0)), [b"c"]);
        assert_eq!((partition.used_bytes, partition.key_count()), (0, 0));
    }
}
