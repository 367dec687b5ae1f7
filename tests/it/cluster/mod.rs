//! Sharding, replication and failover on a real etcd.

mod backup;
mod etcd_errors;
mod etcd_scale;
mod failover;
mod faults;
mod filter_changes;
mod handover;
mod init_from;
mod markers;
mod membership;
mod mirror_client;
mod mirror_feed;
mod recovery;
mod replica_count;
mod replica_scripts;
mod resharding;
mod rolling_upgrade;
mod routing;
mod sentinel;
mod smooth_growth;
mod source;
mod stalls;
mod tracking;
mod upgrade;
