//! Converts the arguments of a `Filter`'s constructor and methods to the library's options.

use std::io;

use sepal_filter::internal::derive_seed;
use sepal_filter::{Error, Filter, Kind, Options};

/// The kinds that need no parameter. A classic cuckoo filter is omitted, because it would ignore the error rate.
const NAMED_KINDS: [Kind; 5] = [Kind::Plain, Kind::Classic, Kind::Counting, Kind::Deletable, Kind::Cuckoo];

/// Why a filter could not be created.
#[derive(Debug, thiserror::Error)]
pub enum CreationError {
    /// No kind has the given name.
    #[error("kind must be plain, classic, counting, deletable, window or cuckoo, not {0:?}")]
    UnknownKind(String),
    /// The kind is `window` and there is no window length, or the reverse.
    #[error("window is required if kind is \"window\", and is not allowed with any other kind")]
    WindowMismatch,
    /// The kind would ignore the seed.
    #[error("a classic filter has a fixed hash and takes no seed")]
    SeedNotSupported,
    /// The operating system returned no random bytes.
    #[error("cannot generate a random seed: {0}")]
    RandomSeed(io::Error),
    /// An option is out of range, or the allocation failed.
    #[error(transparent)]
    Filter(#[from] Error),
}

/// The arguments of a `Filter` constructor. Integers are signed, so that a negative one gets its range error.
pub struct FilterArguments<'a> {
    /// The number of items before the first growth.
    pub capacity: i64,
    /// The maximum rate of false positives.
    pub error_rate: f64,
    /// The kind's name. The default is `window` if `window_seconds` is set, and otherwise `plain`.
    pub kind: Option<&'a str>,
    /// The length of a window filter's window.
    pub window_seconds: Option<i64>,
    /// The growth factor, or 0 for a filter that does not grow. Without it, a plain filter grows in small steps.
    pub expansion: Option<i64>,
    /// The same bytes as the server's `SEED` option. The default seed is random, as on a server.
    pub seed: Option<&'a [u8]>,
}

impl FilterArguments<'_> {
    /// Creates an empty filter.
    ///
    /// # Errors
    /// If an argument is invalid, or the allocation fails.
    pub fn create_filter(&self) -> Result<Filter, CreationError> {
        let kind = self.resolve_kind()?;
        let seed = match (self.seed, kind.uses_seed()) {
            (Some(bytes), true) => derive_seed(bytes),
            (None, true) => getrandom::u64().map_err(|error| CreationError::RandomSeed(error.into()))?,
            (Some(_), false) => return Err(CreationError::SeedNotSupported),
            (None, false) => 0,
        };
        let capacity = self.capacity.try_into().map_err(|_| Error::Capacity)?;
        let mut options = Options::new(capacity, self.error_rate).kind(kind).seed(seed);
        if let Some(factor) = self.expansion {
            options = options.expansion(convert_expansion(factor)?);
        }
        Ok(Filter::new(&options)?)
    }

    fn resolve_kind(&self) -> Result<Kind, CreationError> {
        match (self.kind, self.window_seconds) {
            (None, None) => Ok(Kind::Plain),
            (None | Some("window"), Some(seconds)) => {
                Ok(Kind::Window { seconds: seconds.try_into().map_err(|_| Error::Window)? })
            }
            (Some("window"), None) | (Some(_), Some(_)) => Err(CreationError::WindowMismatch),
            (Some(name), None) => NAMED_KINDS
                .into_iter()
                .find(|kind| kind.name() == name)
                .ok_or_else(|| CreationError::UnknownKind(name.into())),
        }
    }
}

/// Calls [`Filter::enable_scaling`] with an `expansion` that may be out of range.
///
/// # Errors
/// If an argument is invalid for `filter`, or `filter` already scales.
pub fn enable_scaling(filter: &mut Filter, error_rate: f64, expansion: Option<i64>) -> Result<(), Error> {
    filter.enable_scaling(error_rate, expansion.map(convert_expansion).transpose()?)
}

fn convert_expansion(factor: i64) -> Result<u16, Error> {
    factor.try_into().map_err(|_| Error::Expansion)
}
