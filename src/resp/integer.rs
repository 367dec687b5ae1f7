//! Conversion of integers to and from decimal text.

use core::fmt::NumBuffer;

/// A primitive integer type. [`NumBuffer`] has no stable trait that generic code could use as a bound.
pub(crate) trait Integer: Copy {
    /// Calls `consume` with the decimal text of `self`, which is formatted on the stack.
    fn with_decimal<T>(self, consume: impl FnOnce(&[u8]) -> T) -> T;
}

macro_rules! impl_integer {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            #[inline]
            fn with_decimal<T>(self, consume: impl FnOnce(&[u8]) -> T) -> T {
                consume(self.format_into(&mut NumBuffer::new()).as_bytes())
            }
        }
    )*};
}

impl_integer!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

/// Parses a decimal integer as strictly as Redis does: no sign but `-`, no spaces, no leading zeros.
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}
