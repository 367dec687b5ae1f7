//! The framing of an RDB file: the magic number, the opcodes between keys, and the checksum.

use std::io::BufRead;

use super::error::RdbError;
use super::input::Input;
use super::module::ModuleId;
use super::redisbloom::{FilterType, HeaderResult, read_filter};
use super::skip::{HashTemplates, find_layout, skip_value};
use super::version::{MAGIC_BYTES, Version};

pub(super) const STRING_TYPE: u8 = 0;
pub(super) const MODULE_TYPE: u8 = 7;
const OPCODE_WITHOUT_PAYLOAD: u8 = 241;
const OPCODE_HASH_TEMPLATE: u8 = 242;
/// Redis stores a key's metadata under this opcode, and Valkey a slot import.
const OPCODE_VENDOR_METADATA: u8 = 243;
const OPCODE_SLOT_INFO: u8 = 244;
const OPCODE_FUNCTION: u8 = 245;
const OPCODE_MODULE_AUX: u8 = 247;
const OPCODE_IDLE_TIME: u8 = 248;
const OPCODE_FREQUENCY: u8 = 249;
const OPCODE_AUX: u8 = 250;
const OPCODE_TABLE_SIZES: u8 = 251;
const OPCODE_EXPIRY_MS: u8 = 252;
const OPCODE_EXPIRY_SECONDS: u8 = 253;
const OPCODE_SELECT_DATABASE: u8 = 254;
const OPCODE_END: u8 = 255;
/// `redis-cli --rdb -` leaves the replication protocol's hexadecimal end marker after the checksum.
const END_MARKER_BYTES: usize = 40;

pub struct KeyRecord {
    pub db: u64,
    pub key: Vec<u8>,
    /// Whether `key` is only the first mebibyte of the key.
    pub is_key_truncated: bool,
    /// The Unix time in milliseconds at which the key expires.
    pub expiry_ms: Option<u64>,
    /// `None` if the value is not a filter.
    pub filter_type: Option<FilterType>,
}

/// The properties of a file that has been read to its end.
pub struct FileSummary {
    /// `false` if the stored checksum is 0, which means that the server did not compute one.
    pub has_checksum: bool,
    /// Whether the file is the base of an AOF, whose other files hold later writes.
    pub is_aof_base: bool,
    /// The database that is selected when a replication stream follows the file. Only a replica's stream relies on it.
    pub stream_db: u32,
}

pub struct FileReader<R> {
    input: Input<R>,
    version: Version,
    db: u64,
    templates: HashTemplates,
    /// Whether the input is at the fields of the filter that `read_key` returned last.
    has_unread_filter: bool,
    /// Whether the input is at the value of the string key that `read_key` returned last.
    has_unread_string: bool,
    summary: FileSummary,
}

impl<R: BufRead> FileReader<R> {
    pub fn new(reader: R) -> Result<Self, RdbError> {
        let mut input = Input::new(reader);
        let version = Version::from_magic(&input.read_up_to(MAGIC_BYTES)?)?;
        let summary = FileSummary { has_checksum: false, is_aof_base: false, stream_db: 0 };
        Ok(Self {
            input,
            version,
            db: 0,
            templates: HashTemplates::default(),
            has_unread_filter: false,
            has_unread_string: false,
            summary,
        })
    }

    /// Returns the next key, or `None` once the checksum has been verified. If the key holds a filter, the caller may
    /// then call [`Self::read_filter`], and if it holds a string, [`Self::read_string`]. Every other value is skipped.
    pub fn read_key(&mut self) -> Result<Option<KeyRecord>, RdbError> {
        if std::mem::take(&mut self.has_unread_filter) {
            self.input.skip_fields()?;
        }
        if std::mem::take(&mut self.has_unread_string) {
            self.input.skip_string()?;
        }
        let mut expiry_ms = None;
        loop {
            let offset = self.input.offset();
            match self.input.read_u8()? {
                OPCODE_END => return self.verify_checksum().map(|()| None),
                OPCODE_SELECT_DATABASE => self.db = self.input.read_length()?,
                OPCODE_EXPIRY_MS => {
                    expiry_ms = Some(i64::from_le_bytes(self.input.read_array()?).max(0) as u64);
                }
                OPCODE_EXPIRY_SECONDS => {
                    expiry_ms = Some(u64::from(u32::from_le_bytes(self.input.read_array()?)) * 1000);
                }
                code @ OPCODE_WITHOUT_PAYLOAD.. => self.read_metadata(code, offset)?,
                code => return self.read_key_record(code, offset, expiry_ms).map(Some),
            }
        }
    }

