//! Finds the fingerprints to relocate when both buckets of an item are full.

use super::geometry::Placement;
use super::prefetch::prefetch_bucket;
use super::slots::{SlotMatches, Slots};

/// The maximum number of slots that one insertion considers relocating.
const MAX_SEARCHED_SLOTS: usize = 2000;

/// Reusable buffers for a breadth-first search.
#[derive(Default)]
pub(super) struct EvictionSearch {
    nodes: Vec<Node>,
    path: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Node {
    bucket: usize,
    /// `None` for the item's own buckets.
    parent: Option<Edge>,
}

/// The fingerprint in `slot`, which is in the bucket of `nodes[node_index]`, can move to the child's bucket.
#[derive(Clone, Copy)]
struct Edge {
    slot: usize,
    node_index: usize,
}

impl EvictionSearch {
    /// The shortest sequence of slots from a vacant slot to a slot in a bucket of `placement`, in which each
    /// fingerprint can move to the preceding slot. The search changes no slot, so a failure loses no item.
    #[inline(never)]
    pub fn find_path(&mut self, table: impl Slots, bytes: &[u8], placement: Placement) -> Option<&[usize]> {
        let Self { nodes, path } = self;
        nodes.clear();
        nodes.extend(placement.buckets.map(|bucket| Node { bucket, parent: None }));
        let mut node_index = 0;
        while node_index < nodes.len() && nodes.len() < MAX_SEARCHED_SLOTS {
            let bucket = nodes[node_index].bucket;
            let first_child_index = nodes.len();
            nodes.extend(table.get_slot_range(bucket).map(|slot| {
                let alternate = table.get_alternate_bucket(bucket, table.read_slot(bytes, slot));
                prefetch_bucket(table, bytes, alternate);
                Node { bucket: alternate, parent: Some(Edge { slot, node_index }) }
            }));
            for &Node { bucket, mut parent } in &nodes[first_child_index..] {
                if let SlotMatches { count: 1.., slot: vacant_slot } = table.find_vacancies(bytes, bucket) {
                    path.clear();
                    path.push(vacant_slot);
                    while let Some(edge) = parent {
                        path.push(edge.slot);
                        parent = nodes[edge.node_index].parent;
                    }
                    return Some(path);
                }
            }
            node_index += 1;
        }
        None
    }
}
