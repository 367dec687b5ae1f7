//! The mutable state of a layer other than its cells, and its encoding.

use bytes::BufMut;

use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::limits::MAX_CAPACITY;
use crate::varint::encode_varint;

/// The bound on the magnitude of `remaining_capacity`. A dump may contain any value up to this, so updates saturate
/// to keep the counters valid when they are logged.
const MAX_REMAINING_CAPACITY: i64 = (1 << 62) - 1;

/// The counters that describe a layer's contents without a scan of its cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LayerCounters {
    /// The number of recorded insertions minus the number of removals.
    pub item_count: u64,
    /// In capacity units: weight in a weighted layer, and items in any other. The layer accepts new items while
    /// this is positive.
    pub(crate) remaining_capacity: i64,
    pub(crate) metadata: LayerMetadata,
}

/// One stored word that holds an expiry time in a window filter, and otherwise a removal count with an inexact
/// flag. A window supports neither removals nor set operations, so no layer needs both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LayerMetadata(u64);

impl LayerMetadata {
    const INEXACT_BIT: u64 = 1 << 63;
    /// No removals, and the inexact flag set.
    pub const INEXACT: Self = Self(Self::INEXACT_BIT);

    pub fn from_expiry_ms(expiry_ms: u64) -> Self {
        Self(expiry_ms)
    }

    pub fn from_removal_count(removal_count: u64) -> Self {
        Self(removal_count & !Self::INEXACT_BIT)
    }

    /// The Unix time at which a window's layer expires.
    #[inline]
    pub fn expiry_ms(self) -> u64 {
        self.0
    }

    pub fn removal_count(self) -> u64 {
        self.0 & !Self::INEXACT_BIT
    }

    /// Whether a counting layer's cells may be higher than its items account for.
    pub fn is_inexact(self) -> bool {
        self.0 & Self::INEXACT_BIT != 0
    }

    /// The stored representation.
    pub fn to_bits(self) -> u64 {
        self.0
    }
}

impl LayerCounters {
    pub(crate) const ENCODED_BYTES: usize = 24;

    /// The Unix time at which the layer expires. It has no meaning unless the layer belongs to a window filter.
    #[must_use]
    pub fn window_expiry_ms(self) -> u64 {
        self.metadata.expiry_ms()
    }

    #[inline]
    pub(crate) fn record_insertions(&mut self, item_count: u64, used_capacity: i64) {
        self.item_count = MAX_CAPACITY.min(self.item_count + item_count);
        self.remaining_capacity = (self.remaining_capacity - used_capacity).max(-MAX_REMAINING_CAPACITY);
    }

    pub(crate) fn record_removal(&mut self, freed_capacity: i64) {
        self.item_count = self.item_count.saturating_sub(1);
        self.remaining_capacity = (self.remaining_capacity + freed_capacity).min(MAX_REMAINING_CAPACITY);
        self.metadata.0 = self.metadata.0.wrapping_add(1);
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let valid_capacities = -MAX_REMAINING_CAPACITY..=MAX_REMAINING_CAPACITY;
        if self.item_count > MAX_CAPACITY || !valid_capacities.contains(&self.remaining_capacity) {
            return Err(Error::Malformed("a layer's item count or remaining capacity is out of range"));
        }
        Ok(())
    }

    pub(crate) fn encode(&self, output: &mut Vec<u8>) {
        output.put_u64_le(self.item_count);
        output.put_i64_le(self.remaining_capacity);
        output.put_u64_le(self.metadata.to_bits());
    }

    pub(crate) fn decode(reader: &mut FieldReader) -> Result<Self, Error> {
        let counters = Self {
            item_count: reader.read_u64()?,
            remaining_capacity: reader.read_u64()?.cast_signed(),
            metadata: LayerMetadata(reader.read_u64()?),
        };
        counters.validate()?;
        Ok(counters)
    }

    /// A negative `remaining_capacity` is rare, and takes ten bytes.
    pub(crate) fn encode_compact(&self, output: &mut Vec<u8>) {
        for value in [self.item_count, self.remaining_capacity.cast_unsigned(), self.metadata.to_bits()] {
            encode_varint(value, output);
        }
    }

    /// The result must pass [`validate`](Self::validate) before it is used.
    pub(crate) fn decode_compact(reader: &mut FieldReader) -> Result<Self, Error> {
        Ok(Self {
            item_count: reader.read_varint()?,
            remaining_capacity: reader.read_varint::<u64>()?.cast_signed(),
            metadata: LayerMetadata(reader.read_varint()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_at_their_limits_stay_valid_after_updates() {
        let [mut highest, mut lowest] =
            [MAX_REMAINING_CAPACITY, -MAX_REMAINING_CAPACITY].map(|remaining_capacity| LayerCounters {
                item_count: MAX_CAPACITY,
                remaining_capacity,
                ..LayerCounters::default()
            });
        highest.record_removal(1);
        lowest.record_insertions(1, 1);
        assert_eq!((highest.validate(), lowest.validate()), (Ok(()), Ok(())));
    }
}
