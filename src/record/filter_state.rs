//! Whether a filter's negative answers can be trusted.

/// Either [`SEALED`](Self::SEALED), or the possible-loss mark combined with the number of bytes that `LOADCHUNK`
/// has yet to deliver. The word is stored as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FilterState(pub(super) u64);

impl FilterState {
    /// The filter holds every item that was added to it.
    pub const COMPLETE: Self = Self(0);
    /// The filter is complete, and its owner has declared that every existing item was added.
    pub const SEALED: Self = Self(u64::MAX);
    const POSSIBLE_LOSS_BIT: u64 = 1 << 62;

    #[inline]
    pub fn without_seal(self) -> Self {
        if self == Self::SEALED { Self::COMPLETE } else { self }
    }

    #[inline]
    pub fn unloaded_bytes(self) -> u64 {
        self.without_seal().0 & !Self::POSSIBLE_LOSS_BIT
    }

    /// Removes any seal, and keeps the possible-loss mark.
    pub fn with_unloaded_bytes(self, unloaded_bytes: u64) -> Self {
        Self(self.without_seal().0 & Self::POSSIBLE_LOSS_BIT | unloaded_bytes)
    }

    /// Whether the filter may lack acknowledged adds.
    #[inline]
    pub fn has_possible_loss(self) -> bool {
        self.without_seal().0 & Self::POSSIBLE_LOSS_BIT != 0
    }

    /// Sets the possible-loss mark, and removes any seal.
    pub fn with_possible_loss(self) -> Self {
        Self(self.without_seal().0 | Self::POSSIBLE_LOSS_BIT)
    }
}
