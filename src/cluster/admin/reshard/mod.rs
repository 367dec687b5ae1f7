//! `sepal cluster add-shard` and `remove-shard`.
//!
//! The tool records the change in the slot map, and then writes one move at a time to etcd. The nodes finish or cancel
//! each move by themselves, so the tool can be interrupted or repeated at any point. It writes only while the cluster
//! is *settled*, and only by compare-and-swap.

mod command;
mod planner;
mod preflight;

pub(crate) use command::{ReshardProgress, ReshardRequest};
