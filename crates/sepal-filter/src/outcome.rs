//! The outcomes of insertions and removals that both families of filters report.

/// The outcome of removing an item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Removal {
    /// One insertion of the item was undone.
    Removed = 1,
    /// The filter did not contain the item.
    #[default]
    Absent = 0,
    /// The item remains, because removing it could cause a false negative for another item.
    Kept = -1,
}

/// Why an insertion needs more memory. For a new layer, that determines its layout and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrowthReason {
    /// No layer has remaining capacity.
    Capacity,
    /// Like `Capacity`, but memory is low, so a window's new layer has the shape of an expired one or the minimum size.
    MinimumCapacity,
    /// A cuckoo filter has no vacant entry in which to count the repeats of an item.
    Repeats,
    /// A block of a quotient layer must be enlarged or split. This needs no new layer.
    Block,
}

/// The outcome of inserting one chunk of hashes. `S` is a set of indexes into the chunk.
#[derive(Default)]
pub(crate) struct ChunkInsertion<S> {
    /// The length of the chunk's prefix that was processed.
    pub processed_count: usize,
    /// The processed items that were new in a Bloom filter, or that were inserted into a cuckoo filter.
    pub results: S,
    /// The layer that the hash at `processed_count` needs, if any.
    pub growth_reason: Option<GrowthReason>,
}
