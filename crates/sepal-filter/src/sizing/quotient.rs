//! The error bound, the choice of parameters and the expected size of a quotient layer.
//!
//! An absent item matches an entry of `n` hash bits with probability `2^-n`, and no split changes `n`. With `2^d`
//! segments or more, a new entry has at least `5 + d + slot_bits - 1` bits. The `segment_load * 2^d` items that double
//! such a layer therefore add at most one *step* of `segment_load / 2^(4 + slot_bits)` to the error rate.

use crate::layer::{LINE_BYTES, LayerCounters, LayerHeader, Layout, Shape};
use crate::quotient::{
    Directory, Geometry, MAX_SEGMENT_BITS, QUOTIENT_COUNT, QuotientLayout, SEGMENT_LOAD_RANGE,
    SLOT_BITS_RANGE,
};

/// The first segment's items add one step. The first block then doubles eight times, each time before it takes the
/// items, which adds half a step. At the lowest load, 28 more doublings reach 2^40 items.
const MAX_STEP_COUNT: f64 = 1.0 + 8.0 * 0.5 + 28.0;
const ANCHOR_BITS: usize = 16;

fn compute_step_rate(layout: QuotientLayout) -> f64 {
    f64::from(layout.segment_load) / QUOTIENT_COUNT as f64 / (1u64 << (layout.slot_bits - 1)) as f64
}

/// The error rate that the layer exceeds at no size, wherever its items fall.
fn compute_max_quotient_rate(layout: QuotientLayout) -> f64 {
    MAX_STEP_COUNT * compute_step_rate(layout)
}

/// The expected error rate with `item_count` items.
pub(super) fn estimate_quotient_rate(layout: QuotientLayout, item_count: f64) -> f64 {
    let segment_count = item_count / f64::from(layout.segment_load);
    if segment_count <= 1.0 {
        return segment_count * compute_step_rate(layout);
    }
    let doubling_count = segment_count.log2().floor();
    let progress = segment_count / doubling_count.exp2() - 1.0;
    // The split of the first block is the last that doubles the layer at once.
    let abrupt_count = f64::from(MAX_SEGMENT_BITS + 1);
    let step_count = if doubling_count < abrupt_count {
        1.0 + doubling_count / 2.0 + progress / 2.0
    } else {
        // An item adds half as much if its block has already split, and the share of such blocks is `progress`.
        1.0 + abrupt_count / 2.0 + 0.75 * (doubling_count - abrupt_count) + progress * (1.0 - progress / 4.0)
    };
    step_count * compute_step_rate(layout)
}

/// The empty layer with the fewest bits per item that stays within `error_rate`, for a filter whose other layers hold
/// `used_capacity` items. Returns `None` if no slot is wide enough.
pub(super) fn size_quotient_layer(error_rate: f64, used_capacity: u64) -> Option<LayerHeader> {
    let find_narrowest_layout = |segment_load| {
        let mut layouts = SLOT_BITS_RANGE.map(|slot_bits| QuotientLayout { slot_bits, segment_load });
        layouts.find(|&layout| compute_max_quotient_rate(layout) <= error_rate)
    };
    let estimate_bits_per_item = |layout: &QuotientLayout| {
        let segment_bits = QUOTIENT_COUNT + ANCHOR_BITS + usize::from(layout.slot_bits);
        f64::from(layout.slot_bits) + segment_bits as f64 / f64::from(layout.segment_load)
    };
    let layouts = SEGMENT_LOAD_RANGE.filter_map(find_narrowest_layout);
    let layout = layouts.min_by(|a, b| estimate_bits_per_item(a).total_cmp(&estimate_bits_per_item(b)))?;
    let geometry = Geometry { segment_bits: 0, block_count: 1 };
    let shape = create_shape(layout, geometry, Directory::compute_empty_bytes(layout, geometry));
    let remaining_capacity = layout.compute_max_item_count().saturating_sub(used_capacity) as i64;
    Some(LayerHeader { shape, counters: LayerCounters { remaining_capacity, ..LayerCounters::default() } })
}

/// The expected shape of a layer with `item_count` items.
pub(super) fn forecast_quotient_shape(layout: QuotientLayout, item_count: u64) -> Shape {
    let segment_count = item_count.div_ceil(layout.segment_load.into()).max(1);
    let segment_bits = segment_count.next_power_of_two().ilog2().min(MAX_SEGMENT_BITS);
    let geometry = Geometry { segment_bits, block_count: segment_count.div_ceil(1 << segment_bits) };
    // The blocks that have split in this doubling cover half as many hashes as the others.
    let parent_count = 1 << geometry.block_count.ilog2();
    let split_count = geometry.block_count - parent_count;
    let compute_block_bytes =
        |share: u64| Directory::compute_block_bytes(layout, geometry, (item_count / share) as usize);
    let block_bytes = (parent_count - split_count) * compute_block_bytes(parent_count)
        + 2 * split_count * compute_block_bytes(2 * parent_count);
    create_shape(layout, geometry, size_of::<Directory>() as u64 + block_bytes)
}

fn create_shape(layout: QuotientLayout, geometry: Geometry, byte_count: u64) -> Shape {
    Shape {
        line_count: byte_count.div_ceil(LINE_BYTES),
        capacity: layout.compute_capacity(geometry),
        layout: Layout::Quotient(layout),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::MAX_CAPACITY;

    #[test]
    fn the_bound_covers_the_shortest_entries_of_every_size() {
        for segment_load in SEGMENT_LOAD_RANGE {
            let layout = QuotientLayout { slot_bits: 13, segment_load };
            let mut error_rate = 0.0;
            let mut item_count = 0;
            while item_count < MAX_CAPACITY {
                // Until the layer has doubled, new entries may have as few bits as this item's.
                let shape = forecast_quotient_shape(layout, item_count + 1);
                let doubling_count = layout.find_geometry(shape.capacity).unwrap().count_doublings();
                let added_count = item_count.max(segment_load.into()).min(MAX_CAPACITY - item_count);
                error_rate += added_count as f64 / f64::from(5 + doubling_count + 12).exp2();
                item_count += added_count;
                assert!(estimate_quotient_rate(layout, item_count as f64) <= error_rate * 1.000_001);
            }
            assert!(error_rate <= compute_max_quotient_rate(layout), "{layout:?} reaches {error_rate}");
        }
    }
}
