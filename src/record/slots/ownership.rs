//! A shard's own record of its slots. It is replicated with the filters, so it always matches them.
//!
//! A key whose slot the shard does not own is *hidden*. It is either being imported, or *stale*: left behind by a move.

use bytes::BufMut;
use sepal_filter::internal::FieldReader;

use super::map::{ShardChange, SlotMap, SlotMove, SlotRange};
use super::set::{SLOT_COUNT, SlotSet};
use crate::filter::Error;

const INVALID_OWNERSHIP: Error = Error::Malformed("the slot ownership is invalid");

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SlotOwnership {
    pub shard: u16,
    pub map: SlotMap,
    /// The move whose keys the shard is receiving. It lasts until the next version of the map, even if its link fails,
    /// because the source may have released the slots.
    pub import: Option<SlotMove>,
    /// Whether hidden keys may exist that belong to no import.
    pub has_stale_keys: bool,
}

impl SlotOwnership {
    /// Returns the ownership of `shard` after it has changed from `previous` to `map`.
    pub fn adopt_map(previous: Option<&Self>, shard: u16, map: SlotMap) -> Self {
        let owned_slots = map.get_slots(shard);
        // Without a record, the keys may come from a copy that predates any number of moves.
        let has_stale_keys = previous.is_none_or(|previous| {
            previous.has_stale_keys
                || !previous.map.get_slots(shard).is_subset(&owned_slots)
                || previous.import.as_ref().is_some_and(|import| !import.slots.is_subset(&owned_slots))
        });
        let owns_all_slots = owned_slots.len() == usize::from(SLOT_COUNT);
        Self { shard, map, import: None, has_stale_keys: has_stale_keys && !owns_all_slots }
    }

    /// Returns the ownership with `slot_move` as its import. A shard accepts each version's move at most once, so a
    /// former primary of the source can never replace the keys that the current one has sent.
    pub fn begin_import(&self, slot_move: &SlotMove) -> Option<Self> {
        let is_allowed = slot_move.target == self.shard && self.map.allows_move(slot_move);
        (is_allowed && !self.has_hidden_keys())
            .then(|| Self { import: Some(slot_move.clone()), ..self.clone() })
    }

    pub fn has_hidden_keys(&self) -> bool {
        self.import.is_some() || self.has_stale_keys
    }

    pub(in crate::record) fn encode(&self, out: &mut Vec<u8>) {
        let Self { shard, map, import, has_stale_keys } = self;
        out.put_u16_le(*shard);
        out.put_u8((*has_stale_keys).into());
        out.put_u64_le(map.version);
        encode_list(map.ranges.iter().map(|range| [range.first, range.last, range.shard]), out);
        encode_list(map.removed_shards.iter().map(|&shard| [shard]), out);
        let (kind, changed_shard) = match map.shard_change {
            None => (0, 0),
            Some(ShardChange::Add(shard)) => (1, shard),
            Some(ShardChange::Remove(shard)) => (2, shard),
        };
        out.put_u8(kind);
        out.put_u16_le(changed_shard);
        out.put_u16_le(import.as_ref().map_or(0, |import| import.source));
        let import_ranges = import.as_ref().map_or_default(|import| import.slots.to_ranges());
        encode_list(import_ranges.into_iter().map(<[u16; 2]>::from), out);
    }

    pub(in crate::record) fn decode(fields: &mut FieldReader) -> Result<Self, Error> {
        let shard = fields.read_u16()?;
        let has_stale_keys = fields.read_bool()?;
        let map = SlotMap {
            version: fields.read_u64()?,
            ranges: decode_list(fields, |[first, last, shard]| SlotRange { first, last, shard })?,
            removed_shards: decode_list(fields, |[shard]| shard)?,
            shard_change: match (fields.read_u8()?, fields.read_u16()?) {
                (0, _) => None,
                (1, shard) => Some(ShardChange::Add(shard)),
                (2, shard) => Some(ShardChange::Remove(shard)),
                _ => return Err(INVALID_OWNERSHIP),
            },
        };
        let source = fields.read_u16()?;
        let import_ranges: Vec<_> = decode_list(fields, <(u16, u16)>::from)?;
        let slots = SlotSet::try_from(import_ranges).map_err(|_| INVALID_OWNERSHIP)?;
        let version = map.version.checked_add(1).filter(|_| map.is_valid()).ok_or(INVALID_OWNERSHIP)?;
        let import = (!slots.is_empty()).then_some(SlotMove { version, source, target: shard, slots });
        Ok(Self { shard, map, import, has_stale_keys })
    }
}

