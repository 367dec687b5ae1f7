//! The inner loops of the operations on one Bloom layer.
//!
//! The batch kernels prefetch the lines of later items while they process earlier ones, so that many cache misses
//! overlap. Each is compiled twice, because counting through an entire chunk is cheaper than iterating over a mask.

#![expect(clippy::inline_always, reason = "a kernel must be compiled with its caller's target features")]

use std::borrow::Borrow;

use super::probe::{
    BlockedLocator, ClassicLocator, ConstLocator, Locator, Matcher, PortableMatcher, ProbePosition,
    insert_into_line,
};
use crate::batch_mask::{BatchMask, CHUNK_LEN};
use crate::hash::Hash;
use crate::layer::{
    AtomicCells, BloomLayout, COUNTER_MAX, CellType, EditKind, LINE_BITS, Line, ReadLines, get_counter,
    unpack_positions,
};

/// The number of lines by which prefetching runs ahead.
const PREFETCH_DISTANCE: usize = 32;

/// An operation on one layer, generic over locators and matchers. Implementations are inlined into a function that
/// is compiled for the matcher's instructions.
pub(super) trait Kernel: Sized {
    type Output;
    fn run<M: Matcher, L: Locator>(self, locator: L) -> Self::Output;

    /// Runs the kernel with the locator for `layout`.
    #[inline(always)]
    fn dispatch<M: Matcher>(self, layout: &BloomLayout, line_count: u64) -> Self::Output {
        const BIT: usize = CellType::Bit as usize;
        const COUNTER: usize = CellType::Counter as usize;
        const MARKED_BIT: usize = CellType::MarkedBit as usize;
        match *layout {
            BloomLayout::Blocked(blocked) => {
                let bits = BlockedLocator::<BIT>::new(line_count, blocked);
                let counters = BlockedLocator::<COUNTER>::new(line_count, blocked);
                let marked_bits = BlockedLocator::<MARKED_BIT>::new(line_count, blocked);
                match (blocked.cell_type, blocked.step_count, blocked.probe_count) {
                    (CellType::Bit, 1, 7) => self.run::<M, _>(ConstLocator::<_, 1, 7>(bits)),
                    (CellType::Bit, 1, 6) => self.run::<M, _>(ConstLocator::<_, 1, 6>(bits)),
                    (CellType::Bit, ..) => self.run::<M, _>(bits),
                    (CellType::Counter, 1, 6) => self.run::<M, _>(ConstLocator::<_, 1, 6>(counters)),
                    (CellType::Counter, ..) => self.run::<M, _>(counters),
                    (CellType::MarkedBit, 1, 7) => self.run::<M, _>(ConstLocator::<_, 1, 7>(marked_bits)),
                    (CellType::MarkedBit, ..) => self.run::<M, _>(marked_bits),
                }
            }
            // With one bit per step, vector instructions have no benefit.
            BloomLayout::Classic { probe_count, padding_words } => {
                let bit_count = line_count * LINE_BITS - u64::from(padding_words) * 64;
                self.run::<PortableMatcher, _>(ClassicLocator::new(bit_count, probe_count))
            }
        }
    }
}

/// Looks up one hash.
pub(super) struct Contains<R> {
    pub lines: R,
    pub hash: Hash,
}

impl<R: ReadLines> Kernel for Contains<R> {
    type Output = bool;

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) -> bool {
        let matcher = M::new(locator.probe_count());
        for step in 0..locator.step_count() {
            let position = locator.locate(self.hash, step);
            let line = self.lines.read_line(position.line_index);
            if !matcher.matches(L::CELL_TYPE, line.borrow(), position.cell_positions) {
                return false;
            }
        }
        true
    }
}

/// Finds the subset of `mask` (indexes into `hashes`) that the layer contains.
///
/// The kernel makes one pass per step, and drops an item at its first step that does not match. An absent item
/// therefore costs about one line, and no branch depends on a result.
pub(super) struct ContainsBatch<'a, R> {
    pub lines: R,
    pub hashes: &'a [Hash],
    pub mask: BatchMask,
}

