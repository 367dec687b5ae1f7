//! The headers of RedisBloom's dumps, for Bloom and cuckoo filters.

use bytes::BufMut;

use crate::cuckoo::ExportedTables;
use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::header::FilterHeader;
use crate::kind::Kind;
use crate::layer::{LayerCounters, LayerHeader, LayerMetadata};
use crate::limits::{MAX_CLASSIC_TABLES, MAX_PORTABLE_TABLE_SLOTS};
use crate::options::Options;
use crate::sizing::{
    compute_classic_bits_per_item, compute_classic_probe_count, create_classic_shape,
    create_classic_table_shape, size_next_table,
};

const FLAG_UNROUNDED: u32 = 1;
const FLAG_64_BIT_HASH: u32 = 4;
const FLAG_NONSCALING: u32 = 8;

impl FilterHeader {
    /// Re-encodes a classic filter's dump header if a layer's item count exceeds its capacity, as it can in a union
    /// that Sepal 0.1.0 dumped. Returns `None` if the header needs no repair.
    #[must_use]
    pub fn repair_classic_dump(&self) -> Option<Vec<u8>> {
        let is_overfull = |layer: &LayerHeader| layer.counters.item_count > layer.shape.capacity;
        if self.options.kind != Kind::Classic || !self.layers.iter().any(is_overfull) {
            return None;
        }
        Some(encode_bloom_header(self))
    }
}

/// The format has one count per layer, from which a loader derives the remaining capacity. That count must cover
/// all set bits, which in an intersection are more than its items account for. It must also be within the
/// capacity, which a union can exceed: RedisBloom accepts such a layer, and then cannot load its own RDB file.
fn compute_exported_count(layer: &LayerHeader) -> u64 {
    (layer.estimate_load() as u64).min(layer.shape.capacity)
}

/// RedisBloom rejects a layer whose probe count does not follow from its error rate. That rate is `design_rate`, unless
/// another version of RedisBloom or Sepal sized the layer.
fn select_exported_rate(design_rate: f64, probe_count: u32) -> f64 {
    if u32::from(compute_classic_probe_count(design_rate)) == probe_count {
        return design_rate;
    }
    (0.5 - f64::from(probe_count)).exp2().max(0f64.next_up())
}

pub(super) fn encode_bloom_header(FilterHeader { options, layers }: &FilterHeader) -> Vec<u8> {
    let mut output = Vec::new();
    output.put_u64_le(layers.iter().map(compute_exported_count).sum());
    output.put_u32_le(layers.len() as u32);
    output.put_u32_le(
        FLAG_UNROUNDED | FLAG_64_BIT_HASH | if options.is_scaling() { 0 } else { FLAG_NONSCALING },
    );
    output.put_u32_le(if options.is_scaling() { options.expansion.into() } else { 2 });
    for (index, layer @ LayerHeader { shape, .. }) in layers.iter().enumerate() {
        let error_rate = select_exported_rate(options.compute_classic_layer_rate(index), shape.probe_count());
        output.put_u64_le(shape.dump_byte_count());
        output.put_u64_le(shape.dump_byte_count() * 8);
        output.put_u64_le(compute_exported_count(layer));
        output.put_f64_le(error_rate);
        output.put_f64_le(compute_classic_bits_per_item(error_rate));
        output.put_u32_le(shape.probe_count());
        output.put_u64_le(shape.capacity);
        output.put_u8(0);
    }
    output
}

pub(super) fn decode_bloom_header(reader: &mut FieldReader) -> Result<FilterHeader, Error> {
    let item_count = reader.read_u64()?;
    let layer_count = reader.read_u32()?;
    let flags = reader.read_u32()?;
    let expansion = reader.read_u32()?;
    if flags & FLAG_64_BIT_HASH == 0 {
        return Err(Error::Malformed(
            "the filter uses the 32-bit hash of an old RedisBloom; refill it instead",
        ));
    }
    let expansion = if flags & FLAG_NONSCALING == 0 {
        u16::try_from(expansion).map_err(|_| Error::Expansion)?
    } else {
        0
    };
    let mut options = Options { expansion, kind: Kind::Classic, ..Options::new(0, 0.0) };
    let mut layers = Vec::new();
    for index in 0..layer_count {
        let (layer, error_rate) = decode_bloom_layer(reader)?;
        if index == 0 {
            options.capacity = layer.shape.capacity;
            options.error_rate = if options.is_scaling() { error_rate * 2.0 } else { error_rate };
        }
        layers.push(layer);
    }
    let header = FilterHeader { options, layers };
    header.validate()?;
    if item_count != header.layers.iter().map(|layer| layer.counters.item_count).sum::<u64>() {
        return Err(Error::Malformed("the filter's item count is not the sum of its layers' item counts"));
    }
    Ok(header)
}

