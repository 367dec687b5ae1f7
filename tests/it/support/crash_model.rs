//! The writes of the crash test, and the effect of each on the model of a worker's keys.

use std::collections::BTreeMap;

use fastrand::Rng;
use sepal::filter::Kind;

use super::filters::{ALL_KINDS, FilterKey};
use super::items::generate_items;

/// A filter with more items is reset, which bounds memory use for any number of rounds.
const MAX_ITEMS: usize = 2000;
/// Filters of this capacity are combined while they are under half full.
pub const COMBINED_CAPACITY: usize = 1000;
const YEAR_2100_MS: u64 = 4_102_444_800_000;

#[derive(Clone, Debug)]
pub struct FilterModel {
    pub kind: Kind,
    pub members: Vec<String>,
    /// `None` if the count is an estimate, if a delete may have kept its item, or if an add may not have been counted.
    pub item_count: Option<usize>,
    pub expires_at: Option<u64>,
    pub is_sealed: bool,
    capacity: usize,
    /// The number of adds since the filter was empty, including items that were deleted later.
    add_count: usize,
    /// A union is not combined again, because its counters would double until they saturate. This also
    /// applies after a reset: an empty union is indistinguishable from an empty filter of another capacity
    /// that it failed to replace.
    is_union: bool,
}

impl FilterModel {
    pub fn new(kind: Kind, capacity: usize, members: Vec<String>) -> Self {
        let add_count = members.len();
        Self {
            kind,
            members,
            // A small classic filter has false positives at any error rate.
            item_count: (kind != Kind::Classic).then_some(add_count),
            expires_at: None,
            is_sealed: false,
            capacity,
            add_count,
            is_union: false,
        }
    }

    pub fn is_combinable(&self) -> bool {
        matches!(self.kind, Kind::Plain | Kind::Counting)
            && !self.is_union
            && self.capacity == COMBINED_CAPACITY
            && self.add_count < COMBINED_CAPACITY / 2
    }
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub filters: BTreeMap<String, FilterModel>,
    /// Each key has a marker key beside it, whose name is given by [`format_marker_key`].
    pub markers: BTreeMap<String, u64>,
}

pub fn format_marker_key(key: &str) -> String {
    format!("{key}:marker")
}

#[derive(Debug)]
pub enum Write {
    Create {
        key: FilterKey,
        capacity: usize,
    },
    Add {
        key: FilterKey,
        items: Vec<String>,
    },
    /// Removes the most recently added member.
    Remove {
        key: FilterKey,
        item: String,
    },
    Reset {
        key: String,
    },
    Seal {
        key: String,
    },
    Expire {
        key: String,
        expires_at_ms: u64,
    },
    Rename {
        from: String,
        to: String,
    },
    Copy {
        from: String,
        to: String,
    },
    Union {
        to: String,
        sources: [String; 2],
    },
    Delete {
        key: String,
    },
    SetMarker {
        key: String,
        value: u64,
    },
    IncrementMarker {
        key: String,
    },
    /// Commits a rebuild whose replacement contains `items`.
    Commit {
        key: FilterKey,
        token: String,
        items: Vec<String>,
        capacity: usize,
    },
    /// Loads a dump. The worker sends the chunks itself.
    Load {
        from: String,
        to: String,
    },
    Transaction(Vec<Write>),
    Script(Vec<Write>),
}

pub fn generate_random_items(rng: &mut Rng) -> Vec<String> {
    let first_number = rng.usize(..1 << 62);
    generate_items("", first_number..first_number + if rng.bool() { 1 } else { rng.usize(2..60) })
}

