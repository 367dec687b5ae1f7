//! Tests storage on a simulated disk, against a model that records every state of the keyspace.
//!
//! A seed determines the operations and the disk's random choices. The order in which a snapshot visits filters still
//! varies, because every keyspace hashes its keys differently.

mod damage;
mod durability_changes;
mod faults;
mod fixture_coverage;
mod fixtures;
mod model;
mod power_loss;
mod rng;
mod round_trips;
mod server;
mod simulated_disk;
