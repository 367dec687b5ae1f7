//! Converts RedisBloom's values to the header and the chunks that `SCANDUMP` returns for the same filter.
//!
//! A layer's item count follows its cells, so the header is known only after all cells have been read.

use std::io::BufRead;

use bytes::BufMut;
use sepal_filter::internal::{DumpHeader, Family};
use sepal_filter::{MAX_CLASSIC_LAYERS, MAX_CLASSIC_TABLES};

use super::error::{RdbError, UnsupportedFilter};
use super::input::Input;
use super::module::ModuleId;

/// The cursor of the header. The cursor of any other chunk adds the number of cell bytes up to the chunk's end.
pub const HEADER_CURSOR: u64 = 1;
const BLOOM_TYPE_NAME: &[u8; 9] = b"MBbloom--";
const CUCKOO_TYPE_NAME: &[u8; 9] = b"MBbloomCF";
const CURRENT_ENCODING_VERSION: u16 = 4;
/// The expansion of a Bloom filter whose encoding does not store one.
const DEFAULT_EXPANSION: u64 = 2;

/// A module type that holds a filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterType {
    RedisBloom { family: Family, encoding_version: u16 },
    Valkey,
}

impl FilterType {
    pub(super) fn from_module_id(id: ModuleId) -> Option<Self> {
        let family = match &id.decode_name() {
            BLOOM_TYPE_NAME => Family::Bloom,
            CUCKOO_TYPE_NAME => Family::Cuckoo,
            b"bloomfltr" => return Some(Self::Valkey),
            _ => return None,
        };
        Some(Self::RedisBloom { family, encoding_version: id.encoding_version() })
    }
}

/// The module type in which RedisBloom stores a filter of `family`.
pub(super) fn get_module_id(family: Family) -> ModuleId {
    match family {
        Family::Bloom => const { ModuleId::new(BLOOM_TYPE_NAME, CURRENT_ENCODING_VERSION) },
        Family::Cuckoo => const { ModuleId::new(CUCKOO_TYPE_NAME, CURRENT_ENCODING_VERSION) },
    }
}

/// The validated first chunk of a dump, or the reason why the filter has none.
pub type HeaderResult = Result<Vec<u8>, UnsupportedFilter>;