fn encode_list<const N: usize>(elements: impl ExactSizeIterator<Item = [u16; N]>, out: &mut Vec<u8>) {
    out.put_u16_le(elements.len() as u16);
    elements.flatten().for_each(|field| out.put_u16_le(field));
}

fn decode_list<const N: usize, T, C: FromIterator<T>>(
    fields: &mut FieldReader,
    create_element: impl Fn([u16; N]) -> T,
) -> Result<C, Error> {
    let decode_element = |fields: &mut FieldReader| {
        let mut element = [0; N];
        for field in &mut element {
            *field = fields.read_u16()?;
        }
        Ok(create_element(element))
    };
    (0..fields.read_u16()?).map(|_| decode_element(fields)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_move() -> SlotMove {
        SlotMove { version: 1, source: 0, target: 1, slots: (10..20).chain(30..31).collect() }
    }

    fn create_ownership(shard: u16) -> SlotOwnership {
        SlotOwnership { shard, map: SlotMap::new(3), import: None, has_stale_keys: false }
    }

    #[test]
    fn only_the_target_accepts_an_import_and_only_once() {
        let importing = create_ownership(1).begin_import(&create_move()).unwrap();
        let with_stale_keys = SlotOwnership { has_stale_keys: true, ..create_ownership(1) };
        let later_version = SlotOwnership { map: SlotMap::new(3).to_next_version(), ..create_ownership(1) };
        for ownership in [importing, with_stale_keys, later_version, create_ownership(2)] {
            assert_eq!(ownership.begin_import(&create_move()), None);
        }
    }

    #[test]
    fn a_new_map_makes_released_keys_and_cancelled_imports_stale() {
        let moved_map = SlotMap::new(3).apply_move(&create_move());
        let cancelled_map = SlotMap::new(3).to_next_version();
        let target = create_ownership(1).begin_import(&create_move()).unwrap();
        for (previous, map, has_stale_keys) in [
            (create_ownership(0), &moved_map, true),
            (create_ownership(0), &cancelled_map, false),
            (target.clone(), &moved_map, false),
            (target, &cancelled_map, true),
            (create_ownership(2), &moved_map, false),
        ] {
            let next = SlotOwnership::adopt_map(Some(&previous), previous.shard, map.clone());
            assert_eq!((next.has_stale_keys, next.import), (has_stale_keys, None));
        }
        assert!(SlotOwnership::adopt_map(None, 2, moved_map).has_stale_keys);
    }

    #[test]
    fn the_encoding_round_trips_and_rejects_a_truncated_or_invalid_map() {
        let mut ownership = create_ownership(1).begin_import(&create_move()).unwrap();
        ownership.map.shard_change = Some(ShardChange::Remove(0));
        ownership.map.removed_shards = [3, 5].into();
        let mut bytes = Vec::new();
        ownership.encode(&mut bytes);
        assert_eq!(SlotOwnership::decode(&mut FieldReader::new(&bytes)).unwrap(), ownership);
        for length in 0..bytes.len() {
            SlotOwnership::decode(&mut FieldReader::new(&bytes[..length])).unwrap_err();
        }
        ownership.map.ranges[2].last = u16::MAX;
        bytes.clear();
        ownership.encode(&mut bytes);
        SlotOwnership::decode(&mut FieldReader::new(&bytes)).unwrap_err();
    }
}
