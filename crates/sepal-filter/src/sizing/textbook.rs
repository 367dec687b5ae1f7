//! The formulas of the ideal, unblocked Bloom filter.

use std::f64::consts::LN_2;

pub(super) fn compute_textbook_bits_per_item(error_rate: f64) -> f64 {
    -error_rate.ln() / (LN_2 * LN_2)
}

pub(super) fn compute_textbook_error_rate(bit_count: u64, probe_count: u16, item_count: f64) -> f64 {
    (1.0 - (-f64::from(probe_count) * item_count / bit_count as f64).exp()).powi(probe_count.into())
}

/// The parameters of an ideal Bloom filter that does not grow, as a baseline for comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextbookFilter {
    /// n, the number of items for which the filter is sized.
    pub capacity: u64,
    /// m, the filter's size.
    pub bit_count: u64,
}

impl TextbookFilter {
    /// The smallest filter that holds `capacity` items at `error_rate`.
    #[must_use]
    pub fn from_capacity(capacity: u64, error_rate: f64) -> Self {
        Self {
            capacity,
            bit_count: (capacity as f64 * compute_textbook_bits_per_item(error_rate)).ceil() as u64,
        }
    }

    /// The filter of `bit_count` bits with the highest capacity at `error_rate`.
    #[must_use]
    pub fn from_bit_count(bit_count: u64, error_rate: f64) -> Self {
        Self { capacity: (bit_count as f64 / compute_textbook_bits_per_item(error_rate)) as u64, bit_count }
    }

    /// k, the optimal number of bits to set per item.
    #[must_use]
    pub fn probe_count(self) -> u16 {
        ((self.bit_count as f64 / self.capacity as f64 * LN_2).round() as u16).max(1)
    }

    /// The expected error rate with `item_count` distinct items.
    #[must_use]
    pub fn estimate_error_rate(self, item_count: u64) -> f64 {
        compute_textbook_error_rate(self.bit_count, self.probe_count(), item_count as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn textbook_filter_follows_the_formulas() {
        let textbook = TextbookFilter::from_capacity(1_000_000, 0.01);
        assert_eq!((textbook.bit_count, textbook.probe_count()), (9_585_059, 7));
        assert_eq!(TextbookFilter::from_bit_count(textbook.bit_count, 0.01), textbook);
        assert!((0.157..0.158).contains(&textbook.estimate_error_rate(2_000_000)));
    }
}
