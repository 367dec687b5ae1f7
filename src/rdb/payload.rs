//! Reads the payloads of `RESTORE`: a type, a value, the RDB version and a CRC-64.
//!
//! A filter's cells are not kept. They are decompressed once to find the header, and again as they are loaded.

use sepal_filter::internal::{DumpHeader, SEPAL_HEADER_CURSOR};

use super::error::{RdbError, UnsupportedFilter};
use super::file::{MODULE_TYPE, STRING_TYPE, read_payload_type_code};
use super::input::{Input, compute_crc64};
use super::module::{ModuleId, SEPAL_MODULE_ID};
use super::redisbloom::{FilterType, HEADER_CURSOR, read_filter};
use super::version::is_supported_payload_version;

/// The version and the checksum.
pub(super) const FOOTER_BYTES: usize = 10;
/// More than any chunk of a dump in Sepal's format has. The largest is a header with 65,535 layers.
const MAX_SEPAL_CHUNK_BYTES: usize = 4 << 20;

/// The messages begin with Redis's, on which clients match.
#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("DUMP payload version or checksum are wrong")]
    InvalidFooter,
    #[error("Bad data format: the value is truncated at byte offset {offset}")]
    Truncated { offset: u64 },
    #[error("Bad data format: {0}")]
    Malformed(RdbError),
    #[error("Bad data format: data follows the value at byte offset {offset}")]
    TrailingData { offset: u64 },
    #[error("Bad data format: Sepal restores only filters and strings, and the value has RDB type {code}")]
    UnsupportedType { code: u8 },
    #[error("Bad data format: Sepal cannot restore version {version} of the module type {name}")]
    UnsupportedModule { name: String, version: u16 },
    #[error("Bad data format: Sepal cannot restore this filter: {0}")]
    UnsupportedFilter(#[from] UnsupportedFilter),
    #[error("Bad data format: {0}")]
    InvalidDump(#[from] sepal_filter::Error),
    #[error("the string is longer than the {max_bytes} bytes that a marker key can hold")]
    StringTooLong { max_bytes: usize },
    /// `min_bytes` is only a lower bound, because reading has stopped at the limit.
    #[error("the filter has at least {min_bytes} bytes of cells")]
    FilterTooLarge { min_bytes: u64 },
}

impl From<RdbError> for PayloadError {
    fn from(error: RdbError) -> Self {
        match error {
            RdbError::Truncated { offset } => Self::Truncated { offset },
            error => Self::Malformed(error),
        }
    }
}

/// The sizes beyond which [`read_payload`] stops decompressing.
#[derive(Clone, Copy)]
pub struct PayloadLimits {
    pub max_string_bytes: usize,
    pub max_cell_bytes: u64,
}

pub enum PayloadValue<'a> {
    String(Vec<u8>),
    Filter(FilterPayload<'a>),
}

pub struct FilterPayload<'a> {
    pub dump_header: DumpHeader,
    /// The payload without its footer.
    body: &'a [u8],
    /// The offset in `body` from which [`read_chunks`](Self::read_chunks) reads.
    start_offset: u64,
    format: ChunkFormat,
}

#[derive(Clone, Copy)]
enum ChunkFormat {
    RedisBloom(FilterType),
    Sepal { chunk_count: u64 },
}

/// Verifies the footer of `payload`, and reads a string entirely, or a filter's header.
pub fn read_payload(payload: &[u8], limits: PayloadLimits) -> Result<PayloadValue<'_>, PayloadError> {
    let body = strip_footer(payload).ok_or(PayloadError::InvalidFooter)?;
    let mut input = Input::new(body);
    match read_payload_type_code(&mut input)? {
        STRING_TYPE => {
            let max_bytes = limits.max_string_bytes;
            let mut value = Vec::new();
            input.read_string_chunks(|bytes| {
                append_within_limit(&mut value, bytes, max_bytes)
                    .ok_or(PayloadError::StringTooLong { max_bytes })
            })?;
            check_end(&input, body)?;
            Ok(PayloadValue::String(value))
        }
        MODULE_TYPE => {
            let filter = read_filter_header(&mut input, body, limits.max_cell_bytes)?;
            check_cell_bytes(filter.dump_header.header.byte_count(), limits.max_cell_bytes)?;
            Ok(PayloadValue::Filter(filter))
        }
        code => Err(PayloadError::UnsupportedType { code }),
    }
}

