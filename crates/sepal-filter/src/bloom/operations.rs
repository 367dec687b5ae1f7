//! Runs the kernels on a layer with the fastest matcher that the CPU supports, and updates the layer's counters.

#![expect(clippy::inline_always, reason = "a call is a measurable part of a single-item operation")]

use super::kernels::{Contains, ContainsBatch, Count, Insert, InsertBatch, Kernel, Remove, ReplayShared};
use super::probe::PortableMatcher;
use crate::batch_mask::BatchMask;
use crate::hash::Hash;
use crate::layer::{AtomicCells, BloomLayout, EditKind, LayerCounters, Line, ReadLines};

/// The result of an insertion. `S` is a `BatchMask` for a batch, and a `bool` for one item.
#[derive(Clone, Copy, Default)]
pub(crate) struct Insertion<S> {
    /// The items of which at least one cell was zero.
    pub new_items: S,
    /// The items that the layer counted: all processed items in a weighted layer, and the new ones in any other.
    pub counted_items: S,
}

#[inline(always)]
fn run_kernel<K: Kernel>(kernel: K, layout: &BloomLayout, line_count: usize) -> K::Output {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = super::avx2::Avx2Support::detect() {
        return avx2.run_kernel(kernel, layout, line_count as u64);
    }
    kernel.dispatch::<PortableMatcher>(layout, line_count as u64)
}

#[inline]
pub(crate) fn contains(layout: &BloomLayout, lines: impl ReadLines, hash: Hash) -> bool {
    run_kernel(Contains { lines, hash }, layout, lines.line_count())
}

/// The subset of `mask` whose hashes the layer contains.
pub(crate) fn contains_batch(
    layout: &BloomLayout,
    lines: impl ReadLines,
    hashes: &[Hash],
    mask: BatchMask,
) -> BatchMask {
    run_kernel(ContainsBatch { lines, hashes, mask }, layout, lines.line_count())
}

/// The minimum of the counters of `hash`.
pub(crate) fn count(layout: &BloomLayout, lines: &[Line], hash: Hash) -> u8 {
    run_kernel(Count { lines, hash }, layout, lines.len())
}

/// Inserts `hash` regardless of the remaining capacity.
#[inline(always)]
pub(crate) fn insert(
    layout: &BloomLayout,
    lines: &mut [Line],
    counters: &mut LayerCounters,
    hash: Hash,
) -> Insertion<bool> {
    let line_count = lines.len();
    let (is_new, used_capacity) = run_kernel(Insert { lines, hash }, layout, line_count);
    let is_recorded = is_new || layout.is_weighted();
    counters.record_insertions(is_recorded.into(), used_capacity);
    Insertion { new_items: is_new, counted_items: is_recorded }
}

/// Inserts the `pending` hashes in order until they have used `capacity_limit`, and leaves the rest in `pending`.
pub(crate) fn insert_batch(
    layout: &BloomLayout,
    lines: &mut [Line],
    counters: &mut LayerCounters,
    hashes: &[Hash],
    pending: &mut BatchMask,
    capacity_limit: i64,
) -> Insertion<BatchMask> {
    let line_count = lines.len();
    let selected = *pending;
    let (new_items, used_capacity) =
        run_kernel(InsertBatch { lines, hashes, pending, capacity_limit }, layout, line_count);
    let counted_items = if layout.is_weighted() { selected.difference(*pending) } else { new_items };
    counters.record_insertions(counted_items.len() as u64, used_capacity);
    Insertion { new_items, counted_items }
}

/// Undoes one insertion of `hash`. Returns whether any of its cells could be changed.
pub(crate) fn remove(
    layout: &BloomLayout,
    lines: &mut [Line],
    counters: &mut LayerCounters,
    hash: Hash,
) -> bool {
    let line_count = lines.len();
    let (has_changed, freed_capacity) = run_kernel(Remove { lines, hash }, layout, line_count);
    if has_changed {
        counters.record_removal(freed_capacity);
    }
    has_changed
}

