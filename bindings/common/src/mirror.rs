//! Converts the arguments of a `Mirror` constructor, and tracks the mirrors that must be closed at exit.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use sepal_mirror::{Mirror, MirrorOptions};

/// Why a mirror could not be created, or why a duration is invalid.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The named argument is negative, infinite or not a number.
    #[error("{0} must be a finite, non-negative number of seconds")]
    InvalidSeconds(&'static str),
    /// The library rejected an argument, or could not start its thread.
    #[error(transparent)]
    Mirror(#[from] sepal_mirror::Error),
}

/// Converts the argument `name`.
///
/// # Errors
/// If `seconds` is negative, infinite or not a number.
pub fn parse_seconds(name: &'static str, seconds: f64) -> Result<Duration, ConnectError> {
    Duration::try_from_secs_f64(seconds).map_err(|_| ConnectError::InvalidSeconds(name))
}

/// The options of a `Mirror` constructor. `None` selects the default of [`MirrorOptions`].
#[expect(missing_docs, reason = "each field is the `MirrorOptions` method of the same name")]
pub struct MirrorArguments {
    pub max_staleness_seconds: Option<f64>,
    pub max_bytes: Option<i64>,
    pub timeout_seconds: Option<f64>,
    pub tls_ca_cert_file: Option<PathBuf>,
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
}

impl MirrorArguments {
    /// Starts mirroring `key`.
    ///
    /// # Errors
    /// If an argument is invalid, or the background thread cannot start.
    pub fn connect(self, url: &str, key: &[u8]) -> Result<Arc<Mirror>, ConnectError> {
        let mut options = MirrorOptions::default();
        if let Some(seconds) = self.max_staleness_seconds {
            options = options.max_staleness(parse_seconds("max_staleness", seconds)?);
        }
        if let Some(max_bytes) = self.max_bytes {
            // The library rejects 0, with an error that also describes a negative value.
            options = options.max_bytes(max_bytes.try_into().unwrap_or(0));
        }
        if let Some(seconds) = self.timeout_seconds {
            options = options.timeout(parse_seconds("timeout", seconds)?);
        }
        if let Some(path) = self.tls_ca_cert_file {
            options = options.tls_ca_cert_file(path);
        }
        if let Some(path) = self.tls_cert_file {
            options = options.tls_cert_file(path);
        }
        if let Some(path) = self.tls_key_file {
            options = options.tls_key_file(path);
        }
        Ok(Arc::new(Mirror::connect(url, key, options)?))
    }
}

/// The mirrors of one interpreter. Neither runtime drops all of its objects at exit, and a mirror that is not closed
/// delays its key's writers until its lease expires.
#[derive(Default)]
pub struct MirrorRegistry(Vec<Weak<Mirror>>);

impl MirrorRegistry {
    /// Creates an empty registry.
    #[must_use]
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds `mirror` without keeping it alive.
    pub fn register(&mut self, mirror: &Arc<Mirror>) {
        self.0.retain(|entry| entry.strong_count() > 0);
        self.0.push(Arc::downgrade(mirror));
    }

    /// Closes every mirror that still exists.
    pub fn close_all(self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|mirror| mirror.close());
    }
}
