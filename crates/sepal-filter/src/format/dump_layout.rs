//! Divides a filter's cells into the chunks of a dump.
//!
//! *Dump offsets* count the bytes of all layers in order. A quotient layer has a fixed number of chunks until it has
//! doubled. Their sizes vary, so each counts as [`MAX_CHUNK_BYTES`].

use std::borrow::Cow;
use std::ops::Range;

use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::filter::Filter;
use crate::header::FilterHeader;
use crate::layer::{Layout, Shape};
use crate::quotient::{Geometry, POSITION_COUNT, QuotientLayout, SliceHeader};

/// Bounds the time for which a filter is locked while a chunk is copied.
pub(super) const MAX_CHUNK_BYTES: u64 = 1 << 20;
/// The sum of the slot widths of the blocks in one chunk. Before it splits, a block has up to 2 KiB per bit of width.
const SLOT_BITS_PER_CHUNK: u64 = 512;

/// The cells of one chunk.
pub(super) struct ChunkCells<'a> {
    pub layer_index: usize,
    pub bytes: Cow<'a, [u8]>,
    /// The dump offset after the chunk.
    pub end: u64,
}

/// Where the cells of a chunk belong.
pub(super) struct ChunkTarget {
    pub layer_index: usize,
    /// The argument of `Layer::write_bytes`.
    pub offset: u64,
    /// The layer's shape once it has the chunk, apart from its memory.
    pub shape: Shape,
    /// The dump offset after the chunk.
    pub end: u64,
}

/// The number of positions that each chunk of a quotient layer covers.
fn count_chunk_positions(layout: QuotientLayout, geometry: Geometry) -> u64 {
    let block_count = SLOT_BITS_PER_CHUNK / u64::from(layout.slot_bits.next_multiple_of(16));
    (POSITION_COUNT >> geometry.block_count.ilog2()) * block_count
}

/// The positions of the chunk at `layer_offset`, which is relative to the layer's first dump offset.
fn get_chunk_positions(layout: QuotientLayout, geometry: Geometry, layer_offset: u64) -> Range<u64> {
    let position_count = count_chunk_positions(layout, geometry);
    let start = layer_offset / MAX_CHUNK_BYTES * position_count;
    start..POSITION_COUNT.min(start + position_count)
}

impl Shape {
    fn count_dump_offsets(&self) -> u64 {
        match self.find_quotient_geometry() {
            Some((layout, geometry)) => {
                POSITION_COUNT.div_ceil(count_chunk_positions(layout, geometry)) * MAX_CHUNK_BYTES
            }
            None => self.dump_byte_count(),
        }
    }
}

impl FilterHeader {
    /// The number of cell bytes that follow the header in a dump. For a quotient layer this is a nominal size.
    #[must_use]
    pub fn dump_byte_count(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.count_dump_offsets()).sum()
    }

    /// The number of chunks that follow the header in a dump in Sepal's format.
    #[must_use]
    pub fn count_sepal_chunks(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.count_dump_offsets().div_ceil(MAX_CHUNK_BYTES)).sum()
    }
}

impl Filter {
    pub(super) fn count_dump_offsets(&self) -> u64 {
        self.sum_layer_sizes(Shape::count_dump_offsets)
    }

    /// The dump offset after the first `chunk_count` chunks that follow the header.
    pub(super) fn find_chunk_end(&self, mut chunk_count: u64) -> u64 {
        let mut total_bytes = 0;
        for layer in self.layers() {
            let layer_bytes = layer.shape().count_dump_offsets().min(chunk_count * MAX_CHUNK_BYTES);
            chunk_count -= layer_bytes.div_ceil(MAX_CHUNK_BYTES);
            total_bytes += layer_bytes;
        }
        total_bytes
    }

    /// Reads the chunk at dump offset `start`. Returns `None` past the end.
    pub(super) fn read_chunk_cells(&self, start: u64) -> Option<ChunkCells<'_>> {
        let (layer_index, layer_offsets) = self.locate_dump_offset(start)?;
        let layer = &self.layers()[layer_index];
        let len = (layer_offsets.end - layer_offsets.start).min(MAX_CHUNK_BYTES);
        let bytes =
            if let (Layout::Quotient(layout), Some(directory)) = (layer.layout, layer.lines.as_directory()) {
                let positions = get_chunk_positions(layout, directory.geometry(), layer_offsets.start);
                directory.read_slice(positions.start, positions.end, usize::MAX).0.into()
            } else {
                layer.as_bytes()[layer_offsets.start as usize..][..len as usize].into()
            };
        Some(ChunkCells { layer_index, bytes, end: start + len })
    }

    /// Checks that `cells` can be the chunk at dump offset `start`.
    pub(super) fn find_chunk_target(&self, start: u64, cells: &[u8]) -> Result<ChunkTarget, Error> {
        const MISMATCH: Error = Error::Malformed("the chunk does not fit the filter");
        let (layer_index, layer_offsets) = self.locate_dump_offset(start).ok_or(MISMATCH)?;
        let shape = self.layers()[layer_index].shape();
        let Some((layout, geometry)) = shape.find_quotient_geometry() else {
            let len = cells.len() as u64;
            let target = ChunkTarget { layer_index, offset: layer_offsets.start, shape, end: start + len };
            return (layer_offsets.start + len <= layer_offsets.end).then_some(target).ok_or(MISMATCH);
        };
        let positions = get_chunk_positions(layout, geometry, layer_offsets.start);
        let slice = SliceHeader::decode(layout, &mut FieldReader::new(cells))?;
        if slice.end != positions.end || slice.geometry.count_doublings() != geometry.count_doublings() {
            return Err(MISMATCH);
        }
        let shape = Shape { capacity: layout.compute_capacity(slice.geometry), ..shape };
        Ok(ChunkTarget { layer_index, offset: positions.start, shape, end: start + MAX_CHUNK_BYTES })
    }

    /// The index of the layer that has dump offset `offset`, and the range from there to its end, relative to its start.
    fn locate_dump_offset(&self, mut offset: u64) -> Option<(usize, Range<u64>)> {
        if let Some(layer_bytes) = self.get_uniform_shape().map(|shape| shape.dump_byte_count()) {
            let layer_index = (offset / layer_bytes) as usize;
            return (layer_index < self.layers().len())
                .then_some((layer_index, offset % layer_bytes..layer_bytes));
        }
        for (layer_index, layer) in self.layers().iter().enumerate() {
            let layer_bytes = layer.shape().count_dump_offsets();
            if offset < layer_bytes {
                return Some((layer_index, offset..layer_bytes));
            }
            offset -= layer_bytes;
        }
        None
    }
}
