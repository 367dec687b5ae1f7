//! The AVX2 matcher, which tests all of an item's cells in a line at once.

use std::arch::x86_64::{
    __m256i, _mm256_add_epi32, _mm256_and_si256, _mm256_blendv_ps, _mm256_castps_si256, _mm256_castsi256_ps,
    _mm256_cmpeq_epi32, _mm256_cmpgt_epi32, _mm256_mullo_epi32, _mm256_permutevar8x32_epi32,
    _mm256_set1_epi32, _mm256_set1_epi64x, _mm256_setr_epi32, _mm256_setzero_si256, _mm256_shuffle_epi8,
    _mm256_slli_epi32, _mm256_sllv_epi32, _mm256_srli_epi32, _mm256_srlv_epi32, _mm256_testc_si256,
    _mm256_testz_si256,
};

use super::kernels::Kernel;
use super::probe::Matcher;
use crate::cpu::has_avx2;
use crate::layer::{BloomLayout, CellType, Line};

/// Proof that the CPU has the features that [`run_with_avx2`] enables.
#[derive(Clone, Copy)]
pub(super) struct Avx2Support(());

impl Avx2Support {
    #[inline]
    pub fn detect() -> Option<Self> {
        has_avx2().then_some(Self(()))
    }

    #[expect(clippy::unused_self, reason = "`self` is the proof that makes the call safe")]
    #[inline]
    pub fn run_kernel<K: Kernel>(self, kernel: K, layout: &BloomLayout, line_count: u64) -> K::Output {
        // SAFETY: only `detect` creates `Self`, after it has checked every feature that `run_with_avx2` enables.
        unsafe { run_with_avx2(kernel, layout, line_count) }
    }
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn run_with_avx2<K: Kernel>(kernel: K, layout: &BloomLayout, line_count: u64) -> K::Output {
    kernel.dispatch::<Avx2Matcher>(layout, line_count)
}

/// Assigns each probe a 32-bit lane. The type is private, so that it exists only inside [`run_with_avx2`].
#[derive(Clone, Copy)]
struct Avx2Matcher {
    /// Position `i` starts at bit `i` of byte `i`. Lanes without a probe repeat the first probe.
    byte_indexes: __m256i,
    shifts: __m256i,
}

#[expect(clippy::inline_always, reason = "these functions must be compiled with the AVX2 target features")]
impl Matcher for Avx2Matcher {
    #[inline(always)]
    fn new(probe_count: u8) -> Self {
        // SAFETY: only `run_with_avx2` names this type, and its caller has checked for AVX2.
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let used_lanes = _mm256_cmpgt_epi32(_mm256_set1_epi32(probe_count.into()), lanes);
            let shifts = _mm256_and_si256(lanes, used_lanes);
            let byte_pairs = _mm256_mullo_epi32(shifts, _mm256_set1_epi32(0x0101));
            Self { byte_indexes: _mm256_add_epi32(byte_pairs, _mm256_set1_epi32(0x0100)), shifts }
        }
    }

    #[inline(always)]
    fn matches(self, cell_type: CellType, line: &Line, cell_positions: u64) -> bool {
        let [low, high]: [__m256i; 2] = bytemuck::cast(*line);
        // SAFETY: as in `new`.
        unsafe {
            let position_bytes =
                _mm256_shuffle_epi8(_mm256_set1_epi64x(cell_positions as i64), self.byte_indexes);
            // Bits 0 to 4 of a position select the bit, 5 to 7 the word, and 8 the half of the line.
            let position = _mm256_srlv_epi32(position_bytes, self.shifts);
            let word = _mm256_srli_epi32::<5>(position);
            let words = _mm256_blendv_ps(
                _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(low, word)),
                _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(high, word)),
                _mm256_castsi256_ps(_mm256_slli_epi32::<23>(position)),
            );
            if cell_type == CellType::Counter {
                let counter_shifts = _mm256_and_si256(position, _mm256_set1_epi32(28));
                let counters = _mm256_srlv_epi32(_mm256_castps_si256(words), counter_shifts);
                let counters = _mm256_and_si256(counters, _mm256_set1_epi32(15));
                let zeros = _mm256_cmpeq_epi32(counters, _mm256_setzero_si256());
                return _mm256_testz_si256(zeros, zeros) != 0;
            }
            let bit = _mm256_and_si256(position, _mm256_set1_epi32(31));
            let masks = _mm256_sllv_epi32(_mm256_set1_epi32(1), bit);
            _mm256_testc_si256(_mm256_castps_si256(words), masks) != 0
        }
    }
}
