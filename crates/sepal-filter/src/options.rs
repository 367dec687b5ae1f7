//! The settings with which a filter is created.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use crate::error::Error;
use crate::hash::Hasher;
use crate::kind::{HashFunction, Kind};
use crate::limits::{MAX_CAPACITY, MAX_EXPANSION};

/// The error rate of a cuckoo filter whose creator specifies none.
pub const DEFAULT_CUCKOO_ERROR_RATE: f64 = 0.01;
/// The expansion of a filter whose creator specifies none.
const DEFAULT_EXPANSION: u16 = 2;
/// The number of distinct options that each thread keeps for [`Options::intern`].
const MAX_INTERNED_OPTIONS: usize = 8;

/// Settings for `Filter::new`.
#[derive(Clone, Copy, PartialEq)]
#[must_use]
pub struct Options {
    #[doc(hidden)]
    pub capacity: u64,
    #[doc(hidden)]
    pub error_rate: f64,
    #[doc(hidden)]
    pub seed: u64,
    #[doc(hidden)]
    pub expansion: u16,
    /// Whether the user has asked for [`DEFAULT_EXPANSION`], so that a plain filter grows by adding such layers.
    #[doc(hidden)]
    pub requests_default_expansion: bool,
    #[doc(hidden)]
    pub kind: Kind,
    /// RedisBloom's `BUCKETSIZE`, which `CF.INFO` reports. It affects only a classic cuckoo filter.
    #[doc(hidden)]
    pub bucket_size: u8,
    /// RedisBloom's `MAXITERATIONS`, which `CF.INFO` reports. It affects only a classic cuckoo filter.
    #[doc(hidden)]
    pub max_iterations: u16,
    /// Whether items have 128-bit hashes although `error_rate` needs only 64 bits, because the rate was once lower.
    #[doc(hidden)]
    pub keeps_wide_hash: bool,
}

impl Options {
    /// A plain filter that holds `capacity` items before it first grows, with seed 0. It grows in small steps.
    /// Other kinds have expansion 2.
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        let kind = Kind::Plain;
        Self {
            capacity,
            error_rate,
            seed: 0,
            expansion: DEFAULT_EXPANSION,
            requests_default_expansion: false,
            kind,
            bucket_size: 2,
            max_iterations: 20,
            keeps_wide_hash: false,
        }
    }

    /// The default options of a cuckoo filter.
    #[doc(hidden)]
    pub fn new_cuckoo(capacity: u64) -> Self {
        Self::new(capacity, DEFAULT_CUCKOO_ERROR_RATE).kind(Kind::Cuckoo)
    }

    /// Makes the filter grow by adding layers, each with `factor` times the capacity of the previous one. A plain filter
    /// then needs more memory than with its default growth. A cuckoo filter rounds `factor` up to a power of two. With 0
    /// the filter never grows, is slightly smaller, and rejects new items once it is full.
    pub fn expansion(self, factor: u16) -> Self {
        Self { expansion: factor, requests_default_expansion: factor == DEFAULT_EXPANSION, ..self }
    }

    /// Seeds the hash function. Use a secret, random seed if untrusted parties choose the items, because anyone
    /// who knows the seed can compute false positives.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Selects the kind of filter.
    pub fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// The number of items that the filter holds before it first grows.
    #[must_use]
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The maximum rate of false positives.
    #[must_use]
    pub fn error_rate(&self) -> f64 {
        self.error_rate
    }

    /// Checks that every option is within its range.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), Error> {
        let lowest = self.kind.properties().min_error_rate;
        if !(lowest..1.0).contains(&self.error_rate) {
            return Err(Error::ErrorRate { lowest });
        }
        if self.expansion > MAX_EXPANSION {
            return Err(Error::Expansion);
        }
        if !(1..=MAX_CAPACITY).contains(&self.capacity) {
            return Err(Error::Capacity);
        }
        if self.kind == (Kind::Window { seconds: 0 }) {
            return Err(Error::Window);
        }
        if self.bucket_size == 0 {
            return Err(Error::Malformed("the bucket size is 0"));
        }
        Ok(())
    }

    /// Whether the filter adds a layer when it reaches its capacity.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn is_scaling(&self) -> bool {
        self.expansion > 0
    }

    /// Whether the filter grows into a quotient layer, provided that its error rate is not too low for one.
    pub(crate) fn prefers_quotient_layer(&self) -> bool {
        self.kind == Kind::Plain && self.expansion == DEFAULT_EXPANSION && !self.requests_default_expansion
    }

    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn hasher(&self) -> Hasher {
        match self.kind.properties().hash_function {
            HashFunction::Xxh3 if self.keeps_wide_hash => Hasher::Xxh3Bits128(self.seed),
            HashFunction::Xxh3 => Hasher::for_error_rate(self.error_rate, self.seed),
            HashFunction::Murmur => Hasher::Murmur,
            HashFunction::DoubleMurmur => Hasher::DoubleMurmur,
        }
    }

    /// Returns a shared copy. A server may hold millions of filters with equal options, so each thread reuses its
    /// most recent allocations.
    pub(crate) fn intern(&self) -> Arc<Self> {
        thread_local!(static CACHE: RefCell<VecDeque<Arc<Options>>> = const { RefCell::new(VecDeque::new()) });
        CACHE.with_borrow_mut(|cache| {
            if let Some(cached) = cache.iter().find(|cached| ***cached == *self) {
                return Arc::clone(cached);
            }
            cache.truncate(MAX_INTERNED_OPTIONS - 1);
            cache.push_front(Arc::new(*self));
            Arc::clone(&cache[0])
        })
    }
}

/// Omits the seed, which may be a secret.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("kind", &self.kind)
            .field("capacity", &self.capacity)
            .field("error_rate", &self.error_rate)
            .field("expansion", &self.expansion)
            .finish_non_exhaustive()
    }
}
