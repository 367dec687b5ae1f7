//! A key together with the index of its database.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::{fmt, mem};

pub(crate) const DATABASE_COUNT: u8 = 16;
/// Each database has a hidden second table, which holds the replacement filters of its rebuilds.
pub(crate) const TABLE_COUNT: u8 = 2 * DATABASE_COUNT;
const MAX_DISPLAYED_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyRef<'a> {
    /// Below [`DATABASE_COUNT`] for a key that clients see, and below [`TABLE_COUNT`] for a replacement.
    pub db: u8,
    pub bytes: &'a [u8],
}

impl KeyRef<'_> {
    /// The hidden key under which a rebuild of this key stores its replacement filter.
    pub fn to_replacement(self) -> Self {
        Self { db: self.db + DATABASE_COUNT, ..self }
    }

    /// The inverse of [`to_replacement`](Self::to_replacement). A key that clients see is returned unchanged.
    pub fn to_live(self) -> Self {
        Self { db: self.db % DATABASE_COUNT, ..self }
    }

    pub fn is_replacement(self) -> bool {
        self.db >= DATABASE_COUNT
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct OwnedKey {
    db: u8,
    bytes: Box<[u8]>,
}

impl From<KeyRef<'_>> for OwnedKey {
    fn from(key: KeyRef) -> Self {
        Self { db: key.db, bytes: key.bytes.into() }
    }
}

impl OwnedKey {
    pub fn as_key_ref(&self) -> KeyRef<'_> {
        KeyRef { db: self.db, bytes: &self.bytes }
    }
}

impl fmt::Display for OwnedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" in database {}", self.bytes.escape_ascii(), self.db)
    }
}

/// Two databases that exchange their keys. Both indexes are below [`DATABASE_COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DatabaseSwap(pub u8, pub u8);

impl DatabaseSwap {
    pub fn contains(self, db: u8) -> bool {
        db == self.0 || db == self.1
    }

    /// The database to which the swap moves the keys of `db`.
    pub fn map_db(self, db: u8) -> u8 {
        if self.contains(db) { self.0 ^ self.1 ^ db } else { db }
    }

    pub fn map_key(self, key: OwnedKey) -> OwnedKey {
        OwnedKey { db: self.map_db(key.db), ..key }
    }

    pub fn map_keys<V>(self, values: &mut BTreeMap<OwnedKey, V>) {
        *values = mem::take(values).into_iter().map(|(key, value)| (self.map_key(key), value)).collect();
    }
}

/// The beginning of a key or another client argument, as text for an error message or a log line.
pub(crate) fn truncate_for_display(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_DISPLAYED_BYTES)])
}
