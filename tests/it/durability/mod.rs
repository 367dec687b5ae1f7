//! Persistence, crash recovery and disk failures.

mod corruption;
mod crash;
mod format_compatibility;
mod markers;
mod possible_loss;
mod slow_disk;
mod soak;
mod storage;
mod word_list;
