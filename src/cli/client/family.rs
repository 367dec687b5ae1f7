//! Maps a key's `TYPE` to a filter family, and a family to its commands.

use sepal_filter::internal::Family;

use super::request::Request;
use crate::keyspace::get_type_name;

/// The classification of a `TYPE` reply.
pub enum KeyType {
    Missing,
    Filter(Family),
    /// A filter of a module other than RedisBloom, such as Valkey's `bloomfltr`.
    UnsupportedFilter(UnsupportedSource),
    Other {
        type_name: String,
    },
}

impl KeyType {
    pub fn from_name(type_name: String) -> Self {
        let lowercase_name = type_name.to_ascii_lowercase();
        match [Family::Bloom, Family::Cuckoo].into_iter().find(|&family| get_type_name(family) == type_name) {
            Some(family) => Self::Filter(family),
            None if type_name == "none" => Self::Missing,
            None if lowercase_name.contains("bloom") || lowercase_name.contains("cuckoo") => {
                Self::UnsupportedFilter(UnsupportedSource::ForeignType { type_name })
            }
            None => Self::Other { type_name },
        }
    }
}

const UNSUPPORTED_PREFIX: &str = "this server's filters cannot be read";

/// The reason why a server has no dump in a supported format.
#[derive(Debug, thiserror::Error)]
pub enum UnsupportedSource {
    #[error("{UNSUPPORTED_PREFIX}: their type is {type_name}, which has no dump in RedisBloom's format")]
    ForeignType { type_name: String },
    #[error("{UNSUPPORTED_PREFIX}: Dragonfly has its own dump format")]
    Dragonfly,
    #[error("{UNSUPPORTED_PREFIX}: it has no SCANDUMP command")]
    NoScanDump,
    #[error("{UNSUPPORTED_PREFIX}: unsupported dump header: {0}")]
    DumpHeader(Box<dyn std::error::Error + Send + Sync>),
}

impl Request {
    /// Starts a request for the family's form of `command`, such as `BF.EXISTS key` for `EXISTS`.
    pub fn for_family(family: Family, command: &str, key: &[u8]) -> Self {
        let prefix = match family {
            Family::Bloom => "BF",
            Family::Cuckoo => "CF",
        };
        Self::new(&format!("{prefix}.{command}")).arg(key)
    }
}