/// Reads a filter's value to its end, and passes its cells to `visit` in chunks that never span two layers.
pub(super) fn read_filter<E: From<RdbError>>(
    input: &mut Input<impl BufRead>,
    filter_type: FilterType,
    visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<HeaderResult, E> {
    let FilterType::RedisBloom { family, encoding_version } = filter_type else {
        return Ok(reject_filter(input, UnsupportedFilter::Valkey)?);
    };
    match (family, encoding_version) {
        (Family::Bloom, 1..=CURRENT_ENCODING_VERSION) => read_bloom_filter(input, encoding_version, visit),
        (Family::Cuckoo, CURRENT_ENCODING_VERSION) => read_cuckoo_filter(input, visit),
        // Version 0 of a Bloom filter always has the 32-bit hash. An older cuckoo filter does not store its
        // parameters, and a wrong guess would cause false negatives.
        _ => Ok(reject_filter(input, UnsupportedFilter::EncodingVersion(encoding_version))?),
    }
}

fn reject_filter(
    input: &mut Input<impl BufRead>,
    reason: UnsupportedFilter,
) -> Result<HeaderResult, RdbError> {
    input.skip_fields()?;
    Ok(Err(reason))
}

fn read_bloom_filter<E: From<RdbError>>(
    input: &mut Input<impl BufRead>,
    encoding_version: u16,
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<HeaderResult, E> {
    let item_count = input.read_unsigned_field()?;
    let layer_count = input.read_unsigned_field()?;
    if layer_count > MAX_CLASSIC_LAYERS as u64 {
        return Ok(reject_filter(input, UnsupportedFilter::TooManyLayers(layer_count))?);
    }
    let flags = if encoding_version >= 2 { input.read_unsigned_field()? } else { 0 };
    let expansion = if encoding_version >= 4 { input.read_unsigned_field()? } else { DEFAULT_EXPANSION };

    let mut header = HeaderBuilder::default();
    header.bytes.put_u64_le(item_count);
    header.put_narrow::<4>("layer count", layer_count);
    header.put_narrow::<4>("option flags", flags);
    header.put_narrow::<4>("expansion", expansion);
    for _ in 0..layer_count {
        let capacity = input.read_unsigned_field()?;
        let error_rate = input.read_double_field()?;
        let hash_count = input.read_unsigned_field()?;
        let bits_per_item = input.read_double_field()?;
        let bit_count = input.read_unsigned_field()?;
        let log2_bit_count = input.read_unsigned_field()?;
        let byte_count = input.read_string_field(&mut visit)?;
        let layer_item_count = input.read_unsigned_field()?;

        header.layer_sizes.push(byte_count);
        header.bytes.put_u64_le(byte_count);
        header.bytes.put_u64_le(bit_count);
        header.bytes.put_u64_le(layer_item_count);
        header.bytes.put_f64_le(error_rate);
        header.bytes.put_f64_le(bits_per_item);
        header.put_narrow::<4>("hash count", hash_count);
        header.bytes.put_u64_le(capacity);
        header.put_narrow::<1>("bit count exponent", log2_bit_count);
    }
    input.expect_end_of_fields()?;
    Ok(header.validate(Family::Bloom))
}

fn read_cuckoo_filter<E: From<RdbError>>(
    input: &mut Input<impl BufRead>,
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<HeaderResult, E> {
    let table_count = input.read_unsigned_field()?;
    if table_count > MAX_CLASSIC_TABLES as u64 {
        return Ok(reject_filter(input, UnsupportedFilter::TooManyLayers(table_count))?);
    }
    let bucket_count = input.read_unsigned_field()?;
    let item_count = input.read_unsigned_field()?;
    let delete_count = input.read_unsigned_field()?;
    let bucket_size = input.read_unsigned_field()?;

    let mut header = HeaderBuilder::default();
    for field in [item_count, bucket_count, delete_count, table_count] {
        header.bytes.put_u64_le(field);
    }
    header.put_narrow::<2>("bucket size", bucket_size);
    header.put_narrow::<2>("iteration limit", input.read_unsigned_field()?);
    header.put_narrow::<2>("expansion", input.read_unsigned_field()?);
    for _ in 0..table_count {
        let table_bucket_count = input.read_unsigned_field()?;
        let byte_count = input.read_string_field(&mut visit)?;
        if table_bucket_count.checked_mul(bucket_size) != Some(byte_count) {
            header.error = Some(UnsupportedFilter::LayerSize);
        }
        header.layer_sizes.push(byte_count);
    }
    input.expect_end_of_fields()?;
    Ok(header.validate(Family::Cuckoo))
}

/// Collects a dump's header. An error is deferred, so that the caller still reads the value to its end.
#[derive(Default)]
struct HeaderBuilder {
    bytes: Vec<u8>,
    /// The number of cell bytes that the value has for each layer.
    layer_sizes: Vec<u64>,
    error: Option<UnsupportedFilter>,
}

impl HeaderBuilder {
    /// Appends a field that has 64 bits in the value, but only `BYTES` bytes in the header.
    fn put_narrow<const BYTES: usize>(&mut self, name: &'static str, value: u64) {
        if value >> (8 * BYTES) != 0 {
            self.error = Some(UnsupportedFilter::FieldRange { name, value });
        }
        self.bytes.put_slice(&value.to_le_bytes()[..BYTES]);
    }

    fn validate(self, family: Family) -> HeaderResult {
        if let Some(error) = self.error {
            return Err(error);
        }
        let header = DumpHeader::decode(&self.bytes, family)?.header;
        if !header.layers.iter().map(|layer| layer.shape.dump_byte_count()).eq(self.layer_sizes) {
            return Err(UnsupportedFilter::LayerSize);
        }
        Ok(header.repair_classic_dump().unwrap_or(self.bytes))
    }
}
