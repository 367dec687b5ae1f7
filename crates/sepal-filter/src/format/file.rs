//! One filter as a file: a preamble, one record per chunk of its dump, and an end record.
//!
//! Each record's checksum covers all preceding data, so a missing or reordered record is also detected. Readers and
//! writers hold one chunk in memory at a time.

use std::io::{self, Read, Write};

use super::dump::{DumpChunk, DumpHeader};
use crate::error::Error;
use crate::filter::Filter;
use crate::kind::Family;

const MAGIC: &[u8; 8] = b"SEPALFLT";
const VERSION: u8 = 2;
/// Far above the chunk sizes of Sepal and of RedisBloom.
const MAX_CHUNK_BYTES: usize = 64 << 20;

/// Why a filter could not be read from a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The reader failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The input does not start with the format's magic bytes.
    #[error("it is not a filter that Sepal exported")]
    NotAFilter,
    /// The file has the given format version, which this version of the crate cannot read.
    #[error("it has format version {0}, which needs a newer Sepal")]
    Newer(u8),
    /// The file ends after the given number of bytes, before its end record.
    #[error("it is cut short at byte {0}; copy or export it again")]
    Truncated(u64),
    /// The record at the given byte offset is corrupt.
    #[error("the record at byte {0} is damaged; copy or export the file again")]
    Damaged(u64),
    /// The records are intact, but they describe no valid filter, or the allocation for the filter failed.
    #[error(transparent)]
    Filter(#[from] Error),
}

impl Filter {
    /// Writes the filter, including its seed, in the format of `sepal export`.
    ///
    /// ```
    /// use sepal_filter::{Filter, Options};
    ///
    /// let mut blocked = Filter::new(&Options::new(1000, 0.001))?;
    /// blocked.insert("mallory")?;
    /// let mut file = Vec::new();
    /// blocked.write_to(&mut file)?;
    /// assert!(Filter::read_from(file.as_slice())?.contains("mallory"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If writing to `output` fails.
    pub fn write_to(&self, output: impl Write) -> io::Result<()> {
        let mut writer = FileWriter::new(output, self.kind().family(), false)?;
        let mut cursor = 0;
        while let Some(chunk) = self.dump_chunk(cursor, 0, false).map_err(io::Error::other)? {
            writer.write_chunk(chunk.cursor, &chunk.data)?;
            cursor = chunk.cursor;
        }
        writer.finish()
    }

    /// Reads the output of [`write_to`](Self::write_to) or `sepal export`, to the end of `input`.
    ///
    /// # Errors
    /// If `input` is not exactly one complete, intact filter, or the allocation fails.
    pub fn read_from(input: impl Read) -> Result<Self, FileError> {
        const INCOMPLETE: Error = Error::Malformed("the file is missing chunks of its filter");
        let mut reader = FileReader::new(input)?;
        let first_chunk = reader.read_chunk()?.ok_or(INCOMPLETE)?;
        let header = DumpHeader::decode(&first_chunk.data, reader.family())?.header;
        let mut filter = Self::allocate(&header)?;
        let mut unloaded_bytes = header.dump_byte_count();
        while let Some(chunk) = reader.read_chunk()? {
            filter.load_chunk(&mut unloaded_bytes, chunk.cursor, &chunk.data)?;
        }
        if unloaded_bytes == 0 { Ok(filter) } else { Err(INCOMPLETE.into()) }
    }
}

/// Writes the chunks of a dump as a file.
pub struct FileWriter<W> {
    output: W,
    checksum: crc32fast::Hasher,
}

impl<W: Write> FileWriter<W> {
    /// Writes the preamble.
    ///
    /// # Errors
    /// If writing to `output` fails.
    pub fn new(output: W, family: Family, has_possible_loss: bool) -> io::Result<Self> {
        let family_tag = match family {
            Family::Bloom => 0,
            Family::Cuckoo => 1,
        };
        let mut writer = Self { output, checksum: crc32fast::Hasher::new() };
        writer.write_checksummed(MAGIC)?;
        writer.write_checksummed(&[VERSION, family_tag, has_possible_loss.into()])?;
        Ok(writer)
    }

    /// Writes one record.
    ///
    /// # Errors
    /// If `chunk` is longer than 64 MiB, or writing fails.
    pub fn write_chunk(&mut self, cursor: u64, chunk: &[u8]) -> io::Result<()> {
        if chunk.len() > MAX_CHUNK_BYTES {
            return Err(io::Error::other(format!("a chunk is longer than {MAX_CHUNK_BYTES} bytes")));
        }
        self.write_checksummed(&cursor.to_le_bytes())?;
        self.write_checksummed(&(chunk.len() as u32).to_le_bytes())?;
        self.write_checksummed(chunk)?;
        self.output.write_all(&self.checksum.clone().finalize().to_le_bytes())
    }

    /// Writes the end record and flushes the output.
    ///
    /// # Errors
    /// If writing fails.
    pub fn finish(mut self) -> io::Result<()> {
        self.write_chunk(0, &[])?;
        self.output.flush()
    }

    fn write_checksummed(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.output.write_all(bytes)
    }
}

/// Reads the chunks of a dump from a file.
pub struct FileReader<R> {
    input: R,
    checksum: crc32fast::Hasher,
    offset: u64,
    family: Family,
    has_possible_loss: bool,
}

