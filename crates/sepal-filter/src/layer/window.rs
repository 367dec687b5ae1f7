//! The generations of a window filter.
//!
//! A generation is a sequence of layers with the same expiry time. It accepts insertions for a quarter of the window
//! length and answers lookups for one more window length, so at most five generations are unexpired. Only stored
//! times are compared with the clock: a clock that steps back keeps the newest generation open for longer, and
//! never expires a generation early.

use std::ops::Range;

use super::storage::Layer;

#[derive(Clone, Copy)]
pub(crate) struct Window {
    length_ms: u64,
}

impl Window {
    #[inline]
    pub fn from_seconds(seconds: u32) -> Self {
        Self { length_ms: u64::from(seconds) * 1000 }
    }

    /// The expiry time of a generation that opens at `now_ms`.
    pub fn compute_expiry_ms(self, now_ms: u64) -> u64 {
        now_ms.saturating_add(self.length_ms + self.length_ms / 4)
    }

    /// The share of its time for insertions that a generation with `expiry_ms` has used. It is above 0 and at most 1.
    pub fn compute_elapsed_share(self, expiry_ms: u64, now_ms: u64) -> f64 {
        let open_ms = self.length_ms / 4;
        let elapsed_ms = self.compute_expiry_ms(now_ms).saturating_sub(expiry_ms).saturating_add(1);
        elapsed_ms.min(open_ms) as f64 / open_ms as f64
    }

    /// The layers that accept insertions. The range is empty if the next insertion needs a new generation.
    pub fn find_open_layers(self, layers: &[Layer], now_ms: u64) -> Range<usize> {
        let newest = find_newest_generation(layers);
        let close_ms = layers[newest.start].counters.metadata.expiry_ms().saturating_sub(self.length_ms);
        if now_ms < close_ms { newest } else { layers.len()..layers.len() }
    }
}

/// The number of expired layers at the start of a window's `layers`.
pub(crate) fn count_expired_layers(layers: &[Layer], now_ms: u64) -> usize {
    layers.iter().take_while(|layer| layer.counters.metadata.expiry_ms() <= now_ms).count()
}

/// The layers of each generation, oldest first.
pub(crate) fn iter_generations(layers: &[Layer]) -> impl DoubleEndedIterator<Item = &[Layer]> {
    layers.chunk_by(|a, b| a.counters.metadata.expiry_ms() == b.counters.metadata.expiry_ms())
}

fn find_newest_generation(layers: &[Layer]) -> Range<usize> {
    layers.len() - iter_generations(layers).next_back().map_or(0, <[Layer]>::len)..layers.len()
}