impl<R: ReadLines> Kernel for ContainsBatch<'_, R> {
    type Output = BatchMask;

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) -> BatchMask {
        let mut mask = self.mask;
        for step in 0..locator.step_count() {
            let hash_count = self.hashes.len();
            mask = match mask.len() {
                0 => break,
                // Probing a few items needlessly costs less than iterating over the mask.
                len if len >= hash_count - hash_count / 16 => {
                    mask.intersection(self.probe_step::<M, L>(locator, step, 0..hash_count))
                }
                _ => self.probe_step::<M, L>(locator, step, mask.iter()),
            };
        }
        mask
    }
}

impl<R: ReadLines> ContainsBatch<'_, R> {
    /// Returns the subset of `indexes` whose hashes match at `step`.
    #[inline(always)]
    fn probe_step<M: Matcher, L: Locator>(
        &self,
        locator: L,
        step: usize,
        indexes: impl Iterator<Item = usize> + Clone,
    ) -> BatchMask {
        let Self { lines, hashes, .. } = *self;
        let matcher = M::new(locator.probe_count());
        let mut upcoming =
            indexes.clone().map(|index| locator.locate(hashes[index], step).prefetch_line(lines));
        let mut ring = [ProbePosition::default(); PREFETCH_DISTANCE];
        for (slot, position) in ring.iter_mut().zip(&mut upcoming) {
            *slot = position;
        }
        let mut match_flags = [0; CHUNK_LEN];
        for (probed_count, index) in indexes.enumerate() {
            let slot = &mut ring[probed_count % PREFETCH_DISTANCE];
            let line = lines.read_line(slot.line_index);
            match_flags[index % CHUNK_LEN] =
                matcher.matches(L::CELL_TYPE, line.borrow(), slot.cell_positions).into();
            if let Some(next_position) = upcoming.next() {
                *slot = next_position;
            }
        }
        BatchMask::from_flags(&match_flags, hashes.len())
    }
}

/// Inserts the `pending` hashes in order, and removes them from `pending`, until they have used `capacity_limit`.
pub(super) struct InsertBatch<'a> {
    pub lines: &'a mut [Line],
    pub hashes: &'a [Hash],
    pub pending: &'a mut BatchMask,
    pub capacity_limit: i64,
}

impl Kernel for InsertBatch<'_> {
    /// The items that were new, and the capacity used.
    type Output = (BatchMask, i64);

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) -> (BatchMask, i64) {
        let selected = *self.pending;
        let hash_count = self.hashes.len();
        if selected.len() == hash_count {
            self.insert_selected::<M, L>(locator, 0..hash_count)
        } else {
            self.insert_selected::<M, L>(locator, selected.iter())
        }
    }
}

impl InsertBatch<'_> {
    /// `indexes` are those in `pending`.
    #[inline(always)]
    fn insert_selected<M: Matcher, L: Locator>(
        self,
        locator: L,
        indexes: impl Iterator<Item = usize> + Clone,
    ) -> (BatchMask, i64) {
        let Self { lines, hashes, pending, capacity_limit } = self;
        let matcher = M::new(locator.probe_count());
        let mut prefetch_indexes = indexes.clone();
        let mut prefetch_hash = Hash::default();
        let mut prefetch_step = locator.step_count();
        // Yields every step of every selected hash, in order.
        let mut prefetch_next = |lines: &[Line]| {
            if prefetch_step == locator.step_count() || locator.step_count() == 1 {
                prefetch_hash = hashes[prefetch_indexes.next()?];
                prefetch_step = 0;
            }
            prefetch_step += 1;
            Some(locator.locate(prefetch_hash, prefetch_step - 1).prefetch_line(lines))
        };
        let mut ring = [ProbePosition::default(); PREFETCH_DISTANCE];
        for (slot, position) in ring.iter_mut().zip(std::iter::from_fn(|| prefetch_next(lines))) {
            *slot = position;
        }

        let mut new_flags = [0; CHUNK_LEN];
        let mut used_capacity = 0;
        let mut probed_count = 0;
        let mut stop_index = CHUNK_LEN;
        for index in indexes {
            if used_capacity >= capacity_limit {
                stop_index = index;
                break;
            }
            let (is_new, item_capacity) = insert_item(locator, matcher, lines, |lines, _| {
                let position = ring[probed_count % PREFETCH_DISTANCE];
                if let Some(next_position) = prefetch_next(lines) {
                    ring[probed_count % PREFETCH_DISTANCE] = next_position;
                }
                probed_count += 1;
                position
            });
            new_flags[index % CHUNK_LEN] = is_new.into();
            used_capacity += item_capacity;
        }
        *pending = pending.difference(BatchMask::from_len(stop_index));
        (BatchMask::from_flags(&new_flags, hashes.len()), used_capacity)
    }
}

