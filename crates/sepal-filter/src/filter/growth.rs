//! Insertion that adds layers as needed. The library and the server share this loop through [`GrowthTarget`].

use super::chain::Filter;
use super::lookup::search_layers;
use super::update::InsertOptions;
use crate::error::{Error, GrowthError};
use crate::hash::Hash;
use crate::kind::Family;
use crate::layer::{EditWriter, Layer, LayerHeader};
use crate::limits::MAX_LAYERS;
use crate::outcome::GrowthReason;
use crate::sizing::size_next_layer;

/// The owner of a filter, which decides how layers are allocated and dropped, and where edits are written.
///
/// No borrow of the filter outlives a call, so an implementation can look the filter up again each time.
pub trait GrowthTarget {
    /// The owner's error type.
    type Error: From<GrowthError>;

    /// Calls `operation` with the filter and the writer for its edits.
    ///
    /// # Errors
    /// If the filter no longer exists.
    fn with_filter<R>(
        &mut self,
        operation: impl FnOnce(&mut Filter, &mut EditWriter) -> R,
    ) -> Result<R, Self::Error>;

    /// Drops the layers that have expired at `now_ms`, except any that the owner keeps to exchange for a new layer.
    ///
    /// # Errors
    /// If the filter no longer exists.
    fn drop_expired_layers(&mut self, now_ms: u64) -> Result<(), Self::Error>;

    /// The header of the layer to append for `reason`.
    ///
    /// # Errors
    /// If the filter no longer exists or cannot grow.
    fn plan_next_layer(&mut self, reason: GrowthReason, now_ms: u64) -> Result<LayerHeader, Self::Error> {
        Ok(self.with_filter(|filter, _| filter.plan_next_layer(reason, now_ms))??)
    }

    /// Allocates a layer for `header` and appends it to the filter.
    ///
    /// # Errors
    /// If the layer cannot be allocated.
    fn append_layer(&mut self, header: LayerHeader, now_ms: u64) -> Result<(), Self::Error>;

    /// Calls `Filter::grow_block`.
    ///
    /// # Errors
    /// If that fails, or the owner has no memory for it.
    fn grow_block(&mut self, hash: Hash) -> Result<(), Self::Error> {
        Ok(self.with_filter(|filter, _| filter.grow_block(hash))?.map_err(GrowthError::from)?)
    }

    /// Whether `error` from [`append_layer`](Self::append_layer) means that a smaller layer might succeed.
    fn is_over_budget(error: &Self::Error) -> bool;
}

/// The first item that could not be inserted.
#[derive(Debug, PartialEq)]
pub struct RejectedItem<E> {
    /// The item's index in `hashes`. All earlier items have been processed, and no later one.
    pub index: usize,
    /// Why the item was rejected.
    pub error: E,
}

/// Inserts `hashes` in order, and grows the filter as needed. Sets `results[i]` to whether `hashes[i]` was new in a
/// Bloom filter, or was inserted into a cuckoo filter.
///
/// # Errors
/// At the first item that needs a layer that cannot be added.
#[inline]
pub fn insert_with_growth<T: GrowthTarget>(
    target: &mut T,
    hashes: &[Hash],
    results: &mut [bool],
    options: InsertOptions,
) -> Result<(), RejectedItem<T::Error>> {
    let mut index = 0;
    loop {
        target.drop_expired_layers(options.now_ms).map_err(|error| RejectedItem { index, error })?;
        let stop = target
            .with_filter(|filter, edits| {
                filter.insert_hashes(&hashes[index..], &mut results[index..], options, edits)
            })
            .map_err(|error| RejectedItem { index, error })?;
        let Some(stop) = stop else { return Ok(()) };
        index += stop.index;
        let result = match stop.reason {
            GrowthReason::Block => target.grow_block(hashes[index]),
            reason => grow_filter(target, reason, options.now_ms),
        };
        result.map_err(|error| RejectedItem { index, error })?;
    }
}

