//! A test cluster: etcd, nodes and a network that can be partitioned.

pub mod etcd;
pub mod network;
pub mod node;
pub mod operations;
pub mod ports;
pub mod slots;
pub mod test_cluster;