/// Inserts one hash.
pub(super) struct Insert<'a> {
    pub lines: &'a mut [Line],
    pub hash: Hash,
}

impl Kernel for Insert<'_> {
    /// Whether the item was new, and the capacity used.
    type Output = (bool, i64);

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) -> (bool, i64) {
        insert_item(locator, M::new(locator.probe_count()), self.lines, |_, step| {
            locator.locate(self.hash, step)
        })
    }
}

/// Inserts an item at the position that `get_position` returns for each step. Returns whether the item was new, and
/// the capacity used.
#[inline(always)]
fn insert_item<L: Locator>(
    locator: L,
    matcher: impl Matcher,
    lines: &mut [Line],
    mut get_position: impl FnMut(&[Line], usize) -> ProbePosition,
) -> (bool, i64) {
    let mut is_new = false;
    let mut added_weight = 0;
    for step in 0..locator.step_count() {
        let position = get_position(lines, step);
        let (had_zero_cell, line_weight) =
            insert_into_line(locator, matcher, &mut lines[position.line_index], position);
        is_new |= had_zero_cell;
        added_weight += line_weight;
    }
    (is_new, if L::CELL_TYPE.is_weighted() { added_weight } else { is_new.into() })
}

/// Undoes one insertion of a hash. It has no effect on a layer of plain bits.
pub(super) struct Remove<'a> {
    pub lines: &'a mut [Line],
    pub hash: Hash,
}

impl Kernel for Remove<'_> {
    /// Whether any cell changed, and the capacity freed.
    type Output = (bool, i64);

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) -> (bool, i64) {
        if !L::CELL_TYPE.is_weighted() {
            return (false, 0);
        }
        let mut has_changed = false;
        let mut removed_weight = 0;
        for step in 0..locator.step_count() {
            let position = locator.locate(self.hash, step);
            let line = &mut self.lines[position.line_index];
            let (has_line_changed, line_weight) =
                L::CELL_TYPE.remove_weighted(line, position.cell_positions, locator.probe_count());
            has_changed |= has_line_changed;
            removed_weight += line_weight;
        }
        (has_changed, removed_weight)
    }
}

/// Finds the minimum of a hash's counters.
pub(super) struct Count<'a> {
    pub lines: &'a [Line],
    pub hash: Hash,
}

impl Kernel for Count<'_> {
    type Output = u8;

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) -> u8 {
        let mut min_count = COUNTER_MAX;
        for step in 0..locator.step_count() {
            let ProbePosition { line_index, cell_positions } = locator.locate(self.hash, step);
            for position in unpack_positions(cell_positions, locator.probe_count()) {
                min_count = min_count.min(get_counter(&self.lines[line_index], position));
            }
        }
        min_count
    }
}

/// Inserts or removes a few hashes, as `kind` says, in a layer that other threads are reading.
pub(super) struct ReplayShared<'a> {
    pub cells: AtomicCells<'a>,
    pub hashes: &'a [Hash],
    pub kind: EditKind,
}

impl Kernel for ReplayShared<'_> {
    type Output = ();

    #[inline(always)]
    fn run<M: Matcher, L: Locator>(self, locator: L) {
        let Self { cells, hashes, kind } = self;
        let matcher = M::new(locator.probe_count());
        for &hash in hashes {
            for step in 0..locator.step_count() {
                locator.locate(hash, step).prefetch_line(cells);
            }
        }
        // Collision marks and saturated counters make the result depend on the order, which must be the original's.
        for &hash in hashes {
            for step in 0..locator.step_count() {
                let position = locator.locate(hash, step);
                cells.update_line(
                    position.line_index,
                    #[inline(always)]
                    |line| {
                        if kind == EditKind::Insert {
                            insert_into_line(locator, matcher, line, position);
                        } else if L::CELL_TYPE.is_weighted() {
                            L::CELL_TYPE.remove_weighted(
                                line,
                                position.cell_positions,
                                locator.probe_count(),
                            );
                        }
                    },
                );
            }
        }
    }
}
