//! The errors of reading RDB data.

use std::io;

use sepal_filter::{MAX_CLASSIC_LAYERS, MAX_CLASSIC_TABLES};

/// An error after which reading cannot continue. Each `offset` counts bytes from the start of the input.
#[derive(Debug, thiserror::Error)]
pub enum RdbError {
    #[error("read failed at byte offset {offset}")]
    Io { offset: u64, source: io::Error },
    #[error("the file is empty")]
    Empty,
    #[error("the file is not an RDB file: it has neither REDIS nor VALKEY and a version at byte offset 0")]
    UnknownMagic,
    #[error("the file is an append-only file (AOF) or its manifest; write an RDB file with BGSAVE")]
    AppendOnlyFile,
    #[error(
        "the file has Valkey's VCS compression wrapper, which is not supported; \
         save it again after CONFIG SET rdbcompression yes"
    )]
    ValkeyCompression,
    #[error("RDB version {number} is not supported; the files of Redis 7.0 to 8.12 and Valkey up to 9.2 are")]
    UnsupportedVersion { number: u16 },
    #[error("the file is truncated: it ends at byte offset {offset}")]
    Truncated { offset: u64 },
    #[error("unknown type or opcode {code} at byte offset {offset}")]
    UnknownType { offset: u64, code: u8 },
    #[error("invalid length or string encoding {byte:#04x} at byte offset {offset}")]
    InvalidEncoding { offset: u64, byte: u8 },
    #[error("invalid LZF data at byte offset {offset}")]
    InvalidLzf { offset: u64 },
    #[error("unexpected field tag {tag} at byte offset {offset}")]
    UnexpectedTag { offset: u64, tag: u64 },
    #[error("undefined hash template {id} at byte offset {offset}")]
    UnknownTemplate { offset: u64, id: u64 },
    #[error("more than {max_count} hash templates at byte offset {offset}")]
    TooManyTemplates { offset: u64, max_count: usize },
    #[error("checksum mismatch at byte offset {offset}: stored {stored:#018x}, computed {computed:#018x}")]
    ChecksumMismatch { offset: u64, stored: u64, computed: u64 },
    #[error(
        "data follows the checksum at byte offset {offset}, as in an append-only file (AOF) with an RDB preamble; \
         write an RDB file with BGSAVE"
    )]
    TrailingData { offset: u64 },
}

/// Why a well-formed value is not a filter that Sepal can load. Reading continues with the next key.
#[derive(Debug, thiserror::Error)]
pub enum UnsupportedFilter {
    #[error("its type is Valkey's bloomfltr, which has another hash and layout; refill it instead")]
    Valkey,
    #[error("its encoding version {0} is not supported")]
    EncodingVersion(u16),
    #[error(
        "it has {0} layers, and the limit is {MAX_CLASSIC_LAYERS} for a Bloom filter and {MAX_CLASSIC_TABLES} for a cuckoo filter"
    )]
    TooManyLayers(u64),
    #[error("its {name} of {value} is out of range")]
    FieldRange { name: &'static str, value: u64 },
    #[error("the sizes of its layers do not match its parameters")]
    LayerSize,
    #[error(transparent)]
    Header(#[from] sepal_filter::Error),
}
