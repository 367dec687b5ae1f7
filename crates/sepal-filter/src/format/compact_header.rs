//! A shorter encoding of a filter header, for a server that logs one for each of millions of small filters.
//!
//! Integers are varints, and usual values are implied by flags. Every size is still stored, so decoding never runs the
//! sizing code.

use bytes::BufMut;

use super::header::{decode_kind_fields, decode_layout, encode_kind_fields, encode_layout};
use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::filter::Filter;
use crate::header::FilterHeader;
use crate::layer::{LayerCounters, LayerHeader, Shape};
use crate::options::Options;
use crate::varint::encode_varint;

/// The low bits of the flags. They are 0 if the error rate is stored, and else its position in [`IMPLIED_ERROR_RATES`].
const ERROR_RATE_MASK: u8 = 0x0F;
const HAS_EXPANSION: u8 = 0x10;
/// Without this flag the filter has one layer, which is empty and has the requested capacity.
const HAS_LAYER_LIST: u8 = 0x20;

const IMPLIED_ERROR_RATES: [f64; 9] = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9];
/// Part of the format, so it must not follow a change of the default expansion.
const IMPLIED_EXPANSION: u16 = 2;

const UNKNOWN_FLAGS: Error = Error::Malformed("the flags of a filter header are unknown to this version");

impl Filter {
    /// Appends the compact header to `output` without allocating a `FilterHeader`.
    #[doc(hidden)]
    pub fn encode_compact_header(&self, output: &mut Vec<u8>) {
        encode_header(self.options(), self.layer_headers(), output);
    }
}

impl FilterHeader {
    /// Appends the compact encoding of the header to `output`.
    pub fn encode_compact(&self, output: &mut Vec<u8>) {
        encode_header(&self.options, self.layers.iter().copied(), output);
    }

    /// Decodes and validates a compact header.
    ///
    /// # Errors
    /// If the input is truncated or does not describe a valid filter.
    pub fn decode_compact(reader: &mut FieldReader) -> Result<Self, Error> {
        let flags = reader.read_u8()?;
        if flags & !(ERROR_RATE_MASK | HAS_EXPANSION | HAS_LAYER_LIST) != 0 {
            return Err(UNKNOWN_FLAGS);
        }
        let mut options = decode_kind_fields(reader)?;
        options.capacity = reader.read_varint()?;
        options.error_rate = match usize::from(flags & ERROR_RATE_MASK).checked_sub(1) {
            Some(index) => *IMPLIED_ERROR_RATES.get(index).ok_or(UNKNOWN_FLAGS)?,
            None => reader.read_f64()?,
        };
        options.seed = reader.read_u64()?;
        options.expansion =
            if flags & HAS_EXPANSION == 0 { IMPLIED_EXPANSION } else { reader.read_varint()? };
        let layers = if flags & HAS_LAYER_LIST == 0 {
            let layout = decode_layout(reader.read_array()?)?;
            let shape = Shape { layout, line_count: reader.read_varint()?, capacity: options.capacity };
            vec![LayerHeader { shape, counters: create_implied_counters(options.capacity) }]
        } else {
            (0..reader.read_varint::<u16>()?).map(|_| decode_layer(reader)).collect::<Result<_, _>>()?
        };
        let header = Self { options, layers };
        header.validate()?;
        Ok(header)
    }
}

fn create_implied_counters(capacity: u64) -> LayerCounters {
    LayerCounters { remaining_capacity: capacity.cast_signed(), ..LayerCounters::default() }
}

fn encode_header(
    options: &Options,
    layers: impl ExactSizeIterator<Item = LayerHeader>,
    output: &mut Vec<u8>,
) {
    let flags_index = output.len();
    let mut flags = 0;
    output.push(flags);
    encode_kind_fields(options, output);
    encode_varint(options.capacity, output);
    match IMPLIED_ERROR_RATES.iter().position(|rate| rate.to_bits() == options.error_rate.to_bits()) {
        Some(index) => flags |= index as u8 + 1,
        None => output.put_f64_le(options.error_rate),
    }
    output.put_u64_le(options.seed);
    if options.expansion != IMPLIED_EXPANSION {
        flags |= HAS_EXPANSION;
        encode_varint(options.expansion.into(), output);
    }
    let layer_count = layers.len();
    let mut layers = layers.peekable();
    let is_implied = |layer: &LayerHeader| {
        layer_count == 1
            && layer.shape.capacity == options.capacity
            && layer.counters == create_implied_counters(options.capacity)
    };
    if let Some(layer) = layers.next_if(is_implied) {
        encode_layout_and_size(layer.shape, output);
    } else {
        flags |= HAS_LAYER_LIST;
        encode_varint(layer_count as u64, output);
        for layer in layers {
            encode_layout_and_size(layer.shape, output);
            encode_varint(layer.shape.capacity, output);
            layer.counters.encode_compact(output);
        }
    }
    output[flags_index] = flags;
}

fn encode_layout_and_size(shape: Shape, output: &mut Vec<u8>) {
    output.extend_from_slice(&encode_layout(shape.layout));
    encode_varint(shape.line_count, output);
}

fn decode_layer(reader: &mut FieldReader) -> Result<LayerHeader, Error> {
    let layout = decode_layout(reader.read_array()?)?;
    let shape = Shape { layout, line_count: reader.read_varint()?, capacity: reader.read_varint()? };
    Ok(LayerHeader { shape, counters: LayerCounters::decode_compact(reader)? })
}
