//! Writes the payloads of `DUMP`.
//!
//! A filter's payload is converted from the chunks of its dump. A dump in RedisBloom's format becomes RedisBloom's
//! module value, and any other dump becomes a value of Sepal's module type, with one string field per chunk.

use bytes::BufMut;
use sepal_filter::internal::{DumpChunk, Family, FieldReader};
use sepal_filter::{Error, Filter};

use super::file::{MODULE_TYPE, STRING_TYPE};
use super::input::compute_crc64;
use super::module::{DOUBLE_TAG, END_TAG, ModuleId, SEPAL_MODULE_ID, STRING_TAG, UNSIGNED_TAG};
use super::payload::FOOTER_BYTES;
use super::redisbloom::{HEADER_CURSOR, get_module_id};

/// Every Redis from 5.0 on, and every Valkey, restores this version.
const PAYLOAD_VERSION: u16 = 9;
/// An upper bound on the bytes outside the layers, and on those that each layer or each mebibyte of cells adds.
const MAX_OVERHEAD_BYTES: u64 = 128;

/// An upper bound on the size of the payload of `filter`, unless its dump appends tables to hold counted copies.
pub fn estimate_payload_bytes(filter: &Filter) -> u64 {
    filter.memory() + MAX_OVERHEAD_BYTES * (1 + filter.layers().len() as u64 + (filter.memory() >> 20))
}

pub fn write_string_payload(value: &[u8]) -> Vec<u8> {
    let mut output = Output(Vec::with_capacity(value.len() + 2 * FOOTER_BYTES));
    output.0.put_u8(STRING_TYPE);
    output.put_length(value.len() as u64);
    output.0.put_slice(value);
    output.finish()
}

/// Converts the dump of a filter of `family`, whose chunk after each cursor `read_chunk` returns. `capacity` is the
/// expected size of the payload.
pub fn write_filter_payload<E: From<Error>>(
    family: Family,
    capacity: usize,
    mut read_chunk: impl FnMut(u64) -> Result<Option<DumpChunk>, E>,
) -> Result<Vec<u8>, E> {
    let header = read_chunk(0)?.ok_or(Error::Changed)?;
    let mut cursor = header.cursor;
    let mut read_next_chunk = || -> Result<_, E> {
        Ok(read_chunk(cursor)?.map(|chunk| {
            cursor = chunk.cursor;
            chunk.data
        }))
    };
    let mut output = Output(Vec::with_capacity(capacity));
    if header.cursor == HEADER_CURSOR {
        output.begin_module_value(get_module_id(family));
        let mut header_fields = FieldReader::new(&header.data);
        match family {
            Family::Bloom => output.put_bloom_fields(&mut header_fields, read_next_chunk)?,
            Family::Cuckoo => output.put_cuckoo_fields(&mut header_fields, read_next_chunk)?,
        }
    } else {
        output.begin_module_value(SEPAL_MODULE_ID);
        let mut next_chunk = Some(header.data);
        while let Some(chunk) = next_chunk {
            output.begin_string_field(chunk.len() as u64);
            output.0.put_slice(&chunk);
            next_chunk = read_next_chunk()?;
        }
    }
    output.put_length(END_TAG);
    Ok(output.finish())
}

struct Output(Vec<u8>);

impl Output {
    /// The inverse of the reader's conversion of a Bloom filter.
    fn put_bloom_fields<E: From<Error>>(
        &mut self,
        header: &mut FieldReader,
        mut read_cells: impl FnMut() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        let item_count = header.read_u64()?;
        let [layer_count, flags, expansion] = [header.read_u32()?, header.read_u32()?, header.read_u32()?];
        self.put_unsigned_fields(&[item_count, layer_count.into(), flags.into(), expansion.into()]);
        for _ in 0..layer_count {
            let [byte_count, bit_count, layer_item_count] =
                [header.read_u64()?, header.read_u64()?, header.read_u64()?];
            let [error_rate, bits_per_item] = [header.read_f64()?, header.read_f64()?];
            let hash_count = header.read_u32()?;
            let capacity = header.read_u64()?;
            let log2_bit_count = header.read_u8()?;

            self.put_unsigned_fields(&[capacity]);
            self.put_double_field(error_rate);
            self.put_unsigned_fields(&[hash_count.into()]);
            self.put_double_field(bits_per_item);
            self.put_unsigned_fields(&[bit_count, log2_bit_count.into()]);
            self.put_cells_field(byte_count, &mut read_cells)?;
            self.put_unsigned_fields(&[layer_item_count]);
        }
        Ok(())
    }

    /// The inverse of the reader's conversion of a cuckoo filter.
    fn put_cuckoo_fields<E: From<Error>>(
        &mut self,
        header: &mut FieldReader,
        mut read_cells: impl FnMut() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        let [item_count, mut bucket_count, delete_count, table_count] =
            [header.read_u64()?, header.read_u64()?, header.read_u64()?, header.read_u64()?];
        let [bucket_size, max_iterations, expansion] =
            [header.read_u16()?, header.read_u16()?, header.read_u16()?].map(u64::from);
        self.put_unsigned_fields(&[table_count, bucket_count, item_count, delete_count]);
        self.put_unsigned_fields(&[bucket_size, max_iterations, expansion]);
        for _ in 0..table_count {
            self.put_unsigned_fields(&[bucket_count]);
            self.put_cells_field(bucket_count * bucket_size, &mut read_cells)?;
            bucket_count *= expansion;
        }
        Ok(())
    }

    /// Writes the chunks of one layer as one string of `byte_count` bytes.
    fn put_cells_field<E: From<Error>>(
        &mut self,
        byte_count: u64,
        mut read_cells: impl FnMut() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        self.begin_string_field(byte_count);
        let end = self.0.len() + byte_count as usize;
        while self.0.len() < end {
            self.0.put_slice(&read_cells()?.ok_or(Error::Changed)?);
        }
        Ok(())
    }

    fn begin_module_value(&mut self, id: ModuleId) {
        self.0.put_u8(MODULE_TYPE);
        self.put_length(id.0);
    }

    fn begin_string_field(&mut self, byte_count: u64) {
        self.put_length(STRING_TAG);
        self.put_length(byte_count);
    }

    fn put_unsigned_fields(&mut self, values: &[u64]) {
        for &value in values {
            self.put_length(UNSIGNED_TAG);
            self.put_length(value);
        }
    }

    fn put_double_field(&mut self, value: f64) {
        self.put_length(DOUBLE_TAG);
        self.0.put_f64_le(value);
    }

    fn put_length(&mut self, length: u64) {
        match length {
            0..0x40 => self.0.put_u8(length as u8),
            0x40..0x4000 => self.0.put_u16(0x4000 | length as u16),
            0x4000..=0xffff_ffff => {
                self.0.put_u8(0x80);
                self.0.put_u32(length as u32);
            }
            _ => {
                self.0.put_u8(0x81);
                self.0.put_u64(length);
            }
        }
    }

    fn finish(mut self) -> Vec<u8> {
        self.0.put_u16_le(PAYLOAD_VERSION);
        let checksum = compute_crc64(&self.0);
        self.0.put_u64_le(checksum);
        self.0
    }
}
