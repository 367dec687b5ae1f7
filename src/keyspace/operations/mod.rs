//! What commands and background threads do with the keyspace. Most files add methods to
//! [`Transaction`](super::Transaction).

pub(super) mod batch;
mod combine;
mod create;
mod cuckoo_tables;
mod expiry;
mod growth;
mod items;
mod keys;
mod mirrors;
mod payloads;
pub(super) mod prefetch;
mod rebuild;
mod replication;
mod scan;
pub(super) mod slots;
mod tracking;
pub(super) mod watch;
mod window_expiry;
