//! A filter as a sequence of chunks, each with a cursor: the header, then each layer's cells, oldest layer first.
//!
//! Classic filters use RedisBloom's format, in which a cursor is 1 plus the number of cell bytes so far. Other kinds
//! use Sepal's format, whose cursors count chunks and contain a *guard*: a digest of everything that must stay the
//! same for the chunks to be consistent, including the filter's identity. Insertions into a plain filter or a window
//! only add to its cells, so they may continue during a dump. Each chunk therefore includes its layer's counters, which
//! keeps the loaded filter from exceeding its capacity.

use bytes::BufMut;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::dump_layout::{ChunkCells, ChunkTarget, MAX_CHUNK_BYTES};
use super::redisbloom;
use crate::cuckoo::ExportedTables;
use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::filter::Filter;
use crate::header::FilterHeader;
use crate::kind::{DumpFormat, Family};
use crate::layer::{LayerCounters, LayerHeader, encode_counters_edit};

/// Interpreted as the item count at the start of a RedisBloom header, this is far above any real count.
const MAGIC: &[u8; 8] = b"SEPALDMP";
const VERSION: u8 = 2;
/// Marks a cursor of Sepal's format. Cursors stay below 2^53, the limit of exact integers in JavaScript.
const GUARD_FLAG: u64 = 1 << 52;
/// The cursor of the header of a dump in Sepal's format, without a guard. Each further chunk adds 1.
pub const SEPAL_HEADER_CURSOR: u64 = GUARD_FLAG;
/// The size of the layer counters and the checksum that follow the cells in a chunk of Sepal's format.
const TRAILER_BYTES: usize = LayerCounters::ENCODED_BYTES + 4;
/// The cursor bits that count chunks. They limit a dump to 4 TiB, and leave 30 bits for the guard.
const CHUNK_COUNT_MASK: u64 = (1 << 22) - 1;
/// The bits of a version 1 cursor that hold its guard.
const VERSION_1_GUARD_MASK: u64 = GUARD_FLAG - (1 << 28);

/// One chunk of a dump.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DumpChunk {
    /// The cursor with which the chunk is loaded, and with which the next chunk is requested.
    pub cursor: u64,
    /// The chunk's bytes.
    pub data: Vec<u8>,
}

/// The contents of a dump's first chunk.
pub struct DumpHeader {
    /// The validated header.
    pub header: FilterHeader,
    /// Whether the dumped filter had the possible-loss mark.
    pub has_possible_loss: bool,
}

/// The changes that loading a chunk makes to a filter.
pub struct ChunkUpdate<'a> {
    /// The layer to write to.
    pub layer_index: u16,
    /// The offset of `bytes` in that layer.
    pub offset: u64,
    /// The cells to write.
    pub bytes: &'a [u8],
    /// The edits to apply together with the cells.
    pub edits: Vec<u8>,
    /// The number of the dump's cell bytes that are missing after this chunk.
    pub unloaded_bytes: u64,
}

/// A filter that RedisBloom can load.
enum RedisBloomExport<'a> {
    Bloom(&'a Filter),
    Cuckoo(&'a Filter, ExportedTables<'a>),
}

impl RedisBloomExport<'_> {
    fn dump_chunk(&self, cursor: u64) -> Option<DumpChunk> {
        let Some(start) = cursor.checked_sub(1) else {
            let data = match self {
                Self::Bloom(filter) => redisbloom::encode_bloom_header(&filter.to_header()),
                Self::Cuckoo(filter, tables) => {
                    redisbloom::encode_cuckoo_header(filter.options(), tables, filter.removal_count())
                }
            };
            return Some(DumpChunk { cursor: 1, data });
        };
        let data = match self {
            Self::Bloom(filter) => filter.read_chunk_cells(start)?.bytes.into_owned(),
            Self::Cuckoo(_, tables) => {
                let (table_index, first_slot) = tables.locate_byte(start)?;
                let end_slot = tables.count_slots(table_index).min(first_slot + MAX_CHUNK_BYTES);
                tables.read_slots(table_index, first_slot as usize..end_slot as usize).into_owned()
            }
        };
        Some(DumpChunk { cursor: cursor + data.len() as u64, data })
    }
}

/// Whether the chunk with `cursor` is a dump's header.
#[must_use]
pub fn is_header_cursor(cursor: u64) -> bool {
    cursor == 1 || cursor & (GUARD_FLAG | CHUNK_COUNT_MASK) == GUARD_FLAG
}

