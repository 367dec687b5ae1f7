//! A subset of the items in one chunk of a batch.
//!
//! The subset is a bit set, not a list of indexes, because filtering a list stores to addresses that depend on
//! earlier results. Where speculative store bypass is disabled, as in many virtual machines, every later load
//! then waits for those results.

/// The number of items that are probed together. Their hashes stay in the first-level cache.
pub(crate) const CHUNK_LEN: usize = 512;

/// A set of indexes below [`CHUNK_LEN`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BatchMask {
    pub words: [u64; CHUNK_LEN / 64],
}

impl BatchMask {
    /// The indexes below `len`.
    #[inline]
    pub fn from_len(len: usize) -> Self {
        let words = std::array::from_fn(|word_index| {
            let bit_count = len.saturating_sub(word_index * 64).min(64) as u32;
            u64::MAX.unbounded_shr(64 - bit_count)
        });
        Self { words }
    }

    /// The indexes of the `flags` that are 1, where all others are 0. Flags from `len` on must be 0.
    #[inline]
    pub fn from_flags(flags: &[u8; CHUNK_LEN], len: usize) -> Self {
        /// Multiplying by this collects the lowest bits of eight bytes in the highest byte.
        const PACK_BITS: u64 = 0x0102_0408_1020_4080;
        let mut mask = Self::default();
        for (word, word_flags) in mask.words.iter_mut().zip(flags.as_chunks::<64>().0).take(len.div_ceil(64))
        {
            for &group in word_flags.as_chunks().0 {
                *word = *word >> 8 | u64::from_le_bytes(group).wrapping_mul(PACK_BITS) & 0xff << 56;
            }
        }
        mask
    }

    #[inline]
    pub fn difference(self, other: Self) -> Self {
        Self { words: std::array::from_fn(|word_index| self.words[word_index] & !other.words[word_index]) }
    }

    #[inline]
    pub fn intersection(self, other: Self) -> Self {
        self.difference(self.difference(other))
    }

    #[inline]
    pub fn insert(&mut self, index: usize) {
        self.words[index / 64] |= 1 << (index % 64);
    }

    #[inline]
    pub fn remove(&mut self, index: usize) {
        self.words[index / 64] &= !(1 << (index % 64));
    }

    /// Keeps only the indexes below `len`.
    #[inline]
    pub fn truncate(self, len: usize) -> Self {
        self.intersection(Self::from_len(len))
    }

    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.words[index / 64] >> (index % 64) & 1 == 1
    }

    #[inline]
    pub fn len(self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.iter().fold(0, |union, word| union | word) == 0
    }

    /// The indexes in ascending order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        let mut word_index = 0;
        let mut remaining_bits = self.words[0];
        std::iter::from_fn(move || {
            while remaining_bits == 0 {
                word_index += 1;
                remaining_bits = *self.words.get(word_index)?;
            }
            let index = word_index * 64 + remaining_bits.trailing_zeros() as usize;
            remaining_bits &= remaining_bits - 1;
            Some(index)
        })
    }

    /// Sets `flags[i]` to whether the mask contains `i`.
    #[inline]
    pub fn write_flags(self, flags: &mut [bool]) {
        for (word_flags, word) in flags.chunks_mut(64).zip(self.words) {
            let (groups, remainder) = word_flags.as_chunks_mut::<8>();
            let mut sources = word.to_le_bytes().into_iter().map(|byte| &BYTE_TO_FLAGS[usize::from(byte)]);
            for (group, source) in groups.iter_mut().zip(&mut sources) {
                *group = *source;
            }
            if let Some(source) = sources.next() {
                remainder.copy_from_slice(&source[..remainder.len()]);
            }
        }
    }
}

/// The bits of each byte value, lowest first.
static BYTE_TO_FLAGS: [[bool; 8]; 256] = {
    let mut table = [[false; 8]; 256];
    let mut index = 0;
    while index < 256 * 8 {
        table[index / 8][index % 8] = (index / 8) >> (index % 8) & 1 == 1;
        index += 1;
    }
    table
};
