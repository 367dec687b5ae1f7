//! Validates headers from logs, snapshots and dumps. A layer that passes can be probed without a panic.

use super::cuckoo::create_classic_table_shape;
use crate::cuckoo::{MAX_FINGERPRINT_BITS, NestedTable, TAG_BITS};
use crate::error::Error;
use crate::header::FilterHeader;
use crate::kind::{Family, Kind, Structure};
use crate::layer::{
    BloomLayout, LINE_WORDS, LayerHeader, Layout, MAX_PROBES, MAX_STEPS, NestedLayout, Shape, TableLayout,
};
use crate::limits::{MAX_CAPACITY, MAX_LAYERS};
use crate::quotient::Directory;

/// More than RedisBloom uses for the smallest positive error rate.
const MAX_CLASSIC_PROBES: u16 = 1100;
/// 64 TiB, which keeps sums of sizes in bits, and sums of weights, far from overflow.
const MAX_LINES: u64 = 1 << 40;

impl FilterHeader {
    /// Checks a header from an untrusted source.
    ///
    /// # Errors
    /// If an option is out of range, or a layer is invalid for the kind of filter.
    pub fn validate(&self) -> Result<(), Error> {
        self.options.validate()?;
        let kind = self.options.kind;
        if !(1..=kind.max_layer_count()).contains(&self.layers.len())
            || !self.layers[0].shape.layout.stores_items()
        {
            return Err(Error::Malformed(
                "the layer count is out of range, or the first layer stores no items",
            ));
        }
        if kind.family() == Family::Cuckoo
            && self.layers.len() > MAX_LAYERS
            && self.layers.iter().any(|layer| layer.shape != self.layers[0].shape)
        {
            return Err(Error::Malformed(
                "a cuckoo filter with this many layers must have only equal tables",
            ));
        }
        if self.layers.iter().rev().skip(1).any(|layer| layer.shape.is_quotient()) {
            return Err(Error::Malformed("a quotient layer must be a filter's last layer"));
        }
        self.layers.iter().try_for_each(|layer| layer.validate(kind))
    }
}

impl LayerHeader {
    pub(crate) fn validate(&self, kind: Kind) -> Result<(), Error> {
        let Shape { line_count, capacity, layout } = self.shape;
        let min_capacity = u64::from(layout.stores_items());
        if !(1..=MAX_LINES).contains(&line_count) || !(min_capacity..=MAX_CAPACITY).contains(&capacity) {
            return Err(Error::Malformed("a layer's size or capacity is out of range"));
        }
        if !is_valid_layout(self.shape, kind) {
            return Err(Error::Malformed("a layer's layout is invalid for the kind of filter"));
        }
        self.counters.validate()?;
        self.check_quotient_counters()
    }
}

fn is_valid_layout(shape: Shape, kind: Kind) -> bool {
    let structure = kind.structure();
    match shape.layout {
        Layout::Bloom(BloomLayout::Blocked(layout)) => {
            structure == Structure::BlockedBloom(layout.cell_type)
                && (1..=MAX_STEPS).contains(&layout.step_count)
                && (1..=MAX_PROBES).contains(&layout.probe_count)
        }
        Layout::Bloom(BloomLayout::Classic { probe_count, padding_words }) => {
            structure == Structure::ClassicBloom
                && (1..=MAX_CLASSIC_PROBES).contains(&probe_count)
                && u64::from(padding_words) < LINE_WORDS
        }
        Layout::Cuckoo(TableLayout::Nested(NestedLayout { fingerprint_bits, shift, padding_buckets })) => {
            if structure != Structure::NestedCuckoo
                || !(TAG_BITS..=MAX_FINGERPRINT_BITS).contains(&fingerprint_bits)
            {
                return false;
            }
            let fitting_count = NestedTable::count_fitting_buckets(shape.line_count, fingerprint_bits);
            fitting_count.saturating_sub(padding_buckets.into()).unbounded_shr(shift.into()) > 0
        }
        Layout::Cuckoo(TableLayout::Classic { bucket_size, shift }) => {
            structure == Structure::ClassicCuckoo
                && create_classic_table_shape(bucket_size, shift) == Ok(shape)
        }
        Layout::Repeats => kind.family() == Family::Cuckoo,
        Layout::Quotient(_) => {
            let covers_directory =
                |(layout, geometry)| Directory::compute_empty_bytes(layout, geometry) <= shape.byte_count();
            kind == Kind::Plain && shape.find_quotient_geometry().is_some_and(covers_directory)
        }
    }
}
