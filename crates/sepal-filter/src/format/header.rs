//! The fixed-width encoding of filter and layer headers. Dumps, mirrors and some change records use it.

use bytes::BufMut;

use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::filter::Filter;
use crate::header::FilterHeader;
use crate::kind::{Family, Kind};
use crate::layer::{
    BlockedLayout, BloomLayout, CellType, LayerCounters, LayerHeader, Layout, NestedLayout, Shape,
    TableLayout,
};
use crate::options::Options;
use crate::quotient::QuotientLayout;

/// Set in the tag of the kind for [`Options::keeps_wide_hash`].
const WIDE_HASH_FLAG: u8 = 0x80;
/// Set in the tag of the kind for [`Options::requests_default_expansion`].
const EXPANSION_FLAG: u8 = 0x40;

impl Options {
    /// Appends the options to `output`, as they appear at the start of a filter's header.
    #[doc(hidden)]
    pub fn encode(&self, output: &mut Vec<u8>) {
        encode_kind_fields(self, output);
        output.put_u64_le(self.capacity);
        output.put_f64_le(self.error_rate);
        output.put_u64_le(self.seed);
        output.put_u16_le(self.expansion);
    }

    /// Decodes options, which must pass [`validate`](Self::validate) before they are used.
    #[doc(hidden)]
    pub fn decode(reader: &mut FieldReader) -> Result<Self, Error> {
        let mut options = decode_kind_fields(reader)?;
        options.capacity = reader.read_u64()?;
        options.error_rate = reader.read_f64()?;
        options.seed = reader.read_u64()?;
        options.expansion = reader.read_u16()?;
        Ok(options)
    }
}

impl Filter {
    /// Appends the encoded header to `output` without allocating a `FilterHeader`.
    #[doc(hidden)]
    pub fn encode_header(&self, output: &mut Vec<u8>) {
        encode_header(self.options(), self.layer_headers(), output);
    }
}

impl FilterHeader {
    /// Appends the encoded header to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) {
        encode_header(&self.options, self.layers.iter().copied(), output);
    }

    /// Decodes and validates a header.
    ///
    /// # Errors
    /// If the input is truncated or does not describe a valid filter.
    pub fn decode(reader: &mut FieldReader) -> Result<Self, Error> {
        let options = Options::decode(reader)?;
        let layer_count = reader.read_u16()?;
        let layers = (0..layer_count).map(|_| LayerHeader::decode(reader)).collect::<Result<_, Error>>()?;
        let header = Self { options, layers };
        header.validate()?;
        Ok(header)
    }
}

fn encode_header(
    options: &Options,
    layers: impl ExactSizeIterator<Item = LayerHeader>,
    output: &mut Vec<u8>,
) {
    options.encode(output);
    output.put_u16_le(layers.len() as u16);
    for layer in layers {
        layer.encode(output);
    }
}

/// Encodes the kind with its flags, and the options that only some kinds have.
pub(super) fn encode_kind_fields(options: &Options, output: &mut Vec<u8>) {
    let tag_index = output.len();
    encode_kind(options.kind, output);
    if options.keeps_wide_hash {
        output[tag_index] |= WIDE_HASH_FLAG;
    }
    if options.requests_default_expansion {
        output[tag_index] |= EXPANSION_FLAG;
    }
    match options.kind.family() {
        Family::Bloom => {}
        Family::Cuckoo => {
            output.put_u8(options.bucket_size);
            output.put_u16_le(options.max_iterations);
        }
    }
}

/// The inverse of [`encode_kind_fields`]. The caller must set the other options.
pub(super) fn decode_kind_fields(reader: &mut FieldReader) -> Result<Options, Error> {
    let tag = reader.read_u8()?;
    let mut options =
        Options::new(0, 0.0).kind(decode_kind(tag & !(WIDE_HASH_FLAG | EXPANSION_FLAG), reader)?);
    options.keeps_wide_hash = tag & WIDE_HASH_FLAG != 0;
    options.requests_default_expansion = tag & EXPANSION_FLAG != 0;
    match options.kind.family() {
        Family::Bloom => {}
        Family::Cuckoo => {
            options.bucket_size = reader.read_u8()?;
            options.max_iterations = reader.read_u16()?;
        }
    }
    Ok(options)
}

