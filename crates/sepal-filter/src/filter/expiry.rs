//! Frees the expired generations of a window that receives no insertions.
//!
//! A filter always has a layer. Once all generations of a scaling window have expired, it therefore keeps an *idle
//! layer*, which is empty and expired. That layer has the size of the smallest generation, so a server at its memory
//! limit can exchange it for one. A non-scaling window keeps its newest generation for the same purpose.

use std::time::SystemTime;

use super::chain::Filter;
use crate::clock::to_unix_ms;
use crate::error::Error;
use crate::layer::{Layer, LayerHeader};
use crate::sizing::size_idle_layer;

impl Filter {
    /// Frees the expired generations of a window filter, and does nothing for other kinds. Insertions also free them,
    /// so only a filter that may be idle needs this.
    ///
    /// # Errors
    /// If the small layer that an empty window keeps cannot be allocated.
    pub fn free_expired(&mut self) -> Result<(), Error> {
        self.free_expired_at(SystemTime::now())
    }

    /// Like [`free_expired`](Self::free_expired), with `now` as the current time.
    ///
    /// # Errors
    /// As for `free_expired`.
    pub fn free_expired_at(&mut self, now: SystemTime) -> Result<(), Error> {
        let now_ms = to_unix_ms(now);
        self.drop_expired_layers(now_ms)?;
        if let Some(header) = self.plan_idle_layer(now_ms) {
            self.push_layer(Layer::allocate(header.shape)?, &header);
            self.drop_layer(0)?;
        }
        Ok(())
    }

    /// The idle layer to put in place of a window's only layer, if that has expired at `now_ms` and is larger.
    #[doc(hidden)]
    #[must_use]
    pub fn plan_idle_layer(&self, now_ms: u64) -> Option<LayerHeader> {
        let [layer] = self.layers() else { return None };
        if self.count_expired_layers(now_ms) == 0 || !self.options().is_scaling() {
            return None;
        }
        Some(size_idle_layer(self.options())).filter(|idle| idle.shape.line_count < layer.shape().line_count)
    }

    /// The Unix time from which [`free_expired`](Self::free_expired) frees memory, unless the filter changes first.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn find_free_time_ms(&self) -> Option<u64> {
        let is_freeable = self.kind().is_time_dependent()
            && (self.layers().len() > 1 || self.plan_idle_layer(u64::MAX).is_some());
        is_freeable.then(|| self.layers()[0].counters.window_expiry_ms())
    }

    #[inline]
    pub(super) fn drop_expired_layers(&mut self, now_ms: u64) -> Result<(), Error> {
        while let Some(index) = self.find_expired_layer(now_ms) {
            self.drop_layer(index)?;
        }
        Ok(())
    }
}