/// Appends a layer for `reason`, and retries with the minimum capacity if that layer exceeds the memory budget.
#[cold]
fn grow_filter<T: GrowthTarget>(target: &mut T, reason: GrowthReason, now_ms: u64) -> Result<(), T::Error> {
    let header = target.plan_next_layer(reason, now_ms)?;
    match target.append_layer(header, now_ms) {
        Err(error) if reason == GrowthReason::Capacity && T::is_over_budget(&error) => {
            grow_filter(target, GrowthReason::MinimumCapacity, now_ms)
        }
        result => result,
    }
}

/// A standalone filter has no memory budget and records no edits.
pub(super) struct Standalone<'a>(pub &'a mut Filter);

impl GrowthTarget for Standalone<'_> {
    type Error = Error;

    #[inline]
    fn with_filter<R>(
        &mut self,
        operation: impl FnOnce(&mut Filter, &mut EditWriter) -> R,
    ) -> Result<R, Error> {
        Ok(operation(self.0, &mut EditWriter::disabled()))
    }

    #[inline]
    fn drop_expired_layers(&mut self, now_ms: u64) -> Result<(), Error> {
        self.0.drop_expired_layers(now_ms)
    }

    fn append_layer(&mut self, header: LayerHeader, _now_ms: u64) -> Result<(), Error> {
        self.0.push_layer(Layer::allocate(header.shape)?, &header);
        Ok(())
    }

    fn is_over_budget(_error: &Error) -> bool {
        false
    }
}

impl Filter {
    /// The header of the layer that growing at `now_ms` would add.
    #[doc(hidden)]
    pub fn plan_next_layer(&self, reason: GrowthReason, now_ms: u64) -> Result<LayerHeader, GrowthError> {
        let result =
            size_next_layer(self.options(), self.layers(), self.find_open_layers(now_ms), reason, now_ms)
                .and_then(|header| self.validate_next_layer(&header).map(|()| header));
        if result == Err(Error::TooManyLayers) && self.kind().is_time_dependent() {
            return Err(GrowthError::WindowLayerLimit);
        }
        Ok(result?)
    }

    /// Checks that a layer with `header` can be appended.
    #[doc(hidden)]
    pub fn validate_next_layer(&self, header: &LayerHeader) -> Result<(), Error> {
        if self.layers().len() >= self.kind().max_layer_count() || self.has_quotient_layer() {
            return Err(Error::TooManyLayers);
        }
        if self.layers().len() >= MAX_LAYERS && self.kind().family() == Family::Cuckoo {
            // The layers beyond this index have been compared already.
            let mut first_layers = self.layers()[..MAX_LAYERS].iter();
            if first_layers.any(|layer| layer.shape() != header.shape) {
                return Err(Error::TooManyLayers);
            }
        }
        header.validate(self.kind())
    }

    /// Whether inserting `hashes` would probably add a layer. May overwrite `scratch`, which is as long as `hashes`.
    #[doc(hidden)]
    pub fn would_grow(&self, hashes: &[Hash], scratch: &mut [bool], now_ms: u64) -> bool {
        // Classic tables have no capacity limit. Adding one before an eviction fails would change the chosen slots.
        if self.has_classic_tables_only() {
            return false;
        }
        let hash_count = hashes.len() as u64;
        let open_layers = &self.layers()[self.find_open_layers(now_ms)];
        let remaining_items: u64 =
            open_layers.iter().map(|layer| layer.header().estimate_remaining_items(hash_count)).sum();
        if hash_count <= remaining_items {
            return false;
        }
        // Duplicates use almost no capacity, whether of a stored item or of another item in the batch.
        search_layers(open_layers, hashes, scratch);
        let absent = hashes.iter().zip(scratch).filter(|(_, is_present)| !**is_present);
        let mut absent_hashes: Vec<_> = absent.map(|(hash, _)| hash.low).collect();
        absent_hashes.sort_unstable();
        absent_hashes.dedup();
        absent_hashes.len() as u64 > remaining_items
    }
}
