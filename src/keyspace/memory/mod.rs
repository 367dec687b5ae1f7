//! Accounting for `maxmemory`.

pub(super) mod budget;
pub(super) mod overhead;
