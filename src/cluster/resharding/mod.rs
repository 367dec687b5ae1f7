//! Moves slots between shards, on the `resharding` thread. `docs/cluster-protocol.md` explains why the protocol is safe.
//!
//! Each shard keeps a copy of the slot map with its filters, and serves a slot only if that copy assigns the slot to
//! it. A primary [adopts](step::Step::AdoptMap) a later version that it finds in etcd, and
//! [publishes](step::Step::PublishMap) its own version if that is the later one. Those two rules complete a move after
//! any failure, and also repair a restored etcd and a shard that continues from an older copy.
//!
//! # One move, step by step
//!
//! 1. The tool writes a [`SlotMove`](crate::record::SlotMove) to the cluster config, and from then on only watches.
//! 2. The source's primary connects to the target's, which logs the import and hides its keys: `import.rs`.
//! 3. The source streams the image of the slots, and their changes: `export.rs`.
//! 4. The source pauses the slots' writers, and waits until the target has committed the last change.
//! 5. The source *releases* the slots, by logging the next version of the map. If anything fails before this step, the
//!    source logs a next version in which the slots stay, which cancels the move.
//! 6. Once that change is committed, the source publishes the map to etcd, which also deletes the move.
//! 7. The target adopts the map and serves the slots. The paused writers get `MOVED`.
//! 8. The source deletes its stale keys.

mod driver;
mod error;
mod export;
mod import;
mod session;
mod step;

pub(super) use driver::Driver;
