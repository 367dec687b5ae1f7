//! The exact error model of a blocked Bloom layer.
//!
//! An item selects `step_count` lines and `probe_count` cells in each, all independently. The textbook formula
//! assumes an even spread, so it undersizes such a layer. In this model a line's *load*, the number of times that it
//! is selected, is Poisson-distributed, and inclusion-exclusion over the queried cells gives a closed form with at
//! most eight terms. A line's *pass rate* is the probability that an absent item finds all its cells there nonzero.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::LazyLock;

use crate::layer::{BlockedLayout, CellType, FULL_WEIGHT, MAX_PROBES};

const TERM_COUNT: usize = MAX_PROBES as usize + 1;
/// An upper bound on the rounding error of the alternating sum in [`compute_pass_rate`].
const ROUNDING_ERROR: f64 = 1e-11;
/// The safety margin, in square roots of the capacity. One filter's real error rate varies around the model's mean
/// as if its item count had a standard deviation of less than a third of that square root, so this margin puts the
/// configured rate three standard deviations above the mean.
const MARGIN_SQRT_FACTOR: f64 = 1.0;
/// A pass rate of 1 would require infinitely many items.
pub(super) const MAX_PASS_RATE: f64 = 0.999;

/// One term of the sum in [`compute_pass_rate`]: `coefficient * exp(-load * decay)`.
#[derive(Clone, Copy, Default)]
struct Term {
    coefficient: f64,
    decay: f64,
}

/// The terms, indexed by cell type and probe count.
static SERIES: LazyLock<[[[Term; TERM_COUNT]; TERM_COUNT]; 3]> = LazyLock::new(|| {
    CellType::ALL.map(|cell_type| {
        std::array::from_fn(|probe_count| compute_series(cell_type.cells_per_line() as f64, probe_count))
    })
});

fn compute_series(cell_count: f64, probe_count: usize) -> [Term; TERM_COUNT] {
    // `distinct[d]` is the probability that a query's probes select exactly `d` distinct cells.
    let mut distinct = [0.0; TERM_COUNT];
    distinct[0] = 1.0;
    for _ in 0..probe_count {
        for d in (1..TERM_COUNT).rev() {
            distinct[d] =
                (distinct[d] * d as f64 + distinct[d - 1] * (cell_count - (d - 1) as f64)) / cell_count;
        }
        distinct[0] = 0.0;
    }
    // Term `j` counts the combinations of `j` of those cells that no insertion into the line has set.
    std::array::from_fn(|j| {
        let binomial = |d: usize| (0..j).map(|i| (d - i) as f64 / (i + 1) as f64).product::<f64>();
        let combinations: f64 = (j..TERM_COUNT).map(|d| distinct[d] * binomial(d)).sum();
        Term {
            coefficient: if j % 2 == 0 { combinations } else { -combinations },
            decay: 1.0 - (1.0 - j as f64 / cell_count).powi(probe_count as i32),
        }
    })
}

/// The expected pass rate of a line at a mean `load`.
fn compute_pass_rate(cell_type: CellType, probe_count: u8, load: f64) -> f64 {
    let terms = &SERIES[cell_type as usize][usize::from(probe_count)][..=usize::from(probe_count)];
    terms.iter().map(|term| term.coefficient * (-load * term.decay).exp()).sum::<f64>() + ROUNDING_ERROR
}

/// The expected pass rate of a layer that holds `item_count` items.
fn compute_layer_pass_rate(layout: BlockedLayout, line_count: u64, item_count: f64) -> f64 {
    let load = item_count * f64::from(layout.step_count) / line_count as f64;
    compute_pass_rate(layout.cell_type, layout.probe_count, load)
}

/// The inverse of [`compute_pass_rate`], slightly overestimated.
pub(super) fn solve_load(BlockedLayout { cell_type, probe_count, .. }: BlockedLayout, pass_rate: f64) -> f64 {
    let exponent = 1.0 / f64::from(probe_count);
    // The textbook load is too high. The pass rate grows more slowly than the load to the power of `probe_count`,
    // so each iteration approaches the solution from above.
    let mut load = -(cell_type.cells_per_line() as f64) * exponent * (1.0 - pass_rate.powf(exponent)).ln();
    for _ in 0..8 {
        load *= (pass_rate / compute_pass_rate(cell_type, probe_count, load)).powf(exponent);
    }
    load
}

/// The number of items at which a layer's lines have a mean of `pass_rate`, slightly overestimated.
pub(crate) fn estimate_items_from_pass_rate(layout: BlockedLayout, line_count: u64, pass_rate: f64) -> f64 {
    if pass_rate == 0.0 {
        return 0.0;
    }
    solve_load(layout, pass_rate.min(MAX_PASS_RATE)) * line_count as f64 / f64::from(layout.step_count)
}

