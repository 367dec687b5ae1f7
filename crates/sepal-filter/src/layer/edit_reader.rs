//! Decodes the edits that an `EditWriter` has encoded.

use super::edit_writer::{EditKind, WIDE_INDEX_FLAG};
use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::hash::Hash;

pub(crate) const INVALID_EDIT: Error = Error::Malformed("an edit does not fit its layer");

#[derive(Clone, Copy)]
pub(crate) struct Edit<'a> {
    pub kind: EditKind,
    pub layer_index: usize,
    pub payload: &'a [u8],
}

impl<'a> Edit<'a> {
    #[inline]
    pub fn decode(reader: &mut FieldReader<'a>) -> Result<Self, Error> {
        let kind_byte = reader.read_u8()?;
        let layer_index =
            if kind_byte & WIDE_INDEX_FLAG == 0 { reader.read_u8()?.into() } else { reader.read_u16()? };
        let payload = reader.read_length_prefixed()?;
        let kind = EditKind::from_byte(kind_byte & !WIDE_INDEX_FLAG).ok_or(INVALID_EDIT)?;
        Ok(Self { kind, layer_index: layer_index.into(), payload })
    }
}

/// The hashes in the payload of an insert or remove edit.
pub(crate) fn decode_hashes(bytes: &[u8], words_per_hash: usize) -> impl Iterator<Item = Hash> {
    let (words, _) = bytes.as_chunks::<8>();
    words.chunks_exact(words_per_hash).map(|words| Hash {
        low: u64::from_le_bytes(words[0]),
        high: words.get(1).map_or(0, |&word| u64::from_le_bytes(word)),
    })
}
