//! The settings of a mirror.

use std::path::PathBuf;
use std::time::Duration;

use sepal_net::{Endpoint, TlsFiles};

use crate::error::{Error, format_chain};

const MIN_DURATION: Duration = Duration::from_millis(10);
const MAX_TIMEOUT: Duration = Duration::from_hours(1);

/// The settings of a [`Mirror`](crate::Mirror). The default is a leased mirror of a filter of up to 4 GiB.
///
/// ```
/// # use std::time::Duration;
/// let options = sepal_mirror::MirrorOptions::default().max_staleness(Duration::from_secs(60)).max_bytes(1 << 30);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MirrorOptions {
    pub(crate) max_staleness: Option<Duration>,
    pub(crate) max_bytes: u64,
    timeout: Duration,
    tls_files: TlsFiles,
}

impl Default for MirrorOptions {
    fn default() -> Self {
        Self {
            max_staleness: None,
            max_bytes: Self::DEFAULT_MAX_BYTES,
            timeout: Self::DEFAULT_TIMEOUT,
            tls_files: TlsFiles::default(),
        }
    }
}

impl MirrorOptions {
    /// The default of [`max_bytes`](Self::max_bytes): 4 GiB.
    pub const DEFAULT_MAX_BYTES: u64 = 4 << 30;
    /// The default of [`timeout`](Self::timeout): 5 seconds.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

    /// Makes the mirror hold no lease. It then never delays a writer, and needs only the role `read`, but may answer
    /// [`Absent`](crate::Answer::Absent) for an item that was added within the last `max_staleness`. It keeps
    /// answering for that long without a connection. The minimum is 10 ms.
    pub fn max_staleness(mut self, max_staleness: impl Into<Option<Duration>>) -> Self {
        self.max_staleness = max_staleness.into();
        self
    }

    /// The size of the largest filter that the mirror copies. For a larger one, it reports [`Error::TooLarge`].
    pub fn max_bytes(mut self, max_bytes: u64) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    /// How long the mirror waits for a connection or a reply before it tries again, from 10 ms to 1 hour.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The PEM certificates that a `rediss://` connection trusts instead of the system's.
    pub fn tls_ca_cert_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls_files.ca_cert_file = Some(path.into());
        self
    }

    /// The client's PEM certificate chain, which needs [`tls_key_file`](Self::tls_key_file).
    pub fn tls_cert_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls_files.cert_file = Some(path.into());
        self
    }

    /// The private key of [`tls_cert_file`](Self::tls_cert_file).
    pub fn tls_key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls_files.key_file = Some(path.into());
        self
    }

    /// Validates the options, and combines them with `url`.
    pub(crate) fn create_endpoint(&self, url: &str) -> Result<Endpoint, Error> {
        let files = &self.tls_files;
        let endpoint = Endpoint::parse(url, files.clone(), self.timeout)
            .map_err(|error| Error::InvalidUrl(format_chain(&error)))?;
        let message = if self.max_staleness.is_some_and(|max_staleness| max_staleness < MIN_DURATION) {
            "max_staleness must be at least 10 ms"
        } else if !(MIN_DURATION..=MAX_TIMEOUT).contains(&self.timeout) {
            "timeout must be between 10 ms and 1 hour"
        } else if self.max_bytes == 0 {
            "max_bytes must be positive"
        } else if files.cert_file.is_some() != files.key_file.is_some() {
            "a TLS certificate file and its key file must be given together"
        } else if endpoint.tls.is_none() && *files != TlsFiles::default() {
            "TLS files need a URL that begins with rediss://"
        } else {
            return Ok(endpoint);
        };
        Err(Error::InvalidOption(message))
    }
}
