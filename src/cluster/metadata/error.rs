//! The errors of etcd and of the records in it. None contains a complete URL, which may include a password.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// The failure of one request to one etcd endpoint.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(
    not(feature = "cluster"),
    expect(dead_code, reason = "only the real client returns most variants")
)]
pub(crate) enum EtcdError {
    #[error("connecting timed out after {0:?}")]
    ConnectTimeout(Duration),
    #[error("the request timed out after {0:?}")]
    RequestTimeout(Duration),
    /// The message of a gRPC status, without the metadata that the status would also print.
    #[error("{0}")]
    Status(String),
    #[error(transparent)]
    Client(Box<dyn std::error::Error + Send + Sync>),
    #[error("the response has no header with a revision")]
    MissingHeader,
    #[error("cannot read {}: {error}", path.display())]
    TlsFile { path: PathBuf, error: io::Error },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum MetadataError {
    #[error("this build has no cluster support; install protoc and build with `--features cluster`")]
    FeatureDisabled,
    #[error("etcd's URL must look like http[s]://[user:password@]host:port[/name]")]
    InvalidUrl(#[source] Option<url::ParseError>),
    #[error("etcd at {endpoint}: {error}")]
    Etcd { endpoint: String, error: EtcdError },
    #[error("{key} in etcd is damaged: {error}")]
    InvalidRecord { key: String, error: serde_json::Error },
    #[error("the shard before {key} is missing from etcd")]
    MissingShard { key: String },
    #[error("the cluster was set up by a newer version of Sepal, with record format {format}")]
    UnsupportedFormat { format: u32 },
    #[error("the cluster's slot map is damaged")]
    InvalidSlotMap,
    #[error("cannot generate a random id or secret: {0}")]
    Random(#[from] getrandom::Error),
}
