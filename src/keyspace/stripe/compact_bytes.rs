//! An owned byte string that needs no allocation, and no further cache miss, while it is short.

const INLINE_BYTES: usize = 22;

pub(super) enum CompactBytes {
    Inline(u8, [u8; INLINE_BYTES]),
    Heap(Box<[u8]>),
}

impl CompactBytes {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        let mut buffer = [0; INLINE_BYTES];
        match buffer.get_mut(..bytes.len()) {
            Some(prefix) => {
                prefix.copy_from_slice(bytes);
                Self::Inline(bytes.len() as u8, buffer)
            }
            None => Self::Heap(bytes.into()),
        }
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Inline(len, buffer) => &buffer[..usize::from(*len)],
            Self::Heap(bytes) => bytes,
        }
    }

    /// The size of the allocation for a string of `len` bytes.
    #[inline]
    pub fn compute_heap_bytes(len: usize) -> u64 {
        if len > INLINE_BYTES { len as u64 } else { 0 }
    }

    /// Replaces the contents if that needs no other allocation, and returns whether it did.
    #[inline]
    pub fn try_overwrite(&mut self, new_bytes: &[u8]) -> bool {
        match self {
            Self::Inline(len, buffer) if new_bytes.len() <= INLINE_BYTES => {
                *len = new_bytes.len() as u8;
                buffer[..new_bytes.len()].copy_from_slice(new_bytes);
            }
            Self::Heap(bytes) if bytes.len() == new_bytes.len() => bytes.copy_from_slice(new_bytes),
            Self::Inline(..) | Self::Heap(_) => return false,
        }
        true
    }
}
