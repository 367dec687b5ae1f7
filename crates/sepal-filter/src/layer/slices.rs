//! Transfers a layer's cells in slices, whatever its layout.
//!
//! A slice is identified by its *offset*. In a quotient layer that is a position in the space of hash prefixes, and in
//! any other layer it counts bytes.

use std::borrow::Cow;

use super::shape::{Layout, Shape};
use super::storage::Layer;
use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::quotient::{POSITION_COUNT, SliceHeader};

/// A part of a layer's cells.
pub struct CellSlice<'a> {
    /// The argument of [`Layer::write_bytes`], together with `bytes`.
    pub offset: u64,
    /// The cells.
    pub bytes: Cow<'a, [u8]>,
    /// The offset of the next slice, or `None` if this is the last.
    pub next_offset: Option<u64>,
}

impl CellSlice<'_> {
    /// Whether a newly allocated layer has these cells already. It may be `false` unless they are entire lines.
    #[must_use]
    pub fn is_initial(&self) -> bool {
        // A quotient layer's slice is never all zero.
        let lines = bytemuck::try_cast_slice::<u8, [u64; 8]>(&self.bytes);
        lines.is_ok_and(|lines| lines.iter().all(|line| line.iter().fold(0, |bits, word| bits | word) == 0))
    }
}

impl Layer {
    /// The slice at `offset`, of about `max_bytes`. Returns `None` past the end.
    #[inline]
    #[must_use]
    pub fn read_slice(&self, offset: u64, max_bytes: usize) -> Option<CellSlice<'_>> {
        if let Some(directory) = self.lines.as_directory() {
            let (bytes, end) =
                (offset < POSITION_COUNT).then(|| directory.read_slice(offset, POSITION_COUNT, max_bytes))?;
            return Some(CellSlice {
                offset,
                bytes: bytes.into(),
                next_offset: (end < POSITION_COUNT).then_some(end),
            });
        }
        let remaining_cells = self.as_bytes().get(offset as usize..)?;
        let next_offset = (remaining_cells.len() > max_bytes).then(|| offset + max_bytes as u64);
        Some(CellSlice {
            offset,
            bytes: remaining_cells[..remaining_cells.len().min(max_bytes)].into(),
            next_offset,
        })
    }

    /// All cells, in slices of about `max_bytes`.
    #[inline]
    pub fn iter_slices(&self, max_bytes: usize) -> impl Iterator<Item = CellSlice<'_>> {
        let mut next_offset = Some(0);
        std::iter::from_fn(move || {
            let slice = self.read_slice(next_offset?, max_bytes)?;
            next_offset = slice.next_offset;
            Some(slice)
        })
    }

    /// The approximate memory that [`write_bytes`](Self::write_bytes) adds for `bytes`.
    #[must_use]
    pub fn estimate_write_growth(&self, bytes: &[u8]) -> u64 {
        self.lines.as_directory().map_or(0, |directory| directory.estimate_slice_growth(bytes))
    }

    /// Overwrites the cells at `offset` with `bytes`. This may enlarge a quotient layer.
    ///
    /// # Errors
    /// If `bytes` would extend past the end of the layer, or are not a valid slice of a quotient layer.
    pub fn write_bytes(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        if let Some(directory) = self.lines.as_directory_mut() {
            return directory.write_slice(offset, bytes);
        }
        let tail = self.lines.as_bytes_mut().get_mut(offset as usize..);
        let target = tail.and_then(|tail| tail.get_mut(..bytes.len()));
        target.ok_or(Error::Malformed("a byte range is outside its layer"))?.copy_from_slice(bytes);
        Ok(())
    }
}

impl Shape {
    /// Whether the slice with `offset` and `bytes` reaches the end of the layer.
    #[must_use]
    pub fn is_last_slice(&self, offset: u64, bytes: &[u8]) -> bool {
        if let Layout::Quotient(layout) = self.layout {
            let header = SliceHeader::decode(layout, &mut FieldReader::new(bytes));
            return header.is_ok_and(|header| header.end == POSITION_COUNT);
        }
        offset.saturating_add(bytes.len() as u64) >= self.byte_count()
    }
}