/// The number of items at which `zero_share` of a layer's cells are zero.
pub(crate) fn estimate_items_from_zero_share(layout: BlockedLayout, line_count: u64, zero_share: f64) -> f64 {
    let load = -zero_share.ln() / SERIES[layout.cell_type as usize][usize::from(layout.probe_count)][1].decay;
    load * line_count as f64 / f64::from(layout.step_count)
}

pub(super) fn compute_error_rate(layout: BlockedLayout, line_count: u64, item_count: f64) -> f64 {
    if item_count == 0.0 {
        return 0.0;
    }
    compute_layer_pass_rate(layout, line_count, item_count).powi(layout.step_count.into()).min(1.0)
}

/// The number of items whose expected weight a weighted layer may reach. The margin is tripled, because here the
/// variance determines whether the layer holds its `capacity`.
pub(super) fn compute_weighted_item_limit(capacity: u64) -> f64 {
    capacity as f64 + 3.0 * MARGIN_SQRT_FACTOR * (capacity as f64).sqrt()
}

/// The number of items to size a layer for, so that it stays within `error_rate` at `capacity`.
pub(super) fn compute_design_item_count(cell_type: CellType, capacity: u64, error_rate: f64) -> f64 {
    if cell_type.is_weighted() {
        return compute_weighted_item_limit(capacity);
    }
    // An insertion that is a false positive is not counted. The share of those is the mean error rate while the
    // layer fills, here by Simpson's rule: at half its capacity, 1 - 1/sqrt(2) of the layer's bits are set.
    let half_full_rate = (1.0 - FRAC_1_SQRT_2).powf(-error_rate.log2());
    let uncounted_share = (4.0 * half_full_rate + error_rate) / 6.0;
    let capacity = capacity as f64;
    (capacity + MARGIN_SQRT_FACTOR * capacity.sqrt()) / (1.0 - uncounted_share)
}

/// The error rate of a full layer that was sized for `item_count`. For a weighted layer the result is an upper
/// bound for any set of items.
pub(super) fn compute_full_error_rate(layout: BlockedLayout, line_count: u64, item_count: f64) -> f64 {
    let BlockedLayout { cell_type, step_count, probe_count, .. } = layout;
    if !cell_type.is_weighted() {
        return compute_error_rate(layout, line_count, item_count);
    }
    // The last insertion exceeds the weight limit, and by the most if all weight and all its steps are in one line.
    let weight_limit = compute_expected_weight(layout, line_count, item_count);
    let fill_per_step = f64::from(probe_count) / cell_type.cells_per_line() as f64;
    let max_fill =
        (weight_limit.powf(1.0 / f64::from(probe_count)) + f64::from(step_count) * fill_per_step).min(1.0);
    let weight_per_step = max_fill.powi(probe_count.into())
        - (max_fill - fill_per_step).powi(probe_count.into())
        + 1.0 / FULL_WEIGHT as f64;
    ((weight_limit + f64::from(step_count) * weight_per_step) / line_count as f64).powi(step_count.into())
}

/// The expected sum of the lines' weights at `item_count`, in units of a full line. Each weight is rounded up.
pub(super) fn compute_expected_weight(layout: BlockedLayout, line_count: u64, item_count: f64) -> f64 {
    (compute_layer_pass_rate(layout, line_count, item_count) + 1.0 / FULL_WEIGHT as f64) * line_count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Computes the distribution of nonzero cells after each insertion, and weights it by the Poisson distribution.
    fn enumerate_pass_rate(cell_count: usize, probe_count: u8, load: f64) -> f64 {
        let mut distribution = vec![0.0; cell_count + 1];
        distribution[0] = 1.0;
        let mut poisson_weight = (-load).exp();
        let mut pass_rate = 0.0;
        for insertion_count in 1..600 {
            for _ in 0..probe_count {
                for nonzero_count in (1..=cell_count).rev() {
                    let unchanged = distribution[nonzero_count] * nonzero_count as f64;
                    let incremented =
                        distribution[nonzero_count - 1] * (cell_count + 1 - nonzero_count) as f64;
                    distribution[nonzero_count] = (unchanged + incremented) / cell_count as f64;
                }
                distribution[0] = 0.0;
            }
            poisson_weight *= load / f64::from(insertion_count);
            let pass_rates = distribution.iter().enumerate().map(|(nonzero_count, probability)| {
                probability * (nonzero_count as f64 / cell_count as f64).powi(probe_count.into())
            });
            pass_rate += poisson_weight * pass_rates.sum::<f64>();
        }
        pass_rate
    }

    #[test]
    fn closed_form_equals_enumeration() {
        for cell_type in CellType::ALL {
            for (probe_count, load) in [(1, 150.0), (3, 110.0), (5, 70.0), (7, 50.0), (7, 10.0)] {
                let expected = enumerate_pass_rate(cell_type.cells_per_line(), probe_count, load);
                let ratio = compute_pass_rate(cell_type, probe_count, load) / expected;
                assert!(
                    (1.0..1.0001).contains(&(ratio + 1e-9)),
                    "{probe_count} probes at load {load}: {ratio}"
                );
            }
        }
    }
}