impl Filter {
    /// The chunk after `cursor`. A dump starts with cursor 0 and ends with `None`.
    ///
    /// `identity` must differ between any two filters that one dump could read. RedisBloom's format cannot hold
    /// `identity` or `has_possible_loss`, so for a classic filter the caller must compare
    /// [`compute_classic_dump_version`](Self::compute_classic_dump_version) between chunks.
    #[doc(hidden)]
    pub fn dump_chunk(
        &self,
        cursor: u64,
        identity: u32,
        has_possible_loss: bool,
    ) -> Result<Option<DumpChunk>, Error> {
        if let Some(export) = self.export_for_redisbloom() {
            return Ok(export.dump_chunk(cursor));
        }
        let guard =
            GUARD_FLAG | (self.compute_version(identity, has_possible_loss) % GUARD_FLAG) & !CHUNK_COUNT_MASK;
        if cursor == 0 {
            return Ok(Some(DumpChunk { cursor: guard, data: self.encode_dump_header(has_possible_loss) }));
        }
        if cursor & !CHUNK_COUNT_MASK != guard {
            return Err(Error::Changed);
        }
        let start = self.find_chunk_end(cursor & CHUNK_COUNT_MASK);
        let Some(ChunkCells { layer_index, bytes, end }) = self.read_chunk_cells(start) else {
            return Ok(None);
        };
        let mut data = Vec::with_capacity(bytes.len() + TRAILER_BYTES);
        data.put_slice(&bytes);
        self.layers()[layer_index].counters.encode(&mut data);
        data.put_u32_le(compute_checksum(&[self.compute_layout_digest(), end], &data));
        Ok(Some(DumpChunk { cursor: cursor + 1, data }))
    }

    /// For a classic filter, a digest that changes with `identity` and with every change to its cells. `None` if
    /// the filter is dumped in Sepal's format.
    #[doc(hidden)]
    #[must_use]
    pub fn compute_classic_dump_version(&self, identity: u32) -> Option<u64> {
        Some(match self.export_for_redisbloom()? {
            RedisBloomExport::Bloom(_) => self.compute_version(identity, false),
            RedisBloomExport::Cuckoo(..) => {
                xxh3_64_with_seed(&self.revision().to_le_bytes(), identity.into())
            }
        })
    }

    /// Checks that `chunk` is the next chunk when `unloaded_bytes` are missing, and returns the changes to apply.
    #[doc(hidden)]
    pub fn decode_chunk<'a>(
        &self,
        unloaded_bytes: u64,
        cursor: u64,
        chunk: &'a [u8],
    ) -> Result<ChunkUpdate<'a>, Error> {
        let is_sepal_format = match self.kind().properties().dump_format {
            DumpFormat::Sepal => true,
            DumpFormat::RedisBloom => false,
            DumpFormat::SepalOrRedisBloom => cursor & GUARD_FLAG != 0,
        };
        let total_bytes = self.count_dump_offsets();
        let start = total_bytes.saturating_sub(unloaded_bytes);
        let cell_bytes = chunk.len().saturating_sub(if is_sepal_format { TRAILER_BYTES } else { 0 });
        let target = self.find_chunk_target(start, &chunk[..cell_bytes]);
        let end = target.as_ref().map_or(start + cell_bytes as u64, |target| target.end);
        let is_next_chunk = if is_sepal_format {
            cursor / GUARD_FLAG == 1 && self.find_chunk_end(cursor & CHUNK_COUNT_MASK) == end
        } else {
            cursor == 1 + end
        };
        if !is_next_chunk {
            return Err(Error::Malformed("the chunk is not the next one of this dump"));
        }
        let payload = if is_sepal_format { self.verify_chunk(cursor, end, chunk)? } else { chunk };
        let (bytes, trailer) = payload.split_at(cell_bytes);
        let ChunkTarget { layer_index, offset, shape, .. } = target?;
        let mut counters = self.layers()[layer_index].counters;
        if is_sepal_format {
            counters = LayerCounters::decode(&mut FieldReader::new(trailer))?;
            LayerHeader { shape, counters }.check_quotient_counters()?;
        } else if self.kind().family() == Family::Cuckoo {
            // RedisBloom's header has no item count per table. Each nonzero byte is one fingerprint.
            let item_count = bytes.iter().filter(|&&slot| slot != 0).count();
            counters.record_insertions(item_count as u64, item_count as i64);
        }
        Ok(ChunkUpdate {
            layer_index: layer_index as u16,
            offset,
            bytes,
            edits: encode_counters_edit(layer_index, counters),
            unloaded_bytes: total_bytes - end,
        })
    }

    /// Applies the next chunk of a dump to a filter that lacks `unloaded_bytes`, and reduces that count.
    #[doc(hidden)]
    pub fn load_chunk(&mut self, unloaded_bytes: &mut u64, cursor: u64, chunk: &[u8]) -> Result<(), Error> {
        let update = self.decode_chunk(*unloaded_bytes, cursor, chunk)?;
        self.layers_mut()[usize::from(update.layer_index)].write_bytes(update.offset, update.bytes)?;
        *unloaded_bytes = update.unloaded_bytes;
        self.apply_edits(&update.edits)
    }

    /// Returns `None` if the filter is dumped in Sepal's format.
    fn export_for_redisbloom(&self) -> Option<RedisBloomExport<'_>> {
        match self.kind().properties().dump_format {
            DumpFormat::Sepal => None,
            DumpFormat::RedisBloom => Some(RedisBloomExport::Bloom(self)),
            DumpFormat::SepalOrRedisBloom => {
                Some(RedisBloomExport::Cuckoo(self, ExportedTables::new(self.options(), self.layers())?))
            }
        }
    }

    fn encode_dump_header(&self, has_possible_loss: bool) -> Vec<u8> {
        /// Enough for a filter of two layers.
        const TYPICAL_HEADER_BYTES: usize = 144;
        let mut output = Vec::with_capacity(TYPICAL_HEADER_BYTES);
        output.put_slice(MAGIC);
        output.put_slice(&[VERSION, has_possible_loss.into()]);
        self.encode_header(&mut output);
        output.put_u32_le(compute_checksum(&[0], &output));
        output
    }

    /// A digest of everything that must not change during a dump.
    fn compute_version(&self, identity: u32, has_possible_loss: bool) -> u64 {
        let fields = [identity.into(), has_possible_loss.into(), self.revision()];
        xxh3_64_with_seed(fields.map(u64::to_le_bytes).as_flattened(), self.compute_layout_digest())
    }

    /// The part of the version that a loader can compute from the header.
    fn compute_layout_digest(&self) -> u64 {
        let options = self.options();
        let allows_inserts = options.kind.properties().allows_inserts_during_dump;
        // Setting up a streaming hasher would take longer than hashing the few fields of most filters.
        let mut fields = Vec::with_capacity(8 + 32 * self.layers().len());
        fields.put_f64_le(options.error_rate);
        for LayerHeader { shape, counters } in self.layer_headers() {
            let item_count = if allows_inserts { 0 } else { counters.item_count };
            // A quotient layer keeps its chunks until it has doubled.
            let (line_count, capacity) = match shape.find_quotient_geometry() {
                Some((layout, geometry)) => (layout.slot_bits.into(), geometry.count_doublings().into()),
                None => (shape.line_count, shape.capacity),
            };
            for field in [line_count, capacity, item_count, counters.metadata.to_bits()] {
                fields.put_u64_le(field);
            }
        }
        xxh3_64_with_seed(&fields, options.seed)
    }

    /// Verifies and strips the checksum of a chunk whose cells end at dump offset `end`. The layout digest ties the
    /// chunk to its header: version 2 has the digest in the checksum, and version 1 in the cursor.
    fn verify_chunk<'a>(&self, cursor: u64, end: u64, chunk: &'a [u8]) -> Result<&'a [u8], Error> {
        let digest = self.compute_layout_digest();
        match strip_checksum(&[digest, end], chunk) {
            Err(_) if (cursor ^ digest) & VERSION_1_GUARD_MASK == 0 => strip_checksum(&[end], chunk),
            result => result,
        }
    }
}

