//! A set of hash slots, with a constant-time membership test.

use std::fmt;

use redis_protocol::redis_keyslot;
use serde::{Deserialize, Serialize};

pub(crate) const SLOT_COUNT: u16 = 16_384;
const WORD_COUNT: usize = SLOT_COUNT as usize / 64;

/// Its JSON is a list of inclusive ranges.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(u16, u16)>", into = "Vec<(u16, u16)>")]
pub(crate) struct SlotSet(Box<[u64; WORD_COUNT]>);

#[derive(Debug, thiserror::Error)]
#[error("the slot range {0}-{1} is reversed, or exceeds slot {max}", max = SLOT_COUNT - 1)]
pub(crate) struct InvalidSlotRange(u16, u16);

impl SlotSet {
    /// `slot` must be below [`SLOT_COUNT`].
    #[inline]
    pub fn contains(&self, slot: u16) -> bool {
        self.0[usize::from(slot / 64)] >> (slot % 64) & 1 == 1
    }

    #[inline]
    pub fn contains_key(&self, key: &[u8]) -> bool {
        self.contains(redis_keyslot(key))
    }

    pub fn insert(&mut self, slot: u16) {
        self.0[usize::from(slot / 64)] |= 1 << (slot % 64);
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).all(|(word, other_word)| word & !other_word == 0)
    }

    /// Iterates in ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u16> + Clone {
        (0..SLOT_COUNT).filter(|&slot| self.contains(slot))
    }

    /// Returns the first and the last slot of each run of consecutive slots.
    pub fn to_ranges(&self) -> Vec<(u16, u16)> {
        let slots: Vec<_> = self.iter().collect();
        slots.chunk_by(|slot, next| slot + 1 == *next).map(|run| (run[0], run[run.len() - 1])).collect()
    }
}

impl Default for SlotSet {
    fn default() -> Self {
        Self(Box::new([0; WORD_COUNT]))
    }
}

impl FromIterator<u16> for SlotSet {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

impl TryFrom<Vec<(u16, u16)>> for SlotSet {
    type Error = InvalidSlotRange;

    fn try_from(ranges: Vec<(u16, u16)>) -> Result<Self, InvalidSlotRange> {
        match ranges.iter().find(|&&(first, last)| first > last || last >= SLOT_COUNT) {
            Some(&(first, last)) => Err(InvalidSlotRange(first, last)),
            None => Ok(ranges.into_iter().flat_map(|(first, last)| first..=last).collect()),
        }
    }
}

impl From<SlotSet> for Vec<(u16, u16)> {
    fn from(set: SlotSet) -> Self {
        set.to_ranges()
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_ranges().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_is_a_list_of_valid_ranges() {
        let set: SlotSet = [0, 1, 2, 63, 64, 100, 16_383].into_iter().collect();
        let json = "[[0,2],[63,64],[100,100],[16383,16383]]";
        assert_eq!(serde_json::to_string(&set).unwrap(), json);
        assert_eq!(serde_json::from_str::<SlotSet>(json).unwrap(), set);
        for invalid_json in ["[[5,4]]", "[[0,16384]]"] {
            serde_json::from_str::<SlotSet>(invalid_json).unwrap_err();
        }
    }
}
