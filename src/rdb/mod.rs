//! Reads the RDB format of Redis and Valkey, and converts RedisBloom's values to the chunks of a dump. It also
//! reads and writes the payloads of `DUMP` and `RESTORE`, each of which holds one value in that format.
//!
//! The reader makes one forward pass over any `BufRead`. Its memory use does not depend on the size of a value, and
//! no length from the input reaches an allocation unchecked. The checksum is at the end of a file, so everything
//! that the reader returns is unverified until [`FileReader::read_key`] has returned `None`.

mod error;
mod file;
mod input;
mod inspect;
mod lzf;
mod module;
mod payload;
mod payload_writer;
mod redisbloom;
mod skip;
mod string;
#[cfg(test)]
mod tests;
mod version;

pub(crate) use self::error::{RdbError, UnsupportedFilter};
pub(crate) use self::file::{FileReader, FileSummary, KeyRecord};
pub(crate) use self::inspect::{PayloadType, inspect_payload};
pub(crate) use self::payload::{FilterPayload, PayloadError, PayloadLimits, PayloadValue, read_payload};
pub(crate) use self::payload_writer::{estimate_payload_bytes, write_filter_payload, write_string_payload};
pub(crate) use self::redisbloom::{FilterType, HEADER_CURSOR};
