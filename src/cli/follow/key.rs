//! A key of the source together with the index of its database, which may be above the target's highest.

use std::fmt;

use crate::record::truncate_for_display;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceKey {
    pub db: u32,
    pub bytes: Box<[u8]>,
}

impl SourceKey {
    pub fn new(db: u32, bytes: &[u8]) -> Self {
        Self { db, bytes: bytes.into() }
    }
}

impl fmt::Display for SourceKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?} in database {}", truncate_for_display(&self.bytes), self.db)
    }
}
