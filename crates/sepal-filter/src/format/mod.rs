//! The stored and transmitted formats of a filter: encoded headers, dumps and exported files.

mod compact_header;
mod dump;
mod dump_layout;
mod file;
mod header;
mod mirror;
#[cfg(feature = "fs")]
mod path;
mod redisbloom;

pub use dump::{ChunkUpdate, DumpChunk, DumpHeader, SEPAL_HEADER_CURSOR, is_header_cursor};
pub use file::{FileError, FileReader, FileWriter};
pub use mirror::{FeedMessage, MAX_FEED_MESSAGE_BYTES, MIRROR_PROTOCOL_VERSION, MirrorChange, MirrorRequest};
#[cfg(feature = "fs")]
pub use path::ReplacementFile;
