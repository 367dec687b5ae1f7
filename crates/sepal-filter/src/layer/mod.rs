//! One layer of a filter: a fixed-size array of cache lines or a quotient filter, with its layout and counters.
//!
//! This module defines what a layer stores. The `bloom` and `cuckoo` modules probe layers, and `sizing` sizes them.

mod access;
mod atomic_cells;
#[expect(unsafe_code, reason = "viewing a layer's memory as atomic words")]
mod atomic_lines;
mod cell;
mod counters;
mod edit_reader;
mod edit_writer;
mod lines;
mod shape;
mod slices;
mod storage;
mod window;

pub(crate) use access::{ReadBytes, ReadLines, WriteBytes};
pub(crate) use atomic_cells::AtomicCells;
pub(crate) use atomic_lines::AtomicLines;
pub(crate) use cell::{COUNTER_MAX, CellType, FULL_WEIGHT, MAX_PROBES, get_counter, unpack_positions};
pub use counters::LayerCounters;
pub(crate) use counters::LayerMetadata;
pub(crate) use edit_reader::{Edit, INVALID_EDIT, decode_hashes};
pub use edit_writer::EditWriter;
pub(crate) use edit_writer::{EditKind, encode_counters_edit};
pub use lines::LARGE_LAYER_BYTES;
pub(crate) use lines::{LINE_BITS, LINE_BYTES, LINE_WORDS, Line, Lines};
pub use shape::Shape;
pub(crate) use shape::{BlockedLayout, BloomLayout, Layout, MAX_STEPS, NestedLayout, TableLayout};
pub use slices::CellSlice;
pub use storage::{Layer, LayerHeader};
pub(crate) use window::{Window, count_expired_layers, iter_generations};
