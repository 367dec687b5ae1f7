//! The layer that a plain filter grows into: a quotient filter that grows one small block at a time.
//!
//! An entry is a prefix of an item's hash. Its first bits select a block, a segment and a quotient, and the rest is a
//! fingerprint in a slot. A split moves one bit from each fingerprint into the address, so it changes no prefix and no
//! answer. An absent item matches a prefix of `n` bits with probability `2^-n`, which `sizing::quotient` sums.
//!
//! The number of items alone decides when and where the layer splits. Items that collide therefore cause no additional
//! split, and every copy that gets the same insertions has the same blocks.

mod address;
mod bits;
mod block;
mod directory;
mod flat_block;
mod layout;
mod operations;
mod segment;
mod slice;
#[cfg(test)]
mod tests;

pub(crate) use directory::Directory;
pub(crate) use layout::{
    Geometry, MAX_SEGMENT_BITS, POSITION_COUNT, QuotientLayout, SEGMENT_LOAD_RANGE, SLOT_BITS_RANGE,
};
pub(crate) use segment::QUOTIENT_COUNT;
pub(crate) use slice::SliceHeader;
