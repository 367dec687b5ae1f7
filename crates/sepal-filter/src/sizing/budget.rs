//! How a filter's error rate is divided among its layers.
//!
//! A lookup is a false positive if any layer matches, so the layers' rates must sum to at most the configured rate.
//! Most filters never grow, so the first layer gets most of this budget. Layer `n` then gets `1 / (n + 1)` of the
//! remainder, which decreases slowly enough to keep late, large layers small. Rounding up to complete lines leaves
//! small layers far below their share, and later layers inherit the difference. A quotient layer is a filter's last, and gets the entire remainder. Each generation of a window divides
//! a fifth of the budget in the same way, after any reduced layers have taken their share (see `generation`).

use crate::hash::COLLISION_SHARE;
use crate::kind::Structure;
use crate::limits::MAX_GENERATIONS;
use crate::options::Options;

const FIRST_LAYER_SHARE: f64 = 0.8;
/// Higher rates save less than three bits per item. RedisBloom has the same limit.
const MAX_DESIGN_RATE: f64 = 0.25;

impl Options {
    /// The error rate for which the filter is sized.
    pub(super) fn design_rate(&self) -> f64 {
        self.error_rate.min(MAX_DESIGN_RATE)
    }

    /// The maximum number of unexpired chains of layers: one per generation in a window, and otherwise one.
    pub(super) fn chain_count(&self) -> usize {
        if self.kind.is_time_dependent() { MAX_GENERATIONS } else { 1 }
    }

    /// The error rate that one chain of layers may reach.
    pub(super) fn compute_chain_budget(&self) -> f64 {
        self.design_rate() * (1.0 - COLLISION_SHARE) / self.chain_count() as f64
    }

    /// The error rate that the first layer may reach.
    pub(crate) fn compute_first_layer_rate(&self) -> f64 {
        match self.kind.structure() {
            Structure::ClassicBloom => self.design_rate(),
            Structure::BlockedBloom(_) | Structure::NestedCuckoo | Structure::ClassicCuckoo => {
                let share = if self.is_scaling() { FIRST_LAYER_SHARE } else { 1.0 };
                self.compute_chain_budget() * share
            }
        }
    }

    /// The error rate of a scaling filter of this kind whose first layer may reach `first_layer_rate`.
    pub(super) fn invert_first_layer_rate(&self, first_layer_rate: f64) -> f64 {
        first_layer_rate * self.chain_count() as f64 / ((1.0 - COLLISION_SHARE) * FIRST_LAYER_SHARE)
    }

    /// The part of the budget that is left after `layer_count` layers whose rates sum to at most `used_rate`.
    pub(super) fn compute_remaining_rate(&self, layer_count: usize, used_rate: f64) -> f64 {
        let budget = self.compute_chain_budget();
        // The remainder if every layer had used its entire share. It is a lower bound, as `used_rate` overestimates.
        let min_remaining_rate = budget * (1.0 - FIRST_LAYER_SHARE) * 2.0 / (layer_count as f64 + 1.0);
        (budget - used_rate).max(min_remaining_rate)
    }

    /// The error rate for the Bloom layer or cuckoo table after such layers.
    pub(super) fn compute_later_layer_rate(&self, layer_count: usize, used_rate: f64) -> f64 {
        self.compute_remaining_rate(layer_count, used_rate) / (layer_count as f64 + 2.0)
    }

    /// The error rate for which RedisBloom sizes the layer at `layer_index` of a classic filter.
    pub(crate) fn compute_classic_layer_rate(&self, layer_index: usize) -> f64 {
        /// Any error rate has underflowed to 0 by then.
        const MAX_HALVINGS: usize = 1075;
        let halving_count = if self.is_scaling() { layer_index + 1 } else { 0 };
        let mut error_rate = self.design_rate();
        // Halving a subnormal number rounds, so one multiplication would not give RedisBloom's result.
        for _ in 0..halving_count.min(MAX_HALVINGS) {
            error_rate *= 0.5;
        }
        error_rate.max(0f64.next_up())
    }
}