fn encode_kind(kind: Kind, output: &mut Vec<u8>) {
    match kind {
        Kind::Plain => output.put_u8(1),
        Kind::Classic => output.put_u8(2),
        Kind::Counting => output.put_u8(3),
        Kind::Deletable => output.put_u8(4),
        Kind::Window { seconds } => {
            output.put_u8(5);
            output.put_u32_le(seconds);
        }
        Kind::Cuckoo => output.put_u8(6),
        Kind::ClassicCuckoo => output.put_u8(7),
    }
}

fn decode_kind(tag: u8, reader: &mut FieldReader) -> Result<Kind, Error> {
    Ok(match tag {
        1 => Kind::Plain,
        2 => Kind::Classic,
        3 => Kind::Counting,
        4 => Kind::Deletable,
        5 => Kind::Window { seconds: reader.read_u32()? },
        6 => Kind::Cuckoo,
        7 => Kind::ClassicCuckoo,
        _ => return Err(Error::Malformed("the kind of filter is unknown to this version")),
    })
}

impl LayerHeader {
    /// Appends the encoded header to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) {
        output.put_slice(&encode_layout(self.shape.layout));
        output.put_u64_le(self.shape.line_count);
        output.put_u64_le(self.shape.capacity);
        self.counters.encode(output);
    }

    /// Decodes a header. The result must pass `Filter::validate_next_layer` before it is used.
    ///
    /// # Errors
    /// If the input is truncated, the layout is unknown, or a counter is out of range.
    pub fn decode(reader: &mut FieldReader) -> Result<Self, Error> {
        let layout = decode_layout(reader.read_array()?)?;
        let shape = Shape { layout, line_count: reader.read_u64()?, capacity: reader.read_u64()? };
        Ok(Self { shape, counters: LayerCounters::decode(reader)? })
    }
}

pub(super) fn encode_layout(layout: Layout) -> [u8; 4] {
    match layout {
        Layout::Bloom(BloomLayout::Blocked(BlockedLayout { cell_type, step_count, probe_count, salt })) => {
            let tag = match cell_type {
                CellType::Bit => 1,
                CellType::Counter => 2,
                CellType::MarkedBit => 3,
            };
            [tag, step_count, probe_count, salt]
        }
        Layout::Bloom(BloomLayout::Classic { probe_count, padding_words }) => {
            let [low, high] = probe_count.to_le_bytes();
            [4, padding_words, low, high]
        }
        Layout::Cuckoo(TableLayout::Nested(NestedLayout { fingerprint_bits, shift, padding_buckets })) => {
            [5, fingerprint_bits, shift, padding_buckets]
        }
        Layout::Cuckoo(TableLayout::Classic { bucket_size, shift }) => [6, bucket_size, shift, 0],
        Layout::Repeats => [7, 0, 0, 0],
        Layout::Quotient(QuotientLayout { slot_bits, segment_load }) => [8, slot_bits, segment_load, 0],
    }
}

pub(super) fn decode_layout(bytes: [u8; 4]) -> Result<Layout, Error> {
    Ok(match bytes {
        [tag @ 1..=3, step_count, probe_count, salt] => {
            BlockedLayout { cell_type: CellType::ALL[usize::from(tag) - 1], step_count, probe_count, salt }
                .into()
        }
        [4, padding_words, probe_count @ ..] => Layout::Bloom(BloomLayout::Classic {
            padding_words,
            probe_count: u16::from_le_bytes(probe_count),
        }),
        [5, fingerprint_bits, shift, padding_buckets] => {
            Layout::Cuckoo(TableLayout::Nested(NestedLayout { fingerprint_bits, shift, padding_buckets }))
        }
        [6, bucket_size, shift, 0] => Layout::Cuckoo(TableLayout::Classic { bucket_size, shift }),
        [7, 0, 0, 0] => Layout::Repeats,
        [8, slot_bits, segment_load, 0] => Layout::Quotient(QuotientLayout { slot_bits, segment_load }),
        _ => return Err(Error::Malformed("a layer's layout is unknown to this version")),
    })
}
