//! Loads the lines that a batch will write, without any access to the filter.

#![expect(clippy::inline_always, reason = "a kernel must be compiled with its caller's target features")]

use std::ptr;

use super::kernels::Kernel;
use super::probe::{Locator, Matcher, PortableMatcher};
use crate::cpu::prefetch_for_write;
use crate::hash::Hash;
use crate::layer::{BloomLayout, Line};

/// More lines would evict the first ones from the cache before they are used.
const MAX_LINE_COUNT: usize = 4096;

/// The address and the layout of a layer. A thread can use it while another holds the filter's lock, and even after the
/// layer has been freed, because a prefetch accesses no memory.
#[derive(Clone, Copy)]
pub struct InsertPrefetcher {
    layout: BloomLayout,
    address: usize,
    line_count: u64,
}

struct PrefetchBatch<'a> {
    lines: *const Line,
    hashes: &'a [Hash],
}

impl InsertPrefetcher {
    pub(crate) fn new(layout: BloomLayout, lines: &[Line]) -> Self {
        Self { layout, address: lines.as_ptr().addr(), line_count: lines.len() as u64 }
    }

    /// Starts loading the lines into which `hashes` would be inserted.
    pub fn prefetch_lines(&self, hashes: &[Hash]) {
        PrefetchBatch { lines: ptr::without_provenance(self.address), hashes }
            .dispatch::<PortableMatcher>(&self.layout, self.line_count);
    }
}

impl Kernel for PrefetchBatch<'_> {
    type Output = ();

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) {
        for &hash in self.hashes.iter().take(MAX_LINE_COUNT / locator.step_count().max(1)) {
            for step in 0..locator.step_count() {
                prefetch_for_write(self.lines.wrapping_add(locator.locate(hash, step).line_index));
            }
        }
    }
}
