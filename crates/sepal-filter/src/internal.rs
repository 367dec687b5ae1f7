//! The low-level interface that the Sepal server uses. It can change in any release.
//!
//! The public API hashes items, reads the clock and allocates layers by itself. A server instead hashes outside
//! its locks, supplies the time, charges each layer to a memory budget and records each change. It does so with
//! the items of this module, and with the `#[doc(hidden)]` members of `Filter`, `Options` and `Kind`.
//!
//! - Insertion: [`Hasher`], [`InsertOptions`], and [`insert_with_growth`] on a [`GrowthTarget`].
//! - Allocation: a [`FilterHeader`] has a [`LayerHeader`] per layer, whose [`Shape`] sizes a [`Layer`].
//! - Persistence: [`EditWriter`], [`ChunkUpdate`], [`FileReader`], [`FileWriter`] and [`FieldReader`].
//! - Set operations on filters that are locked one slice at a time: [`Combiner`].
//! - Mirrors: a [`SharedFilter`] applies edits while other threads read its [`FilterView`].

pub use crate::bloom::InsertPrefetcher;
pub use crate::clock::now_ms;
pub use crate::cpu::{prefetch_for_write, prefetch_value};
pub use crate::error::GrowthError;
pub use crate::field_reader::FieldReader;
pub use crate::filter::{GrowthTarget, InsertOptions, InsertStop, RejectedItem, insert_with_growth};
#[cfg(feature = "fs")]
pub use crate::format::ReplacementFile;
pub use crate::format::{
    ChunkUpdate, DumpChunk, DumpHeader, FileReader, FileWriter, SEPAL_HEADER_CURSOR, is_header_cursor,
};
pub use crate::format::{
    FeedMessage, MAX_FEED_MESSAGE_BYTES, MIRROR_PROTOCOL_VERSION, MirrorChange, MirrorRequest,
};
pub use crate::hash::{Hash, Hasher, derive_seed};
pub use crate::header::FilterHeader;
pub use crate::kind::Family;
pub use crate::layer::{CellSlice, EditWriter, LARGE_LAYER_BYTES, Layer, LayerCounters, LayerHeader, Shape};
pub use crate::limits::MAX_GENERATION_LAYERS;
pub use crate::options::DEFAULT_CUCKOO_ERROR_RATE;
pub use crate::outcome::GrowthReason;
pub use crate::set_operations::{CombineResult, Combiner};
pub use crate::shared::{FilterView, SharedFilter};
pub use crate::sizing::TextbookFilter;
pub use crate::varint::encode_varint;