/// Returns a layer's header and the error rate for which the layer was sized.
fn decode_bloom_layer(reader: &mut FieldReader) -> Result<(LayerHeader, f64), Error> {
    let byte_count = reader.read_u64()?;
    let bit_count = reader.read_u64()?;
    let item_count = reader.read_u64()?;
    let error_rate = reader.read_f64()?;
    let _bits_per_item = reader.read_f64()?;
    let probe_count = reader.read_u32()?;
    let capacity = reader.read_u64()?;
    let log2_bit_count = reader.read_u8()?;
    let is_word_aligned = bit_count % 64 == 0 && byte_count == bit_count / 8;
    if !is_word_aligned || (log2_bit_count > 0 && 1u64.checked_shl(log2_bit_count.into()) != Some(bit_count))
    {
        return Err(Error::Malformed("a layer's byte count and bit count are inconsistent"));
    }
    let shape = create_classic_shape(bit_count / 64, probe_count.try_into().unwrap_or(0), capacity);
    let remaining_capacity = capacity.wrapping_sub(item_count).cast_signed();
    let counters = LayerCounters { item_count, remaining_capacity, metadata: LayerMetadata::default() };
    Ok((LayerHeader { shape, counters }, error_rate))
}

pub(super) fn encode_cuckoo_header(
    options: &Options,
    tables: &ExportedTables,
    removal_count: u64,
) -> Vec<u8> {
    let mut output = Vec::new();
    for field in [tables.count_items(), tables.count_buckets(0), removal_count, tables.table_count() as u64] {
        output.put_u64_le(field);
    }
    output.put_u16_le(tables.bucket_size().into());
    output.put_u16_le(options.max_iterations);
    output.put_u16_le(if options.is_scaling() { options.expansion.next_power_of_two() } else { 0 });
    output
}

/// The header has no item count per table, so items are counted as the table's chunks are loaded.
pub(super) fn decode_cuckoo_header(reader: &mut FieldReader) -> Result<FilterHeader, Error> {
    const INVALID_SIZES: Error =
        Error::Malformed("the bucket size, bucket count, table count or expansion is invalid");
    let _item_count = reader.read_u64()?;
    let bucket_count = reader.read_u64()?;
    let removal_count = reader.read_u64()?;
    let table_count = reader.read_u64()?;
    let bucket_size = reader.read_u16()?;
    let max_iterations = reader.read_u16()?;
    let expansion = reader.read_u16()?;
    let bucket_size = u8::try_from(bucket_size).map_err(|_| INVALID_SIZES)?;
    let do_tables_nest = bucket_count.is_power_of_two()
        && (expansion.is_power_of_two() || (expansion == 0 && table_count == 1));
    if !do_tables_nest || !(1..=MAX_CLASSIC_TABLES as u64).contains(&table_count) {
        return Err(INVALID_SIZES);
    }
    let mut shape = create_classic_table_shape(bucket_size, bucket_count.ilog2() as u8)?;
    let options =
        Options { expansion, bucket_size, max_iterations, ..Options::new(0, 0.0).kind(Kind::ClassicCuckoo) }
            .normalize_for_classic_table(shape);
    let mut layers =
        vec![LayerHeader::new_empty(shape).with_metadata(LayerMetadata::from_removal_count(removal_count))];
    for _ in 1..table_count {
        shape = size_next_table(shape, expansion, 0.0)?;
        layers.push(LayerHeader::new_empty(shape));
    }
    if shape.dump_byte_count() > MAX_PORTABLE_TABLE_SLOTS {
        return Err(Error::Malformed(
            "a table is larger than 4 GiB, so RedisBloom has stored items at truncated positions; refill it instead",
        ));
    }
    let header = FilterHeader { options, layers };
    header.validate()?;
    Ok(header)
}