impl Write {
    /// Generates a single write that will succeed.
    pub fn generate(rng: &mut Rng, keys: &[String], model: &Model) -> Self {
        let index = rng.usize(..keys.len());
        let key = keys[index].clone();
        let to = keys[(index + rng.usize(1..keys.len())) % keys.len()].clone();
        if rng.u8(..8) == 0 {
            return Self::generate_marker_write(rng, format_marker_key(&key));
        }
        let Some(filter) = model.filters.get(&key) else { return Self::generate_creation(rng, &key) };
        match rng.usize(..40) {
            _ if filter.add_count > MAX_ITEMS => Self::Reset { key },
            0 => Self::Reset { key },
            1 => Self::Expire { key, expires_at_ms: YEAR_2100_MS + rng.u64(..1000) },
            2 => Self::Rename { from: key, to },
            3 => Self::Copy { from: key, to },
            4..7 => Self::Delete { key },
            7 => Self::Seal { key },
            8..12 if filter.is_combinable() => {
                let is_compatible = model
                    .filters
                    .get(&to)
                    .is_some_and(|other| other.is_combinable() && other.kind == filter.kind);
                Self::Union { sources: [key.clone(), if is_compatible { to.clone() } else { key }], to }
            }
            12..22 if let (true, Some(item)) = (filter.kind.removes(), filter.members.last()) => {
                Self::Remove { key: FilterKey::new(&key, filter.kind), item: item.clone() }
            }
            _ => Self::Add { key: FilterKey::new(&key, filter.kind), items: generate_random_items(rng) },
        }
    }

    fn generate_creation(rng: &mut Rng, key: &str) -> Self {
        let kind = rng.choice([&ALL_KINDS[..], &[Kind::ClassicCuckoo]].concat()).unwrap();
        // A small plain filter soon grows into its quotient layer. A small classic cuckoo filter would reach its limit
        // of tables.
        let is_small = kind != Kind::ClassicCuckoo && rng.bool();
        let capacity = if is_small { rng.usize(4..200) } else { COMBINED_CAPACITY };
        Self::Create { key: FilterKey::new(key, kind), capacity }
    }

    fn generate_marker_write(rng: &mut Rng, key: String) -> Self {
        match rng.u8(..4) {
            0 => Self::SetMarker { key, value: rng.u64(..1 << 40) },
            1 => Self::Delete { key },
            _ => Self::IncrementMarker { key },
        }
    }

    pub fn generate_group(rng: &mut Rng, keys: &[String], model: &Model) -> Self {
        let mut model = model.clone();
        let writes = (0..rng.usize(2..6)).map(|_| {
            let write = Self::generate(rng, keys, &model);
            write.apply(&mut model);
            write
        });
        let writes = writes.collect();
        if rng.bool() { Self::Transaction(writes) } else { Self::Script(writes) }
    }

    pub fn to_commands(&self) -> Vec<String> {
        vec![match self {
            // With tables of equal size, a delete cannot remove another item.
            Self::Create { key: FilterKey { name, kind: Kind::ClassicCuckoo }, capacity } => {
                format!("CF.RESERVE {name} {capacity} EXPANSION 1 CLASSIC")
            }
            // The error rate is so low that every add is new and counts are exact. A cuckoo filter counts
            // every add at any rate.
            Self::Create { key, capacity } => {
                key.format_reserve_command(if key.kind == Kind::Cuckoo { 0.01 } else { 1e-15 }, *capacity)
            }
            Self::Add { key, items } if items.len() == 1 => {
                format!("{} {}", key.format_command("ADD"), items[0])
            }
            Self::Add { key, items } => format!("{} ITEMS {}", key.format_command("INSERT"), items.join(" ")),
            Self::Remove { key, item } => format!("{} {item}", key.format_command("DEL")),
            Self::Reset { key } => format!("BF.RESET {key}"),
            Self::Seal { key } => format!("BF.SEAL {key}"),
            Self::Expire { key, expires_at_ms } => format!("PEXPIREAT {key} {expires_at_ms}"),
            Self::Rename { from, to } => format!("RENAME {from} {to}"),
            Self::Copy { from, to } => format!("COPY {from} {to} REPLACE"),
            Self::Union { to, sources } => format!("BF.UNIONSTORE {to} {}", sources.join(" ")),
            Self::Delete { key } => format!("DEL {key}"),
            Self::SetMarker { key, value } => format!("SET {key} {value}"),
            Self::IncrementMarker { key } => format!("INCR {key}"),
            Self::Commit { key, token, .. } => format!("BF.REBUILD {} COMMIT {token}", key.name),
            Self::Load { .. } => unreachable!("dump chunks are binary and have no text command"),
            Self::Transaction(writes) => {
                let body = writes.iter().flat_map(Self::to_commands).collect();
                return [vec!["MULTI".into()], body, vec!["EXEC".into()]].concat();
            }
            Self::Script(writes) => {
                let format_call =
                    |command: String| format!("redis.call('{}');", command.trim().replace(' ', "','"));
                format!(
                    "EVAL {} 0",
                    writes.iter().flat_map(Self::to_commands).map(format_call).collect::<String>()
                )
            }
        }]
    }

