//! The operations on the tables of a cuckoo filter.
//!
//! An item is inserted into the oldest table that has remaining capacity, and removed from the newest table that
//! matches it. If the removed fingerprint belonged to another item, the removed item's own fingerprint still matches
//! that item, because the tables nest (see [`geometry`]). A classic filter selects its tables and slots as RedisBloom
//! does (see [`classic`]).

mod classic;
mod classic_slots;
mod eviction;
mod export;
mod geometry;
mod lookup;
mod prefetch;
mod repeats;
mod replay;
mod shared;
mod slots;
mod update;

pub(crate) use classic::{ClassicTables, CompactionScope, count_classic_copies};
pub(crate) use export::ExportedTables;
pub(crate) use geometry::{
    BUCKET_SIZE, Geometry, MAX_FINGERPRINT_BITS, NestedTable, TAG_BITS, TAG_COUNT, count_buckets,
};
pub(crate) use lookup::{contains, contains_batch, contains_shared, contains_shared_batch, count};
pub(crate) use repeats::apply_repeats_edit;
pub(crate) use replay::apply_table_edit;
pub(crate) use shared::{apply_shared_table_edit, classify_slot_writes, compute_tag};
pub(crate) use update::{Table, select_target_table};