/// Inserts or removes `hashes`, as `kind` says. Their lines are prefetched at once, so there should be few of them.
pub(crate) fn replay_shared(layout: &BloomLayout, cells: AtomicCells, hashes: &[Hash], kind: EditKind) {
    run_kernel(ReplayShared { cells, hashes, kind }, layout, cells.line_count());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::batch_mask::CHUNK_LEN;
    use crate::layer::{BlockedLayout, CellType, Lines};
    use crate::test_support::create_seeded_config;

    fn run_with<K: Kernel>(is_portable: bool, kernel: K, layout: BloomLayout, line_count: u64) -> K::Output {
        if is_portable {
            kernel.dispatch::<PortableMatcher>(&layout, line_count)
        } else {
            run_kernel(kernel, &layout, line_count as usize)
        }
    }

    proptest! {
        #![proptest_config(create_seeded_config(200))]

        #[test]
        fn batch_kernels_agree_with_single_item_kernels_for_full_and_partial_masks(
            words in prop::collection::vec(any::<(u64, u64)>(), 1..=CHUNK_LEN),
            (step_count, probe_count, capacity_limit) in (1..4u8, 1..8u8, 1..600i64),
            // Every item at a multiple of this is left out of the mask.
            gap_period in prop::sample::select(vec![2, 40, CHUNK_LEN + 1]),
        ) {
            let hashes: &[Hash] = &words.iter().map(|&(low, high)| Hash { low, high }).collect::<Vec<_>>();
            let layout = BloomLayout::Blocked(BlockedLayout { cell_type: CellType::Bit, step_count, probe_count, salt: 3 });
            let mut mask = BatchMask::from_len(hashes.len());
            (gap_period - 1..hashes.len()).step_by(gap_period).for_each(|index| mask.remove(index));

            let mut expected_lines = Lines::allocate_zeroed(5).unwrap();
            let (mut expected_new, mut expected_pending) = (BatchMask::default(), mask);
            for index in mask.iter() {
                if (expected_new.len() as i64) < capacity_limit {
                    expected_pending.remove(index);
                    if run_kernel(Insert { lines: &mut expected_lines, hash: hashes[index] }, &layout, 5).0 {
                        expected_new.insert(index);
                    }
                }
            }
            let (mut lines, mut pending) = (Lines::allocate_zeroed(5).unwrap(), mask);
            let insert = InsertBatch { lines: &mut lines, hashes, pending: &mut pending, capacity_limit };
            prop_assert_eq!((run_kernel(insert, &layout, 5).0, pending), (expected_new, expected_pending));
            prop_assert_eq!(lines.as_bytes(), expected_lines.as_bytes());

            let found = contains_batch(&layout, &*lines, hashes, mask);
            prop_assert!(found.iter().eq(mask.iter().filter(|&index| contains(&layout, &*lines, hashes[index]))));
        }

        #[test]
        fn vector_matcher_sets_and_finds_the_same_cells_as_portable_matcher(
            words in prop::collection::vec(any::<(u64, u64)>(), 1..400),
            (step_count, probe_count, line_count) in (1..5u8, 1..8u8, 1..6u64),
        ) {
            let hashes: &[Hash] = &words.iter().map(|&(low, high)| Hash { low, high }).collect::<Vec<_>>();
            for (cell_type, capacity_limit) in CellType::ALL.into_iter().zip([150, 1 << 20, 1 << 20]) {
                let layout = BloomLayout::Blocked(BlockedLayout { cell_type, step_count, probe_count, salt: 3 });
                let insert_and_look_up = |is_portable| {
                    let mut lines = Lines::allocate_zeroed(line_count).unwrap();
                    let mut pending = BatchMask::from_len(hashes.len() / 2);
                    let insert = InsertBatch { lines: &mut lines, hashes, pending: &mut pending, capacity_limit };
                    let inserted = run_with(is_portable, insert, layout, line_count);
                    let lookup = ContainsBatch { lines: &*lines, hashes, mask: BatchMask::from_len(hashes.len()) };
                    let found = run_with(is_portable, lookup, layout, line_count);
                    (lines.as_bytes().to_vec(), inserted, pending, found)
                };
                prop_assert_eq!(insert_and_look_up(true), insert_and_look_up(false));
            }
        }
    }
}
