//! Zeroed, cache-line-aligned memory for a layer's cells.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use crate::error::Error;
use crate::quotient::Directory;

pub(crate) const LINE_BYTES: u64 = 64;
pub(crate) const LINE_BITS: u64 = 512;
pub(crate) const LINE_WORDS: u64 = LINE_BITS / 64;
const PAGE_BYTES: usize = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// The size from which a layer is memory-mapped, and zeroing or freeing it noticeably delays a server's other
/// clients. Smaller layers are on the heap: they could not use a huge page, and a process may have only 65,530
/// mappings.
pub const LARGE_LAYER_BYTES: u64 = 4 << 20;

/// One cache line. Bit `i` is bit `i % 8` of byte `i / 8`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [u8; LINE_BYTES as usize]);

/// An array of lines. A quotient layer has none, and keeps its directory here instead.
pub(crate) struct Lines(Allocation);

enum Allocation {
    Heap(Box<[Line]>),
    Boxed(Box<BoxedCells>),
}

/// A third variant of [`Allocation`] would enlarge every layer.
enum BoxedCells {
    Mapped(Mapping),
    Quotient(Directory),
}

struct Mapping {
    /// Rounded up to a multiple of the huge page size, which makes the kernel align it to huge pages.
    map: MmapMut,
    used_bytes: usize,
}

impl Lines {
    /// Takes constant time for a large array, whose pages become resident on first access.
    #[inline]
    pub fn allocate_zeroed(line_count: u64) -> Result<Self, Error> {
        let byte_count = line_count * LINE_BYTES;
        let allocation = if byte_count < LARGE_LAYER_BYTES {
            Self::allocate_on_heap(line_count as usize).map(Allocation::Heap)
        } else {
            Self::create_mapping(byte_count as usize)
                .map(|mapping| Allocation::Boxed(BoxedCells::Mapped(mapping).into()))
        };
        allocation.map(Self).ok_or(Error::OutOfMemory(byte_count))
    }

    /// Makes the pages resident immediately, so that a server's resident size reflects its allocations.
    #[inline]
    fn allocate_on_heap(line_count: usize) -> Option<Box<[Line]>> {
        let mut lines: Box<[Line]> = bytemuck::try_zeroed_slice_box(line_count).ok()?;
        for line in lines.iter_mut().step_by(PAGE_BYTES / LINE_BYTES as usize).skip(1) {
            line.0[0] = std::hint::black_box(0);
        }
        Some(lines)
    }

    fn create_mapping(used_bytes: usize) -> Option<Mapping> {
        let map = MmapMut::map_anon(used_bytes.next_multiple_of(HUGE_PAGE_BYTES)).ok()?;
        // A kernel without huge pages rejects the advice, which affects only speed. The last, partial huge page is
        // excluded so that its unused part does not become resident.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, 0, used_bytes - used_bytes % HUGE_PAGE_BYTES);
        Some(Mapping { map, used_bytes })
    }

    /// Makes every page resident, so that no later probe waits for the kernel to zero a page.
    pub fn prefault_pages(&mut self) {
        if let Allocation::Boxed(cells) = &mut self.0
            && let BoxedCells::Mapped(mapping) = &mut **cells
        {
            for byte in mapping.map[..mapping.used_bytes].iter_mut().step_by(PAGE_BYTES) {
                *byte = std::hint::black_box(*byte);
            }
        }
    }

    pub fn from_directory(directory: Directory) -> Self {
        Self(Allocation::Boxed(BoxedCells::Quotient(directory).into()))
    }

    #[inline]
    pub fn as_directory(&self) -> Option<&Directory> {
        let Allocation::Boxed(cells) = &self.0 else { return None };
        if let BoxedCells::Quotient(directory) = &**cells { Some(directory) } else { None }
    }

    #[inline]
    pub fn as_directory_mut(&mut self) -> Option<&mut Directory> {
        let Allocation::Boxed(cells) = &mut self.0 else { return None };
        if let BoxedCells::Quotient(directory) = &mut **cells { Some(directory) } else { None }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    #[inline]
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Default for Lines {
    fn default() -> Self {
        Self(Allocation::Heap(Box::default()))
    }
}

impl Deref for Lines {
    type Target = [Line];

    #[inline]
    fn deref(&self) -> &[Line] {
        match &self.0 {
            Allocation::Heap(lines) => lines,
            Allocation::Boxed(cells) => match &**cells {
                BoxedCells::Mapped(mapping) => bytemuck::cast_slice(&mapping.map[..mapping.used_bytes]),
                BoxedCells::Quotient(_) => &[],
            },
        }
    }
}

impl DerefMut for Lines {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Line] {
        match &mut self.0 {
            Allocation::Heap(lines) => lines,
            Allocation::Boxed(cells) => match &mut **cells {
                BoxedCells::Mapped(mapping) => {
                    bytemuck::cast_slice_mut(&mut mapping.map[..mapping.used_bytes])
                }
                BoxedCells::Quotient(_) => &mut [],
            },
        }
    }
}