impl FilterPayload<'_> {
    /// Calls `visit` with the cursor and the bytes of each chunk of the filter's dump after the header.
    pub fn read_chunks(
        &self,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), sepal_filter::Error>,
    ) -> Result<(), PayloadError> {
        let mut input = Input::new(self.body);
        input.skip_bytes(self.start_offset)?;
        match self.format {
            ChunkFormat::RedisBloom(filter_type) => {
                let mut cursor = HEADER_CURSOR;
                read_filter(&mut input, filter_type, |cells| {
                    cursor += cells.len() as u64;
                    visit(cursor, cells).map_err(PayloadError::from)
                })??;
            }
            ChunkFormat::Sepal { chunk_count } => {
                for chunk_number in 1..=chunk_count {
                    visit(SEPAL_HEADER_CURSOR + chunk_number, &read_sepal_chunk(&mut input)?)?;
                }
                input.expect_end_of_fields()?;
            }
        }
        check_end(&input, self.body)
    }
}

/// Returns `None` if the version is unsupported or the checksum is wrong. As in Redis, a checksum of 0 is not verified.
fn strip_footer(payload: &[u8]) -> Option<&[u8]> {
    let (checksummed_bytes, checksum) = payload.split_last_chunk()?;
    let (body, version) = checksummed_bytes.split_last_chunk()?;
    let checksum = u64::from_le_bytes(*checksum);
    (is_supported_payload_version(u16::from_le_bytes(*version))
        && (checksum == 0 || checksum == compute_crc64(checksummed_bytes)))
    .then_some(body)
}

fn read_filter_header<'a>(
    input: &mut Input<&[u8]>,
    body: &'a [u8],
    max_cell_bytes: u64,
) -> Result<FilterPayload<'a>, PayloadError> {
    let module_id = ModuleId(input.read_length()?);
    if module_id == SEPAL_MODULE_ID {
        let dump_header = DumpHeader::decode_sepal_format(&read_sepal_chunk(input)?)?;
        let format = ChunkFormat::Sepal { chunk_count: dump_header.header.count_sepal_chunks() };
        return Ok(FilterPayload { dump_header, body, start_offset: input.offset(), format });
    }
    let (filter_type, family) = match FilterType::from_module_id(module_id) {
        Some(filter_type @ FilterType::RedisBloom { family, .. }) => (filter_type, family),
        Some(FilterType::Valkey) => return Err(UnsupportedFilter::Valkey.into()),
        None => {
            let name = module_id.decode_name().escape_ascii().to_string();
            return Err(PayloadError::UnsupportedModule { name, version: module_id.encoding_version() });
        }
    };
    let start_offset = input.offset();
    let mut cell_bytes = 0;
    let header_chunk = read_filter(input, filter_type, |cells| {
        cell_bytes += cells.len() as u64;
        check_cell_bytes(cell_bytes, max_cell_bytes)
    })??;
    let dump_header = DumpHeader::decode(&header_chunk, family)?;
    Ok(FilterPayload { dump_header, body, start_offset, format: ChunkFormat::RedisBloom(filter_type) })
}

fn read_sepal_chunk(input: &mut Input<&[u8]>) -> Result<Vec<u8>, PayloadError> {
    const TOO_LONG: sepal_filter::Error = sepal_filter::Error::Malformed("a chunk is too long");
    let mut chunk = Vec::new();
    input.read_string_field(|bytes| {
        append_within_limit(&mut chunk, bytes, MAX_SEPAL_CHUNK_BYTES)
            .ok_or(PayloadError::InvalidDump(TOO_LONG))
    })?;
    Ok(chunk)
}

fn append_within_limit(output: &mut Vec<u8>, bytes: &[u8], max_bytes: usize) -> Option<()> {
    (output.len() + bytes.len() <= max_bytes).then(|| output.extend_from_slice(bytes))
}

fn check_cell_bytes(cell_bytes: u64, max_cell_bytes: u64) -> Result<(), PayloadError> {
    if cell_bytes > max_cell_bytes {
        Err(PayloadError::FilterTooLarge { min_bytes: cell_bytes })
    } else {
        Ok(())
    }
}

fn check_end(input: &Input<&[u8]>, body: &[u8]) -> Result<(), PayloadError> {
    let offset = input.offset();
    if offset == body.len() as u64 { Ok(()) } else { Err(PayloadError::TrailingData { offset }) }
}
