//! Sizes a classic Bloom layer exactly as RedisBloom does, so that RedisBloom can load its dumps.

use std::f64::consts::LN_2;

use crate::layer::{BloomLayout, LINE_WORDS, Layout, Shape};

/// ln(2) squared, truncated to the number of digits that RedisBloom's dumps imply.
const LN_2_SQUARED: f64 = 0.480_453_013_918_201;

/// The shape of a classic layer of `word_count` 64-bit words.
pub(crate) fn create_classic_shape(word_count: u64, probe_count: u16, capacity: u64) -> Shape {
    let padding_words = ((LINE_WORDS - word_count % LINE_WORDS) % LINE_WORDS) as u8;
    let layout = Layout::Bloom(BloomLayout::Classic { probe_count, padding_words });
    Shape { line_count: word_count.div_ceil(LINE_WORDS), capacity, layout }
}

pub(crate) fn compute_classic_bits_per_item(error_rate: f64) -> f64 {
    -error_rate.ln() / LN_2_SQUARED
}

pub(crate) fn compute_classic_probe_count(error_rate: f64) -> u16 {
    (LN_2 * compute_classic_bits_per_item(error_rate)).ceil() as u16
}

pub(super) fn size_classic_layer(capacity: u64, error_rate: f64) -> Shape {
    let bit_count = (capacity as f64 * compute_classic_bits_per_item(error_rate)) as u64;
    create_classic_shape(bit_count.div_ceil(64).max(1), compute_classic_probe_count(error_rate), capacity)
}