    pub fn apply(&self, model: &mut Model) {
        match self {
            Self::Transaction(writes) | Self::Script(writes) => {
                for write in writes {
                    write.apply(model);
                }
            }
            Self::SetMarker { key, value } => {
                model.markers.insert(key.clone(), *value);
            }
            Self::IncrementMarker { key } => *model.markers.entry(key.clone()).or_default() += 1,
            Self::Delete { key } => {
                model.markers.remove(key);
                model.filters.remove(key);
            }
            _ => self.apply_to_filters(&mut model.filters),
        }
    }

    fn apply_to_filters(&self, filters: &mut BTreeMap<String, FilterModel>) {
        let (name, filter) = match self {
            Self::Create { key, capacity } => (&key.name, FilterModel::new(key.kind, *capacity, Vec::new())),
            Self::Add { key, items } => {
                let filter = filters.get_mut(&key.name).unwrap();
                filter.members.extend_from_slice(items);
                filter.item_count = filter.item_count.map(|item_count| item_count + items.len());
                filter.add_count += items.len();
                return;
            }
            Self::Remove { key, .. } => {
                let filter = filters.get_mut(&key.name).unwrap();
                filter.members.pop();
                filter.item_count = if key.kind == Kind::Deletable {
                    None
                } else {
                    filter.item_count.map(|item_count| item_count - 1)
                };
                return;
            }
            Self::Reset { key } => {
                let FilterModel { kind, capacity, expires_at, is_union, .. } = filters[key];
                (key, FilterModel { expires_at, is_union, ..FilterModel::new(kind, capacity, Vec::new()) })
            }
            Self::Seal { key } => (key, FilterModel { is_sealed: true, ..filters[key].clone() }),
            Self::Expire { key, expires_at_ms } => {
                (key, FilterModel { expires_at: Some(*expires_at_ms), ..filters[key].clone() })
            }
            Self::Rename { from, to } => (to, filters.remove(from).unwrap()),
            Self::Copy { from, to } => (to, FilterModel { is_sealed: false, ..filters[from].clone() }),
            Self::Load { from, to } => {
                (to, FilterModel { is_sealed: false, expires_at: None, ..filters[from].clone() })
            }
            Self::Union { to, sources } => {
                let [a, b] = sources.each_ref().map(|source| &filters[source]);
                let union = FilterModel::new(a.kind, a.capacity, [&a.members[..], &b.members].concat());
                let item_count = if a.kind == Kind::Counting { union.item_count } else { None };
                (
                    to,
                    FilterModel { item_count, add_count: a.add_count + b.add_count, is_union: true, ..union },
                )
            }
            Self::Commit { key, items, capacity, .. } => {
                let expires_at = filters[&key.name].expires_at;
                let kind = if key.kind == Kind::ClassicCuckoo { Kind::Cuckoo } else { key.kind };
                (
                    &key.name,
                    FilterModel {
                        is_sealed: true,
                        expires_at,
                        ..FilterModel::new(kind, *capacity, items.clone())
                    },
                )
            }
            _ => unreachable!("{self:?} does not change exactly one filter"),
        };
        filters.insert(name.clone(), filter);
    }

    /// Returns the states that a crash during this write may leave: fully applied or not applied.
    pub fn list_outcomes(&self, before: &Model) -> Vec<Model> {
        let mut after = before.clone();
        self.apply(&mut after);
        vec![after, before.clone()]
    }
}
