//! The errors of filter operations. The server sends these messages to clients, which match on them.

use crate::limits::{
    MAX_CAPACITY, MAX_CLASSIC_LAYERS, MAX_CLASSIC_TABLES, MAX_EXPANSION, MAX_GENERATION_LAYERS, MAX_LAYERS,
};

/// Why a filter operation failed. The step that failed leaves the filter unchanged.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The error rate is not below 1, or is too low for the kind of filter.
    #[error("error rate must be at least {lowest:e} and below 1")]
    ErrorRate {
        /// The lowest error rate that the kind allows.
        lowest: f64,
    },
    /// The capacity is 0, or the filter would hold more than [`MAX_CAPACITY`] items.
    #[error("capacity must be in the range [1, {MAX_CAPACITY}]")]
    Capacity,
    /// The expansion is above [`MAX_EXPANSION`].
    #[error("expansion must be in the range [0, {MAX_EXPANSION}]")]
    Expansion,
    /// The window's length is 0 seconds.
    #[error("window must be in the range [1, {}] seconds", u32::MAX)]
    Window,
    /// The filter does not scale and has reached its capacity.
    #[error("non scaling filter is full")]
    Full,
    /// The filter has the maximum number of layers for its kind, such as [`MAX_LAYERS`], and all are full.
    #[error(
        "filter is at its limit of {MAX_LAYERS} layers, or a window at {MAX_GENERATION_LAYERS} per generation, \
         or a CLASSIC filter at {MAX_CLASSIC_LAYERS} layers or {MAX_CLASSIC_TABLES} cuckoo tables; \
         recreate it with a larger capacity or expansion"
    )]
    TooManyLayers,
    /// So many items have similar hashes that their part of a grown filter is full. Random hashes never cause this.
    #[error(
        "too many items collide in one part of the filter; if they were chosen to, recreate it with a secret seed"
    )]
    Collisions,
    /// The filter cannot become a scaling filter, for the given reason.
    #[error("the filter cannot be made to grow: {0}")]
    CannotEnableScaling(&'static str),
    /// The error rate is too low for a non-scaling filter to grow within it.
    #[error("error rate must be at least {lowest:?}, to cover the filter's existing layers and its new ones")]
    ScalingErrorRate {
        /// The lowest error rate that this filter allows.
        lowest: f64,
    },
    /// The kind of filter cannot remove items.
    #[error("only a filter made with COUNTING or DELETABLE, or a cuckoo filter, can delete items")]
    CannotRemove,
    /// The kind of filter does not count items.
    #[error("only a filter made with COUNTING, or a cuckoo filter, counts items")]
    CannotCount,
    /// The filters cannot be combined, for the given reason.
    #[error("the filters cannot be combined: {0}")]
    Incompatible(&'static str),
    /// The result of a set operation would exceed its error rate.
    #[error("the result would exceed its error rate; the filters need a capacity of {capacity}")]
    Overfull {
        /// The capacity that the source filters need for the operation to succeed.
        capacity: u64,
    },
    /// A filter changed while it was being read in chunks.
    #[error("the filter changed while it was being read; start again, or COPY it and read the copy")]
    Changed,
    /// An allocation of the given number of bytes failed.
    #[error("the operating system refused to allocate {0} bytes")]
    OutOfMemory(u64),
    /// Stored or dumped bytes do not describe a valid filter.
    #[error("{0}")]
    Malformed(&'static str),
}

/// Why a filter cannot have another layer.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum GrowthError {
    /// A window filter is at its layer limit. The public API reports this as [`Error::TooManyLayers`].
    #[error(
        "the window's generation is at its limit of {MAX_GENERATION_LAYERS} layers; \
         recreate it with a larger capacity or expansion"
    )]
    WindowLayerLimit,
    /// Any other cause.
    #[error(transparent)]
    Filter(#[from] Error),
}

impl From<GrowthError> for Error {
    fn from(error: GrowthError) -> Self {
        match error {
            GrowthError::WindowLayerLimit => Self::TooManyLayers,
            GrowthError::Filter(error) => error,
        }
    }
}