impl DumpHeader {
    /// Like [`decode`](Self::decode), but only for Sepal's format.
    ///
    /// # Errors
    /// If `chunk` is not exactly one valid header in that format.
    pub fn decode_sepal_format(chunk: &[u8]) -> Result<Self, Error> {
        if !chunk.starts_with(MAGIC) {
            return Err(Error::Malformed("the header is not in Sepal's format"));
        }
        Self::decode(chunk, Family::Bloom)
    }

    /// Decodes the first chunk of a dump. RedisBloom's headers do not identify their family, so `family` selects
    /// their format. A header in Sepal's format may be of either family.
    ///
    /// # Errors
    /// If `chunk` is not exactly one valid header.
    pub fn decode(chunk: &[u8], family: Family) -> Result<Self, Error> {
        let is_sepal_format = chunk.starts_with(MAGIC);
        let mut reader = FieldReader::new(if is_sepal_format { strip_checksum(&[0], chunk)? } else { chunk });
        let mut has_possible_loss = false;
        let header = if is_sepal_format {
            reader.read_bytes(MAGIC.len())?;
            match reader.read_u8()? {
                0 => return Err(Error::Malformed("the dump's format version is 0")),
                1 => {}
                VERSION => has_possible_loss = reader.read_bool()?,
                _ => return Err(Error::Malformed("the dump comes from a newer version of Sepal")),
            }
            FilterHeader::decode(&mut reader)?
        } else {
            match family {
                Family::Bloom => redisbloom::decode_bloom_header(&mut reader)?,
                Family::Cuckoo => redisbloom::decode_cuckoo_header(&mut reader)?,
            }
        };
        if !reader.is_empty() {
            return Err(Error::Malformed("the header is too long"));
        }
        Ok(Self { header, has_possible_loss })
    }
}

/// The checksum also covers `prefix`, which identifies the chunk's position and is not transmitted.
fn compute_checksum(prefix: &[u64], bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for field in prefix {
        hasher.update(&field.to_le_bytes());
    }
    hasher.update(bytes);
    hasher.finalize()
}

/// Verifies the checksum at the end of `chunk`, and returns the bytes before it.
fn strip_checksum<'a>(prefix: &[u64], chunk: &'a [u8]) -> Result<&'a [u8], Error> {
    match chunk.split_last_chunk() {
        Some((bytes, checksum)) if compute_checksum(prefix, bytes).to_le_bytes() == *checksum => Ok(bytes),
        _ => Err(Error::Malformed("the chunk fails its checksum")),
    }
}