    /// Reads the filter that [`Self::read_key`] has just returned, and passes its cells to `visit` in chunks of at most
    /// one mebibyte. The chunks are a valid dump only if the result is a header.
    pub fn read_filter<E: From<RdbError>>(
        &mut self,
        filter_type: FilterType,
        visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<HeaderResult, E> {
        debug_assert!(self.has_unread_filter);
        self.has_unread_filter = false;
        read_filter(&mut self.input, filter_type, visit)
    }

    pub fn has_unread_string(&self) -> bool {
        self.has_unread_string
    }

    /// Reads the string that [`Self::read_key`] has just returned, and returns at most its first mebibyte.
    pub fn read_string(&mut self) -> Result<Vec<u8>, RdbError> {
        debug_assert!(self.has_unread_string);
        self.has_unread_string = false;
        Ok(self.input.read_string_prefix()?.bytes)
    }

    /// Returns the CRC-64 of all bytes that have been read.
    pub fn compute_checksum(&mut self) -> Result<u64, RdbError> {
        self.input.compute_checksum()
    }

    /// Checks that the input ends after the checksum. [`Self::read_key`] must have returned `None`.
    pub fn finish(mut self) -> Result<FileSummary, RdbError> {
        let offset = self.input.offset();
        let trailer = self.input.read_up_to(END_MARKER_BYTES + 1)?;
        let is_end_marker = trailer.len() == END_MARKER_BYTES && trailer.iter().all(u8::is_ascii_hexdigit);
        if trailer.is_empty() || is_end_marker {
            Ok(self.summary)
        } else {
            Err(RdbError::TrailingData { offset })
        }
    }

    fn read_key_record(
        &mut self,
        code: u8,
        offset: u64,
        expiry_ms: Option<u64>,
    ) -> Result<KeyRecord, RdbError> {
        let layout = match code {
            MODULE_TYPE => None,
            _ => Some(find_layout(self.version, code).ok_or(RdbError::UnknownType { offset, code })?),
        };
        let key = self.input.read_string_prefix()?;
        let mut filter_type = None;
        if code == STRING_TYPE {
            self.has_unread_string = true;
        } else if let Some(layout) = layout {
            skip_value(&mut self.input, layout, &self.templates)?;
        } else {
            filter_type = FilterType::from_module_id(ModuleId(self.input.read_length()?));
            match filter_type {
                Some(_) => self.has_unread_filter = true,
                None => self.input.skip_fields()?,
            }
        }
        Ok(KeyRecord {
            db: self.db,
            key: key.bytes,
            is_key_truncated: key.is_truncated,
            expiry_ms,
            filter_type,
        })
    }

    /// Reads the payload of an opcode that affects neither the database nor the expiry of a key.
    fn read_metadata(&mut self, code: u8, offset: u64) -> Result<(), RdbError> {
        let input = &mut self.input;
        match (code, self.version) {
            (OPCODE_AUX, _) => {
                match &input.read_string_prefix()?.bytes[..] {
                    b"aof-base" => self.summary.is_aof_base = input.read_string_prefix()?.bytes == b"1",
                    b"repl-stream-db" => {
                        let digits = input.read_string_prefix()?.bytes;
                        self.summary.stream_db = String::from_utf8_lossy(&digits).parse().unwrap_or(0);
                    }
                    _ => input.skip_string()?,
                }
                Ok(())
            }
            (OPCODE_TABLE_SIZES, _) => input.skip_lengths(2),
            (OPCODE_FREQUENCY, _) => input.skip_bytes(1),
            (OPCODE_IDLE_TIME, _) => input.skip_lengths(1),
            (OPCODE_MODULE_AUX, _) => {
                input.skip_lengths(3)?;
                input.skip_fields()
            }
            (OPCODE_FUNCTION, _) => input.skip_string(),
            (OPCODE_SLOT_INFO, _) => input.skip_lengths(3),
            (OPCODE_VENDOR_METADATA, Version::Redis(13..)) => skip_key_metadata(input),
            (OPCODE_VENDOR_METADATA, Version::Valkey(_)) => {
                input.skip_string()?;
                input.skip_sequence(|slot_range| slot_range.skip_lengths(2))
            }
            (OPCODE_HASH_TEMPLATE, Version::Redis(15..)) => self.templates.read_definition(input),
            (OPCODE_WITHOUT_PAYLOAD, Version::Redis(16..)) => Ok(()),
            _ => Err(RdbError::UnknownType { offset, code }),
        }
    }

    fn verify_checksum(&mut self) -> Result<(), RdbError> {
        let offset = self.input.offset();
        let computed = self.input.compute_checksum()?;
        let stored = u64::from_le_bytes(self.input.read_array()?);
        self.summary.has_checksum = stored != 0;
        if self.summary.has_checksum && stored != computed {
            return Err(RdbError::ChecksumMismatch { offset, stored, computed });
        }
        Ok(())
    }
}

/// Reads the type code at the start of a `DUMP` payload, and skips any key metadata before it.
pub(super) fn read_payload_type_code(input: &mut Input<impl BufRead>) -> Result<u8, RdbError> {
    let code = input.read_u8()?;
    if code != OPCODE_VENDOR_METADATA {
        return Ok(code);
    }
    skip_key_metadata(input)?;
    input.read_u8()
}

/// Skips the payload of Redis's [`OPCODE_VENDOR_METADATA`].
fn skip_key_metadata(input: &mut Input<impl BufRead>) -> Result<(), RdbError> {
    input.skip_sequence(|class| {
        class.skip_bytes(4)?;
        class.skip_fields()
    })
}