impl<R: Read> FileReader<R> {
    /// Reads the preamble.
    ///
    /// # Errors
    /// If reading fails, or `input` does not start with a valid preamble.
    pub fn new(input: R) -> Result<Self, FileError> {
        let checksum = crc32fast::Hasher::new();
        let mut reader = Self { input, checksum, offset: 0, family: Family::Bloom, has_possible_loss: false };
        if !MAGIC.starts_with(&reader.read_up_to(MAGIC.len())?) {
            return Err(FileError::NotAFilter);
        }
        let [version, family_tag] = reader.read_array()?;
        if version > VERSION {
            return Err(FileError::Newer(version));
        }
        reader.family = match (version, family_tag) {
            (1.., 0) => Family::Bloom,
            (1.., 1) => Family::Cuckoo,
            _ => return Err(FileError::Damaged(MAGIC.len() as u64)),
        };
        reader.checksum.update(MAGIC);
        reader.checksum.update(&[version, family_tag]);
        if version >= 2 {
            let [flag] = reader.read_array()?;
            reader.checksum.update(&[flag]);
            reader.has_possible_loss = flag.try_into().map_err(|_| FileError::Damaged(reader.offset - 1))?;
        }
        Ok(reader)
    }

    /// The family of the commands that dumped the chunks.
    pub fn family(&self) -> Family {
        self.family
    }

    /// Whether the filter had the possible-loss mark. Version 1 does not record it.
    pub fn has_possible_loss(&self) -> bool {
        self.has_possible_loss
    }

    /// Reads the next chunk. Returns `None` at the end record.
    ///
    /// # Errors
    /// If reading fails, the record is truncated or corrupt, or data follows the end record.
    pub fn read_chunk(&mut self) -> Result<Option<DumpChunk>, FileError> {
        let record_offset = self.offset;
        let cursor_bytes = self.read_array()?;
        let length_bytes = self.read_array()?;
        let length = u32::from_le_bytes(length_bytes) as usize;
        if length > MAX_CHUNK_BYTES {
            return Err(FileError::Damaged(record_offset));
        }
        let data = self.read_up_to(length)?;
        for field in [&cursor_bytes[..], &length_bytes, &data] {
            self.checksum.update(field);
        }
        if u32::from_le_bytes(self.read_array()?) != self.checksum.clone().finalize() {
            return Err(FileError::Damaged(record_offset));
        }
        match u64::from_le_bytes(cursor_bytes) {
            0 if self.read_up_to(1)?.is_empty() => Ok(None),
            0 => Err(FileError::Damaged(self.offset - 1)),
            cursor => Ok(Some(DumpChunk { cursor, data })),
        }
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], FileError> {
        self.read_up_to(N)?.try_into().map_err(|_| FileError::Truncated(self.offset))
    }

    /// Returns fewer than `length` bytes only at the end of the input, which the next read then reports. The buffer
    /// grows as bytes arrive, because `length` may be corrupt.
    fn read_up_to(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.offset += self.input.by_ref().take(length as u64).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::kind::Kind;
    use crate::options::Options;

    fn export_filter(filter: &Filter) -> Vec<u8> {
        let mut file = Vec::new();
        filter.write_to(&mut file).unwrap();
        file
    }

    fn create_grown_filter(kind: Kind) -> Filter {
        let mut filter = Filter::new(&Options::new(50, 0.01).kind(kind).seed(7)).unwrap();
        filter.insert_many((0..300u32).map(u32::to_le_bytes)).unwrap();
        filter
    }

    #[test]
    fn every_kind_round_trips() {
        use Kind::{Classic, ClassicCuckoo, Counting, Cuckoo, Deletable, Plain, Window};
        for kind in [Plain, Classic, Counting, Deletable, Window { seconds: 3600 }, Cuckoo, ClassicCuckoo] {
            let file = export_filter(&create_grown_filter(kind));
            let copy = Filter::read_from(file.as_slice()).unwrap();
            assert!((0..300u32).all(|item| copy.contains(item.to_le_bytes())), "{kind:?}");
            assert!(export_filter(&copy) == file, "{kind:?}");
        }
    }

    #[test]
    fn truncation_bit_flips_and_trailing_bytes_are_errors() {
        // A classic filter's chunks have no checksums of their own.
        let mut file = export_filter(&create_grown_filter(Kind::Classic));
        for length in 0..file.len() {
            let result = Filter::read_from(&file[..length]);
            assert_matches!(result, Err(FileError::Truncated(offset)) if offset == length as u64, "length {length}");
        }
        for bit in 0..file.len() * 8 {
            file[bit / 8] ^= 1 << (bit % 8);
            assert!(Filter::read_from(file.as_slice()).is_err(), "bit {bit}");
            file[bit / 8] ^= 1 << (bit % 8);
        }
        file.push(0);
        assert_matches!(Filter::read_from(file.as_slice()), Err(FileError::Damaged(_)));
    }

    #[test]
    fn valid_records_with_a_missing_chunk_are_an_error() {
        let header = create_grown_filter(Kind::Plain).dump_chunk(0, 0, false).unwrap().unwrap();
        let mut file = Vec::new();
        let mut writer = FileWriter::new(&mut file, Family::Bloom, false).unwrap();
        writer.write_chunk(header.cursor, &header.data).unwrap();
        writer.finish().unwrap();
        assert_matches!(Filter::read_from(file.as_slice()), Err(FileError::Filter(_)));
    }
}
