//! Iteration over a bit mask.

/// Returns the indexes of the set bits of `mask`, in ascending order.
#[inline]
pub(crate) fn iter_set_bits(mask: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::successors(Some(mask), |bits| Some(bits & bits.wrapping_sub(1)))
        .take_while(|&bits| bits != 0)
        .map(|bits| bits.trailing_zeros() as usize)
}
