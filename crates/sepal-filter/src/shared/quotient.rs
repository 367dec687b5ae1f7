//! A quotient layer that one thread updates while others read it.

use std::sync::PoisonError;

use crossbeam_utils::sync::ShardedLock;

use crate::error::Error;
use crate::layer::{Layer, LayerHeader};
use crate::quotient::Directory;

/// The writer holds the lock for a few insertions or one slice at a time.
pub(super) struct SharedQuotientLayer(ShardedLock<Layer>);

impl SharedQuotientLayer {
    pub fn allocate(header: &LayerHeader) -> Result<Self, Error> {
        Ok(Self(ShardedLock::new(Layer::allocate(header.shape)?.with_counters(header.counters))))
    }

    /// Returns `None` if the writer has panicked, since entries may then be missing.
    #[inline]
    pub fn read<R>(&self, operation: impl FnOnce(&Directory) -> R) -> Option<R> {
        self.0.read().ok()?.lines.as_directory().map(operation)
    }

    /// Returns the number of bytes by which the layer has grown.
    pub fn write(&self, operation: impl FnOnce(&mut Layer) -> Result<(), Error>) -> Result<u64, Error> {
        let mut layer = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let old_bytes = layer.shape().byte_count();
        operation(&mut layer)?;
        Ok(layer.shape().byte_count().saturating_sub(old_bytes))
    }
}
