//! Prefetch instructions, and run-time selection of the CPU's optional instructions.

const CACHE_LINE_BYTES: usize = 64;

/// Starts loading `items[index]` into the cache. An `index` that is out of bounds is harmless.
#[inline]
pub(crate) fn prefetch<T>(items: &[T], index: usize) {
    prefetch_address(items.as_ptr().wrapping_add(index).cast());
}

/// Starts loading every cache line of `value` into the cache.
#[inline]
pub fn prefetch_value<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for line_index in 0..size_of::<T>().div_ceil(CACHE_LINE_BYTES) {
        prefetch_address(start.wrapping_add(line_index * CACHE_LINE_BYTES));
    }
    if size_of::<T>() > align_of::<T>() {
        prefetch_address(start.wrapping_add(size_of::<T>() - 1));
    }
}

/// Starts loading the cache line at `pointer` for writing, which also removes it from the caches of other cores. Any
/// pointer is harmless.
#[inline]
pub fn prefetch_for_write<T>(pointer: *const T) {
    let address = pointer.addr();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault. The x86-64 CPUs that lack this one ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every AArch64 CPU has it.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

#[inline]
fn prefetch_address(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every AArch64 CPU has it.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Whether the CPU has AVX2, BMI1, BMI2 and POPCNT.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn has_avx2() -> bool {
    // Every probe of a layer calls this, and one cached flag is cheaper than four feature tests.
    static HAS_AVX2: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
    });
    *HAS_AVX2
}

/// Runs `operation` with the fastest instructions that this CPU has. Only code inlined into `operation` benefits.
#[expect(clippy::inline_always, reason = "a second call is a measurable part of a single-item lookup")]
#[inline(always)]
pub(crate) fn run_accelerated<R>(operation: impl FnOnce() -> R) -> R {
    run_with_instructions(
        #[inline(always)]
        |_| operation(),
    )
}

/// Like [`run_accelerated`], for an `operation` that also uses instructions which the compiler never selects.
#[expect(clippy::inline_always, reason = "a second call is a measurable part of a single-item lookup")]
#[inline(always)]
pub(crate) fn run_with_instructions<R>(operation: impl FnOnce(Instructions) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: `has_avx2` has checked every feature that `run_with_avx2` enables.
        return unsafe { run_with_avx2(operation) };
    }
    operation(Instructions::PORTABLE)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn run_with_avx2<R>(operation: impl FnOnce(Instructions) -> R) -> R {
    operation(Instructions { has_bmi2: true })
}

/// The optional instructions that the CPU is known to have. Inlining makes this a constant.
#[derive(Clone, Copy)]
pub(crate) struct Instructions {
    #[cfg(target_arch = "x86_64")]
    has_bmi2: bool,
}

impl Instructions {
    const PORTABLE: Self = Self {
        #[cfg(target_arch = "x86_64")]
        has_bmi2: false,
    };

    /// The index of the set bit of `word` that has `rank` set bits below it. There must be such a bit.
    #[expect(clippy::inline_always, reason = "the instruction needs its caller's target features")]
    #[cfg_attr(
        not(target_arch = "x86_64"),
        expect(clippy::unused_self, reason = "there is one implementation")
    )]
    #[inline(always)]
    pub fn select_bit(self, word: u64, mut rank: u32) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.has_bmi2 {
            // SAFETY: only `run_with_avx2` sets `has_bmi2`.
            return unsafe { std::arch::x86_64::_pdep_u64(1 << rank, word) }.trailing_zeros();
        }
        let mut index = 0;
        for width in [32, 16, 8, 4, 2, 1] {
            let low_count = (word >> index << (64 - width)).count_ones();
            let is_above = u32::from(rank >= low_count);
            rank -= is_above * low_count;
            index += is_above * width;
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::create_seeded_config;

    proptest! {
        #![proptest_config(create_seeded_config(1000))]

        #[test]
        fn both_implementations_select_each_set_bit(word: u64) {
            for (rank, index) in (0..).zip((0..64).filter(|index| word >> index & 1 == 1)) {
                prop_assert_eq!(Instructions::PORTABLE.select_bit(word, rank), index);
                prop_assert_eq!(run_with_instructions(|instructions| instructions.select_bit(word, rank)), index);
            }
        }
    }
}
