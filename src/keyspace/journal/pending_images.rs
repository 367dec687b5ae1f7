//! The filters whose image a subscriber has not completely received, apart from those that its scan has yet to reach.
//!
//! These are the large filters, which are copied in slices, and the filters that got their key during the scan, which
//! may be in a slot that it has passed.

use std::collections::BTreeMap;

use crate::record::{Change, DatabaseSwap, KeyRef, OwnedKey, TABLE_COUNT};

/// Ordered by how much has been copied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::keyspace) enum ImageProgress {
    /// The filter's [`Change::Create`] is not in the stream yet.
    NotStarted,
    /// The cells before this point are in the stream.
    Copied { layer_index: usize, offset: usize },
}

impl ImageProgress {
    pub fn track_dropped_layer(&mut self, dropped_index: usize) {
        if let Self::Copied { layer_index, offset } = self {
            if *layer_index > dropped_index {
                *layer_index -= 1;
            } else if *layer_index == dropped_index {
                *offset = 0;
            }
        }
    }
}

/// Ordered so that, at equal progress, sources are copied first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LinkRole {
    Source,
    Target,
}

/// The database indexes in the order in which a scan visits each stripe's tables. A swap of two databases exchanges
/// their indexes here too, so the scan's cursor stays with its table and every table is still visited once.
pub(in crate::keyspace) type ScanOrder = [u8; TABLE_COUNT as usize];

#[derive(Default)]
pub(in crate::keyspace) struct PendingImages {
    is_scanning: bool,
    pub scan_order: ScanOrder,
    filters: BTreeMap<OwnedKey, ImageProgress>,
    /// The sources and targets of copies and set operations. They are copied in lockstep, so a client that repeats
    /// the command sets the target back by one slice at most.
    linked_filters: BTreeMap<OwnedKey, LinkRole>,
}

impl PendingImages {
    pub(super) fn for_scan() -> Self {
        Self { is_scanning: true, scan_order: std::array::from_fn(|db| db as u8), ..Self::default() }
    }

    pub(super) fn for_key(key: KeyRef) -> Self {
        Self { filters: [(key.into(), ImageProgress::NotStarted)].into(), ..Self::default() }
    }

    pub fn linked_filter_count(&self) -> usize {
        self.linked_filters.len()
    }

    pub fn insert(&mut self, key: KeyRef, progress: ImageProgress) {
        self.filters.insert(key.into(), progress);
    }

    pub fn remove(&mut self, key: &OwnedKey) -> Option<ImageProgress> {
        self.filters.remove(key)
    }

    /// The filter to copy a slice of next, or `None` if the image is complete. The scan must have ended.
    pub fn choose_next(&mut self) -> Option<OwnedKey> {
        let Self { is_scanning, filters, linked_filters, .. } = self;
        *is_scanning = false;
        linked_filters.retain(|key, _| filters.contains_key(key));
        let least_advanced = linked_filters.iter().min_by_key(|&(key, &role)| (filters[key], role));
        least_advanced.map(|(key, _)| key).or(filters.keys().next()).cloned()
    }

    /// Accounts for a live change that is part of the subscriber's stream.
    pub(super) fn track(&mut self, change: &Change) {
        match *change {
            Change::Copy { from, to } => self.track_copy(&[from], to),
            Change::Combine { to, ref sources, .. } => self.track_copy(sources, to),
            Change::Rename { from, to } => self.track_rename(from, to),
            Change::DropLayer { key, layer_index } => self.track_dropped_layer(key, layer_index.into()),
            Change::SwapDatabases(swap) => self.track_swap(swap),
            _ => {}
        }
    }

    /// The consumer computes `target` cell by cell, so its result is correct as far as all `sources` have been copied.
    /// Returns whether the rest of `target` has to be copied.
    fn inherit_progress(&mut self, sources: &[KeyRef], target: KeyRef) -> bool {
        let progress_if_unlisted = self.is_scanning.then_some(ImageProgress::NotStarted);
        let get_progress =
            |&source: &KeyRef| self.filters.get(&source.into()).copied().or(progress_if_unlisted);
        let Some(least_progress) = sources.iter().filter_map(get_progress).min() else { return false };
        self.insert(target, least_progress);
        true
    }

    fn track_copy(&mut self, sources: &[KeyRef], target: KeyRef) {
        if self.inherit_progress(sources, target) && !self.is_scanning {
            self.linked_filters.entry(target.into()).or_insert(LinkRole::Target);
            self.linked_filters.extend(sources.iter().map(|&source| (source.into(), LinkRole::Source)));
        }
    }

    fn track_rename(&mut self, from: KeyRef, to: KeyRef) {
        self.inherit_progress(&[from], to);
        self.filters.remove(&from.into());
        if let Some(role) = self.linked_filters.remove(&from.into()) {
            self.linked_filters.insert(to.into(), role);
        }
    }

    fn track_swap(&mut self, swap: DatabaseSwap) {
        self.scan_order = self.scan_order.map(|db| swap.map_db(db));
        swap.map_keys(&mut self.filters);
        swap.map_keys(&mut self.linked_filters);
    }

    fn track_dropped_layer(&mut self, key: KeyRef, dropped_index: usize) {
        if let Some(progress) = self.filters.get_mut(&key.into()) {
            progress.track_dropped_layer(dropped_index);
        }
    }
}
